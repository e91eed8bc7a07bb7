// The weighted squared distance between two rows, term by term: no cancellation, never negative.
#pragma once

#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// The terms of one distance: how much work a pair of rows is.
template <class T>
int64_t terms_per_pair(const Matrix<const T>& x) {
  return x.cols;
}

template <class T>
int64_t terms_per_pair(const Csr<T>& x) {
  return 1 + 2 * x.entries() / (x.rows + 1);
}

// Calls visit(m, x[i, m] - y[j, m]) for each column m that either row stores, in ascending order.
template <class Sum, class T, class Visit>
DAGEFAST_INLINE void for_each_difference(const Csr<T>& x, int64_t i, const Csr<T>& y, int64_t j,
                                         const Visit& visit) {
  int64_t p = x.indptr[i], q = y.indptr[j];
  const int64_t p_end = x.indptr[i + 1], q_end = y.indptr[j + 1];
  while (p < p_end && q < q_end) {
    // Which row comes next is a coin toss, so select by arithmetic and not by a branch.
    const int32_t left = x.columns[p], right = y.columns[q];
    const int in_x = left <= right, in_y = right <= left;
    visit(left < right ? left : right, Sum(in_x) * x.values[p] - Sum(in_y) * y.values[q]);
    p += in_x;
    q += in_y;
  }
  for (; p < p_end; ++p) visit(x.columns[p], Sum(x.values[p]));
  for (; q < q_end; ++q) visit(y.columns[q], -Sum(y.values[q]));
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
