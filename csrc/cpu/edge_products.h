// Dot products of row pairs at a sparse pattern's entries: the gradient of a sparse product.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// out[e] = left . right[columns[e]] for N entries, which share the loads of `left`.
template <int N, class T>
DAGEFAST_INLINE void row_products(const T* left, Matrix<const T> right, const int32_t* columns,
                                  T* out) {
  Vec<T> sums[N] = {};
  int64_t m = 0;
  for (; m + kLanes<T> <= right.cols; m += kLanes<T>) {
    const Vec<T> shared = load(left + m);
    for (int e = 0; e < N; ++e) sums[e] += shared * load(right.row(columns[e]) + m);
  }
  for (int e = 0; e < N; ++e) {
    T total = lane_sum<T>(sums[e]);
    for (int64_t t = m; t < right.cols; ++t) total += left[t] * right.row(columns[e])[t];
    out[e] = total;
  }
}

template <class T>
void edge_products(Pattern pattern, Matrix<const T> left, Matrix<const T> right, T* out,
                   int threads) {
  threads = threads_for(pattern.entries * left.cols, threads);
  parallel_chunks(pattern.rows, 128, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
    const FlushSubnormals flush;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t stop = pattern.indptr[i + 1];
      int64_t e = pattern.indptr[i];
      for (; e + 4 <= stop; e += 4)
        row_products<4>(left.row(i), right, pattern.columns + e, out + e);
      for (; e < stop; ++e) row_products<1>(left.row(i), right, pattern.columns + e, out + e);
    }
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
