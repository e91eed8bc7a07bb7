// Marks the `want` least of some hundreds of keys, by (key, index), without sorting them.
//
// Counting the keys below a threshold takes a few vector instructions and no branch. So a search
// on the threshold narrows a bracket around the cut, and only the keys inside it are ranked.
#pragma once

#include <algorithm>

#include "cpu/best_rows.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

template <class T>
class LeastKeys {
 public:
  static constexpr T kPadding = std::numeric_limits<T>::infinity();
  static int64_t padded(int64_t size) { return ceil_div(size, 64) * 64; }

  explicit LeastKeys(int64_t size) : size_(size), marks_(padded(size) / 64), bracket_(size) {}

  // Calls visit(index) for the chosen keys, in ascending order of index. The keys lie within
  // [-kReach, kReach], and kPadding follows them up to padded(size).
  template <class Visit>
  DAGEFAST_INLINE void select(const T* keys, int64_t want, const Visit& visit) const {
    mark(keys, want);
    for (int64_t word = 0; word * 64 < size_; ++word) {
      for_each_bit(marks_[word], [&](int bit) { visit(word * 64 + bit); });
    }
  }

 private:
  static constexpr int kStep = kLanes<T>;
  static constexpr T kReach = 4;
  static constexpr int64_t kFewEnough = 6;  // keys to rank, in place of another count
  static constexpr int kMostCounts = 16;    // ties can keep a bracket wide

  struct Threshold {
    T value;
    int64_t below;
  };

  void mark(const T* keys, int64_t want) const {
    Threshold low, high;
    open_bracket(keys, want, low, high);
    for (int counts = 0; counts < kMostCounts && high.below - low.below > kFewEnough; ++counts) {
      // Interpolation, pulled towards the middle so that both ends move.
      const T share = (T(want - low.below) + T(0.5)) / T(high.below - low.below + 1);
      const T guess = low.value + (high.value - low.value) * (T(0.15) + T(0.7) * share);
      const Threshold probe{guess, count_below(keys, guess)};
      (probe.below <= want ? low : high) = probe;
      if (probe.below == want) high = probe;
    }
    Candidate<T>* const first = bracket_.data();
    Candidate<T>* last = first;
    for (int64_t word = 0; word * 64 < size_; ++word) {
      marks_[word] = bits_below(keys + word * 64, low.value);
      if (low.below == want) continue;
      for_each_bit(bits_below(keys + word * 64, high.value) & ~marks_[word],
                   [&](int bit) { *last++ = {keys[word * 64 + bit], int32_t(word * 64 + bit)}; });
    }
    const int64_t missing = want - low.below;
    if (last - first > kFewEnough) std::nth_element(first, first + missing, last, ByKeyThenRow{});
    for (const Candidate<T>* each = first; each < last; ++each) {
      int64_t rank = each - first;
      if (last - first <= kFewEnough) {
        rank = 0;
        for (const Candidate<T>* other = first; other < last; ++other) {
          rank += ByKeyThenRow{}(*other, *each);
        }
      }
      marks_[each->row / 64] |= uint64_t{rank < missing} << each->row % 64;
    }
  }

  // Afterwards low.below <= want <= high.below.
  void open_bracket(const T* keys, int64_t want, Threshold& low, Threshold& high) const {
    const Vec<T> reach = splat(kReach);
    Vec<T> least = reach, most = -reach;
    for (int64_t j = 0; j < size_; j += kStep) {
      const Vec<T> v = load(keys + j), real = v < reach ? v : -reach;
      least = v < least ? v : least;
      most = real > most ? real : most;
    }
    // Each lane has a key of its own, so a few keys lie at or below the largest lane minimum.
    const Vec<T> enough = want <= kStep ? least : most;
    low = {kReach, 0};
    high.value = -kReach;
    for (int l = 0; l < kStep; ++l) {
      low.value = std::min(low.value, least[l]);
      high.value = std::max(high.value, enough[l]);
    }
    high.value += T(1e-6);
    high.below = want <= kStep ? count_below(keys, high.value) : size_;
  }

  int64_t count_below(const T* keys, T threshold) const {
    const Vec<T> limit = splat(threshold);
    decltype(limit < limit) even{}, odd{};
    for (int64_t j = 0; j < size_; j += 2 * kStep) {
      even -= load(keys + j) < limit;
      odd -= load(keys + j + kStep) < limit;
    }
    return lane_sum<std::decay_t<decltype(even[0])>>(even + odd);
  }

  DAGEFAST_INLINE static uint64_t bits_below(const T* keys, T threshold) {
    uint64_t bits = 0;
    for (int j = 0; j < 64; j += kStep) bits |= lanes_below(load(keys + j), splat(threshold)) << j;
    return bits;
  }

  const int64_t size_;
  const Buffer<uint64_t> marks_;
  const Buffer<Candidate<T>> bracket_;
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
