// The difference of two sparse rows.
#pragma once

#include "common/views.h"

namespace dagefast {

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

}  // namespace dagefast
