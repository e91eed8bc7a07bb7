// Whether a matrix is a graph's weights, in one pass and without its transpose.
//
// An entry and its mirror image hash to opposite numbers. So the terms sum to 0 (mod 2^64) for a
// matrix that is exactly symmetric, finite and not negative, and for another only by chance.
#pragma once

#include <cstring>

#include "common/random.h"

namespace dagefast {

template <class T>
DAGEFAST_INLINE uint64_t checksum_term(int64_t i, int64_t j, T weight) {
  const double wide = weight;
  uint64_t bits;
  std::memcpy(&bits, &wide, sizeof bits);
  const uint64_t hash = mix(mix(uint64_t(i < j ? i << 32 | j : j << 32 | i)) + bits);
  const bool is_sound = bits < 0x7ff0000000000000;  // from +0 up to infinity
  return is_sound ? hash * uint64_t((i < j) - (j < i)) : hash >> 32 | 1;
}

}  // namespace dagefast
