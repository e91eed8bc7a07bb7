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
  // (-kReach / 2, kReach / 2), and kPadding follows them up to padded(size).
  template <class Visit>
  DAGEFAST_INLINE void select(const T* keys, int64_t want, const Visit& visit) {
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

  void mark(const T* keys, int64_t want) {
    Threshold low{-kReach, 0}, high{kReach, size_};  // low.below <= want <= high.below
    const auto probe = [&](T value) {
      const Threshold found{value, count_below(keys, value)};
      if (found.below <= want) low = found;
      if (found.below >= want) high = found;
      return found;
    };
    if (want <= kStep) {
      high.value = above_least_of_lanes(keys, want);
      high.below = count_below(keys, high.value);
    } else {
      // Rows are alike, so start from the last one's cut, and stride until the cut is passed.
      Threshold last = probe(cut_);
      for (T stride = spacing_; low.value == -kReach || high.value == kReach; stride *= 2) {
        const T ahead = T(want - last.below + (last.below < want ? 2 : -2));
        last = probe(std::clamp(last.value + stride * ahead, -kReach / 2, kReach / 2));
      }
      const T width = high.value - low.value;
      if (width > 0) spacing_ += (width / T(high.below - low.below) - spacing_) / 4;
      cut_ += (low.value + width / 2 - cut_) / 4;
    }
    const int64_t few = kFewEnough + (want <= kStep ? want : 0);
    for (int counts = 0; counts < kMostCounts && high.below - low.below > few; ++counts) {
      // Interpolation, pulled towards the middle so that both ends move.
      const T share = (T(want - low.below) + T(0.5)) / T(high.below - low.below + 1);
      probe(low.value + (high.value - low.value) * (T(0.15) + T(0.7) * share));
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
    if (last - first > few) std::nth_element(first, first + missing, last, ByKeyThenRow{});
    for (const Candidate<T>* each = first; each < last; ++each) {
      int64_t rank = each - first;
      if (last - first <= few) {
        rank = 0;
        for (const Candidate<T>* other = first; other < last; ++other) {
          rank += ByKeyThenRow{}(*other, *each);
        }
      }
      marks_[each->row / 64] |= uint64_t{rank < missing} << each->row % 64;
    }
  }

  // Each lane's least is a key of its own. So `want` keys, and seldom many more, lie below this.
  T above_least_of_lanes(const T* keys, int64_t want) const {
    Vec<T> even = splat(kReach), odd = even;
    for (int64_t j = 0; j < size_; j += 2 * kStep) {
      even = load(keys + j) < even ? load(keys + j) : even;
      odd = load(keys + j + kStep) < odd ? load(keys + j + kStep) : odd;
    }
    const Vec<T> least = even < odd ? even : odd;
    Vec<T> ranks{};
    for (int l = 0; l < kStep; ++l) ranks = splat(least[l]) < least ? ranks + 1 : ranks;
    return lane_max<T>(ranks < T(want) ? least : splat(-kReach)) + T(1e-6);
  }

  int64_t count_below(const T* keys, T threshold) const {
    const Vec<T> limit = splat(threshold);
    using Counts = decltype(limit < limit);
    Counts counts[4] = {};
    for (int64_t j = 0; j < size_; j += 4 * kStep) {
      for (int v = 0; v < 4; ++v)
        counts[v] = count_lanes_below<T>(counts[v], load(keys + j + v * kStep), limit);
    }
    return lane_sum<std::decay_t<decltype(Counts{}[0])>>((counts[0] + counts[1]) +
                                                         (counts[2] + counts[3]));
  }

  DAGEFAST_INLINE static uint64_t bits_below(const T* keys, T threshold) {
    uint64_t bits = 0;
    for (int j = 0; j < 64; j += kStep) bits |= lanes_below(load(keys + j), splat(threshold)) << j;
    return bits;
  }

  const int64_t size_;
  const Buffer<uint64_t> marks_;
  const Buffer<Candidate<T>> bracket_;
  // Running means, which only steer the search: of the cut, and of the gap between keys there.
  T cut_ = 0, spacing_ = 1 / T(size_);
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
