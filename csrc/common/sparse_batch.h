// Some rows of a sparse matrix, with dropout, without a copy of them.
#pragma once

#include "common/random.h"

namespace dagefast {

template <class T>
struct SparseBatch {
  Csr<T> x;
  const int64_t* ids;  // (count) rows of x
  int64_t count;
  double dropout;
  const int64_t* key;

  // The value of x's entry e in the batch's row `slot`: zero if dropped, and scaled up if kept.
  DAGEFAST_INLINE T value(const RandomStream& random, int64_t slot, int64_t e) const {
    if (dropout == 0) return x.values[e];
    return T(random.uniform(slot * x.cols + x.columns[e]) >= dropout) * x.values[e] *
           T(1 / (1 - dropout));
  }
};

}  // namespace dagefast
