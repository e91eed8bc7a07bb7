// Sinkhorn's iteration, as dagefast/ops/kernels/balancing_factors.py defines it.
#pragma once

#include "common/views.h"

namespace dagefast {

// These floors keep an empty row or column from a division by zero.
constexpr double kMinRowSum = 1e-30, kMinColumnSum = 1e-6;

template <class T>
struct Balancing {
  Matrix<const T> scores;  // (n, c)
  bool by_class;           // they are stored as (c, n)
  const T* priors;         // (c)
  double strength;
  int64_t iterations;
  T* factors;  // (c) out

  DAGEFAST_INLINE T score(int64_t i, int64_t c) const {
    return scores.data[by_class ? c * scores.rows + i : i * scores.cols + c];
  }

  // In a batch, each of the three arrays has a leading axis of fits.
  DAGEFAST_INLINE Balancing of_fit(int64_t fit) const {
    return {{scores.row(fit * scores.rows), scores.rows, scores.cols},
            by_class,
            priors + fit * scores.cols,
            strength,
            iterations,
            factors + fit * scores.cols};
  }
};

}  // namespace dagefast
