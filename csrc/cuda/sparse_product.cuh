// A linear layer on a batch of sparse rows, and the gradient for its weights.
#pragma once

#include "common/sparse_batch.h"
#include "cuda/csr.cuh"
#include "cuda/loops.cuh"

namespace dagefast::cuda {

template <class T>
struct SparseProduct {
  SparseBatch<T> batch;
  Matrix<const T> weights;
  T* out;

  __device__ void operator()(int64_t cell) const {
    const RandomStream random(batch.key);
    const int64_t slot = cell / weights.cols, column = cell % weights.cols, i = batch.ids[slot];
    T total = 0;
    for (int64_t e = batch.x.indptr[i]; e < batch.x.indptr[i + 1]; ++e) {
      total += batch.value(random, slot, e) * weights.row(batch.x.columns[e])[column];
    }
    out[cell] = total;
  }
};

// A warp owns kWarp columns of one feature's gradient, where a scatter would need atomics. Its
// lanes look for the feature in kWarp rows at once, and then add what they found in order.
template <class T>
__global__ void __launch_bounds__(kBlock)
    sparse_product_gradient_kernel(SparseBatch<T> batch, Matrix<const T> grad, T* out) {
  const int64_t strips = ceil_div(grad.cols, kWarp), feature = warp_in_grid() / strips;
  const int64_t column = warp_in_grid() % strips * kWarp + lane();
  if (feature >= batch.x.cols) return;
  const RandomStream random(batch.key);
  T total = 0;
  for (int64_t first = 0; first < batch.count; first += kWarp) {
    const int64_t slot = first + lane();
    const int64_t e = slot < batch.count ? find_entry(batch.x, batch.ids[slot], feature) : -1;
    const T own = e < 0 ? 0 : batch.value(random, slot, e);
    for (unsigned found = __ballot_sync(kAllLanes, e >= 0); found != 0; found &= found - 1) {
      const int finder = __ffs(found) - 1;
      const T value = __shfl_sync(kAllLanes, own, finder);
      if (column < grad.cols) total += value * grad.row(first + finder)[column];
    }
  }
  if (column < grad.cols) out[feature * grad.cols + column] = total;
}

}  // namespace dagefast::cuda
