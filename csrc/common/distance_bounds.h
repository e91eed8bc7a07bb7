// Cheap lower bounds on distances, from dot products.
//
// With z = scale sqrt(weights) (x - centre) and h = |z|^2 / 2,
//     scale^2 distance / 2 = h_i + h_j - z_i . z_j.
// Over d summands, rounding z and summing in float32 errs by less than (2 d + 32) 2^-24 (h_i +
// h_j), in any order. Shrinking every h by that share therefore makes the computed value a lower
// bound.
#pragma once

#include <cmath>
#include <limits>
#include <stdexcept>

#include "common/views.h"

namespace dagefast {

constexpr float kNoLimit = std::numeric_limits<float>::infinity();

// Any centre is correct. A median of a few rows keeps the bounds tight, even with outliers.
template <class T>
DAGEFAST_INLINE T centre_of_column(const Matrix<const T>& x, int64_t m) {
  constexpr int kSample = 9;
  T sample[kSample];
  for (int s = 0; s < kSample; ++s) {
    T value = x.row(x.rows * s / kSample)[m];
    for (int t = 0; t < s; ++t) {  // an insertion sort without branches
      const T other = sample[t];
      sample[t] = other < value ? other : value;
      value = other < value ? value : other;
    }
    sample[s] = value;
  }
  return sample[kSample / 2];
}

template <class T>
class BoundUnits {
 public:
  // `largest` is at least every |sqrt(weights) (x - centre)|. A distance has `terms` terms, and a
  // dot product `summands` in float32.
  [[gnu::always_inline]] BoundUnits(double largest, int64_t terms, int64_t summands)
      : shrink_(1 - std::expm1(double(2 * summands + 32) * 0x1p-24)) {
    if (!(8 * largest * largest * double(terms) <= std::numeric_limits<T>::max())) {
      throw std::overflow_error("the squared distances are too large for their type");
    }
    // Coordinates of up to 2^40 leave room for the sums, and the most room above underflow.
    scale_ = std::ldexp(1.0, 40 - std::ilogb(largest > 0x1p-400 ? largest : 0x1p-400));
  }

  DAGEFAST_INLINE double scale() const { return scale_; }

  // The shrunken h of a row, from |z|^2. The constant covers products that underflow.
  DAGEFAST_INLINE float half_norm(double squared_norm) const {
    return static_cast<float>(0.5 * shrink_ * squared_norm - 0x1p-100);
  }

  // A pair whose distance, rounded to T, is at most `distance` has a bound below this.
  DAGEFAST_INLINE float limit(T distance) const {
    const double padded = double(distance) * (1 + 0x1p-20) + std::numeric_limits<T>::min();
    const double value = 0.5 * padded * scale_ * scale_ + 0x1p-100;
    return value < 0x1p127 ? static_cast<float>(value) : kNoLimit;
  }

 private:
  double shrink_;
  double scale_;
};

}  // namespace dagefast
