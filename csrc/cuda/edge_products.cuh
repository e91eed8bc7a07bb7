// Dot products of row pairs at a sparse pattern's entries: the gradient of a sparse product.
#pragma once

#include "cuda/csr.cuh"
#include "cuda/loops.cuh"

namespace dagefast::cuda {

template <class T>
struct EdgeProducts {
  Pattern pattern;
  Matrix<const T> left, right;
  T* out;

  __device__ T share(int64_t e, int member) const {
    const T *a = left.row(row_of_entry(pattern, e)), *b = right.row(pattern.columns[e]);
    T total = 0;
    for (int64_t m = member; m < left.cols; m += kTeam) total += a[m] * b[m];
    return total;
  }
  __device__ void finish(int64_t e, T total) const { out[e] = total; }
};

}  // namespace dagefast::cuda
