// One instruction set's kernels. The build names the set (DAGEFAST_ISA) and its vector width.
#include "cpu/kernels.h"

#include "cpu/anchor_graph.h"
#include "cpu/balancing_factors.h"
#include "cpu/convolve.h"
#include "cpu/dense_product.h"
#include "cpu/edge_distances.h"
#include "cpu/edge_products.h"
#include "cpu/fixed_point.h"
#include "cpu/graph_checksum.h"
#include "cpu/grow_trees.h"
#include "cpu/held_out_loss.h"
#include "cpu/knn.h"
#include "cpu/knn_graph.h"
#include "cpu/laplacian_kernel.h"
#include "cpu/leaf_means.h"
#include "cpu/mixture_em.h"
#include "cpu/mlp_logits.h"
#include "cpu/normalize_graph.h"
#include "cpu/power_iterations.h"
#include "cpu/refine_neighbours.h"
#include "cpu/sample_contexts.h"
#include "cpu/sparse_product.h"
#include "cpu/stacking_weights.h"
#include "cpu/train_mlp.h"
#include "cpu/tree_leaves.h"
#include "cpu/update_teacher.h"

#define DAGEFAST_TABLE(name) DAGEFAST_TABLE_NAMED(name)
#define DAGEFAST_TABLE_NAMED(name)          \
  extern const InstructionSet table_##name; \
  constexpr InstructionSet table_##name = name::instruction_set(#name)

namespace dagefast::cpu {
namespace DAGEFAST_ISA {

template <class T, class Rows>
constexpr FeatureKernels<T, Rows, int> feature_kernels() {
  FeatureKernels<T, Rows, int> table{};
  table.knn = knn<T, Rows>;
  table.edge_distances = edge_distances<T, Rows>;
  table.bandwidth_gradient = bandwidth_gradient<T, Rows>;
  table.held_out_loss = held_out_loss<T, Rows>;
  return table;
}

template <class T>
constexpr Kernels<T, int> kernels() {
  Kernels<T, int> table{};
  table.dense = feature_kernels<T, Matrix<const T>>();
  table.sparse = feature_kernels<T, Csr<T>>();
  table.graph_checksum = graph_checksum<T>;
  table.normalize_graph = normalize_graph<T>;
  table.normalize_graph_gradient = normalize_graph_gradient<T>;
  table.power_iterations = power_iterations<T>;
  table.fixed_point = fixed_point<T>;
  table.edge_products = edge_products<T>;
  table.balancing_factors = balancing_factors<T>;
  table.anchor_graph = anchor_graph<T>;
  table.sample_contexts = sample_contexts<T>;
  table.update_teacher = update_teacher<T>;
  table.sparse_product = sparse_product<T>;
  table.sparse_product_gradient = sparse_product_gradient<T>;
  return table;
}

constexpr InstructionSet instruction_set(const char* name) {
  InstructionSet set{};
  set.name = name;
  set.f32 = kernels<float>();
  set.f64 = kernels<double>();
  set.tree_leaves = tree_leaves;
  set.refine_neighbours = refine_neighbours;
  set.knn_graph = knn_graph;
  set.convolution_f32 = {convolve<float>, convolve_gradient<float>};
  set.convolution_f64 = {convolve<double>, convolve_gradient<double>};
  set.learners = {grow_trees, mean_over_leaves, mean_within_leaves, laplacian_kernel,
                  mixture_em, stacking_weights, mlp_logits,         train_mlp};
  set.dense_product_f32 = dense_product<float>;
  set.dense_product_f64 = dense_product<double>;
  return set;
}

}  // namespace DAGEFAST_ISA

DAGEFAST_TABLE(DAGEFAST_ISA);

}  // namespace dagefast::cpu
