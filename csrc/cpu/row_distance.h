// The weighted squared distance between two rows, term by term: no cancellation, never negative.
#pragma once

#include "common/sparse_gaps.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// The terms of one distance: how much work a pair of rows is.
template <class T>
int64_t terms_per_pair(const Matrix<const T>& x) {
  return x.cols;
}

template <class T>
int64_t terms_per_pair(const Csr<T>& x) {
  return 1 + 2 * x.entries / (x.rows + 1);
}

// Its beginning: the hardware follows from there.
template <class T>
DAGEFAST_INLINE void prefetch_row(const Matrix<const T>& x, int64_t i) {
  __builtin_prefetch(x.row(i));
  __builtin_prefetch(x.row(i) + (x.cols > 16 ? 16 : 0));
}

template <class T>
DAGEFAST_INLINE void prefetch_row(const Csr<T>& x, int64_t i) {
  __builtin_prefetch(x.columns + x.indptr[i]);
  __builtin_prefetch(x.values + x.indptr[i]);
}

// Summed in the type Sum. Never inlined, so that every caller gets the same roundings.
template <class Sum, class T>
[[gnu::noinline]] Sum row_distance(const Csr<T>& x, int64_t i, const Csr<T>& y, int64_t j,
                                   const T* weights) {
  Sum total = 0;
  for_each_difference<Sum>(x, i, y, j,
                           [&](int32_t m, Sum gap) { total += weights[m] * gap * gap; });
  return total;
}

template <class Sum, class T>
[[gnu::noinline]] Sum row_distance(const Matrix<const T>& x, int64_t i, const Matrix<const T>& y,
                                   int64_t j, const T* weights) {
  constexpr int kStep = kLanes<Sum>;
  const T *left = x.row(i), *right = y.row(j);
  const auto add = [&](Vec<Sum>& sum, int64_t m) {
    const Vec<Sum> gap = load_as<Sum>(left + m) - load_as<Sum>(right + m);
    sum += load_as<Sum>(weights + m) * gap * gap;
  };
  Vec<Sum> sums[4] = {};  // four chains hide the latency of the additions
  int64_t m = 0;
  for (; m + 4 * kStep <= x.cols; m += 4 * kStep) {
    for (int v = 0; v < 4; ++v) add(sums[v], m + v * kStep);
  }
  for (; m + kStep <= x.cols; m += kStep) add(sums[0], m);
  Sum total = lane_sum<Sum>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  for (; m < x.cols; ++m) {
    const Sum gap = Sum(left[m]) - Sum(right[m]);
    total += weights[m] * gap * gap;
  }
  return total;
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
