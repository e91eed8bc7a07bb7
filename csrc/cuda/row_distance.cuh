// The weighted squared distance between two rows, term by term: no cancellation, never negative.
#pragma once

#include "common/sparse_gaps.h"
#include "cuda/warp.cuh"

namespace dagefast::cuda {

// The terms first, first + step, ..., summed in the type Total.
template <class Total, class T>
__device__ Total share_of_distance(const Matrix<const T>& x, int64_t i, const Matrix<const T>& y,
                                   int64_t j, const T* weights, int first, int step) {
  const T *left = x.row(i), *right = y.row(j);
  Total total = 0;
  for (int64_t m = first; m < x.cols; m += step) {
    const Total gap = Total(left[m]) - Total(right[m]);
    total += weights[m] * gap * gap;
  }
  return total;
}

template <class Total, class T>
__device__ Total sparse_distance(const Csr<T>& x, int64_t i, const Csr<T>& y, int64_t j,
                                 const T* weights) {
  Total total = 0;
  for_each_difference<Total>(x, i, y, j,
                             [&](int32_t m, Total gap) { total += weights[m] * gap * gap; });
  return total;
}

}  // namespace dagefast::cuda
