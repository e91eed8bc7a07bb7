// Binary searches in a CSR pattern.
#pragma once

#include "cuda/warp.cuh"

namespace dagefast::cuda {

__device__ inline int64_t row_of_entry(const Pattern& pattern, int64_t entry) {
  int64_t low = 0, high = pattern.rows;  // indptr[low] <= entry < indptr[high]
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    if (pattern.indptr[middle] <= entry) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

// Or -1.
__device__ inline int64_t find_entry(const Pattern& pattern, int64_t row, int64_t column) {
  int64_t low = pattern.indptr[row], high = pattern.indptr[row + 1];
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    const int32_t found = pattern.columns[middle];
    if (found == column) return middle;
    if (found < column) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return -1;
}

}  // namespace dagefast::cuda
