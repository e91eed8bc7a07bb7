// One instruction set's kernels. The build names the set (DAGEFAST_ISA) and its vector width.
#include "cpu/kernels.h"

#include "cpu/anchor_graph.h"
#include "cpu/edge_distances.h"
#include "cpu/edge_products.h"
#include "cpu/fixed_point.h"
#include "cpu/graph_checksum.h"
#include "cpu/knn.h"
#include "cpu/knn_graph.h"
#include "cpu/normalize_graph.h"
#include "cpu/power_iterations.h"
#include "cpu/sample_contexts.h"
#include "cpu/sparse_product.h"
#include "cpu/update_teacher.h"

#define DAGEFAST_TABLE(name) DAGEFAST_TABLE_NAMED(name)
#define DAGEFAST_TABLE_NAMED(name)          \
  extern const InstructionSet table_##name; \
  constexpr InstructionSet table_##name = { \
      {name::kernels<float>(), name::kernels<double>()}, #name, name::knn_graph}

namespace dagefast::cpu {
namespace DAGEFAST_ISA {

template <class T, class Rows>
constexpr FeatureKernels<T, Rows, int> feature_kernels() {
  return {knn<T, Rows>, edge_distances<T, Rows>, bandwidth_gradient<T, Rows>};
}

template <class T>
constexpr Kernels<T, int> kernels() {
  return {feature_kernels<T, Matrix<const T>>(),
          feature_kernels<T, Csr<T>>(),
          graph_checksum<T>,
          normalize_graph<T>,
          normalize_graph_gradient<T>,
          power_iterations<T>,
          fixed_point<T>,
          edge_products<T>,
          anchor_graph<T>,
          sample_contexts<T>,
          update_teacher<T>,
          sparse_product<T>,
          sparse_product_gradient<T>};
}

}  // namespace DAGEFAST_ISA

DAGEFAST_TABLE(DAGEFAST_ISA);

}  // namespace dagefast::cpu
