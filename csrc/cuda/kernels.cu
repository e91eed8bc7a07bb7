#include "cuda/kernels.h"
#include "cuda/launch/features.h"
#include "cuda/launch/propagation.h"
#include "cuda/launch/training.h"

namespace dagefast::cuda {
namespace {

template <class T>
Kernels<T, const Stream&> kernels_for() {
  return {{dense_knn<T>, dense_edge_distances<T>, dense_bandwidth_gradient<T>},
          {sparse_knn<T>, sparse_edge_distances<T>, sparse_bandwidth_gradient<T>},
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

}  // namespace

void make_current(int device) { runtime::set_device(device); }

const KernelTable<const Stream&>& kernels() {
  static const KernelTable<const Stream&> table{kernels_for<float>(), kernels_for<double>()};
  return table;
}

}  // namespace dagefast::cuda
