#include "cuda/kernels.h"
#include "cuda/launch/features.h"
#include "cuda/launch/held_out_loss.h"
#include "cuda/launch/knn.h"
#include "cuda/launch/propagation.h"
#include "cuda/launch/training.h"

namespace dagefast::cuda {
namespace {

template <class T, class Rows>
FeatureKernels<T, Rows, const Stream&> feature_kernels() {
  FeatureKernels<T, Rows, const Stream&> table{};
  table.knn = knn<T, Rows>;
  table.edge_distances = edge_distances<T>;
  table.bandwidth_gradient = bandwidth_gradient<T>;
  table.held_out_loss = held_out_loss<T, Rows>;
  return table;
}

template <class T>
Kernels<T, const Stream&> kernels_for() {
  Kernels<T, const Stream&> table{};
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

}  // namespace

void make_current(int device) { runtime::set_device(device); }

const KernelTable<const Stream&>& kernels() {
  static const KernelTable<const Stream&> table{kernels_for<float>(), kernels_for<double>(),
                                                tree_leaves, refine_neighbours};
  return table;
}

void knn_graph(Matrix<const int64_t> neighbours, GraphBuffers out, const Stream& stream) {
  cooperate(stream, neighbours.rows * neighbours.cols, graph_builder(stream, neighbours, out));
}

template struct RowKernels<float, Matrix<const float>>;
template struct RowKernels<double, Matrix<const double>>;
template struct RowKernels<float, Csr<float>>;
template struct RowKernels<double, Csr<double>>;

}  // namespace dagefast::cuda
