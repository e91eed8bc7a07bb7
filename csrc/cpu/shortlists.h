// For each query, the rows with the lowest bounds among those offered.
//
// An offer is appended. A full list is cut to about two thirds, which lowers the query's
// limit. That costs less than a heap, whose comparisons a processor cannot predict.
#pragma once

#include <algorithm>

#include "cpu/panels.h"

namespace dagefast::cpu::DAGEFAST_ISA {

inline Buffer<float> padded_limits(int64_t queries) {
  return {ceil_div(queries, kPanel) * kPanel, kNoLimit};
}

constexpr int kMostToCount = 32 * kLanes<float>;

// A key's place is the number of lower keys, which takes no branch to find.
inline void sort_by_counting(Candidate<float>* list, int count) {
  constexpr int kStep = kLanes<float>, kVectors = 4;
  alignas(64) float keys[kMostToCount];
  alignas(64) int32_t rows[kMostToCount], ranks[kMostToCount], ties[kMostToCount];
  for (int at = 0; at < count; at += kVectors * kStep) {
    for (int v = 0; v < kVectors; ++v) store(keys + at + v * kStep, Vec<float>{});
  }
  for (int at = 0; at < count; ++at) {
    keys[at] = list[at].key;
    rows[at] = list[at].row;
  }
  for (int first = 0; first < count; first += kVectors * kStep) {
    Vec<int32_t> lower[kVectors] = {};
    for (int at = 0; at < count; ++at) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        lower[v] =
            count_lanes_below<float>(lower[v], splat(keys[at]), load(keys + first + v * kStep));
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      store(ranks + first + v * kStep, lower[v]);
      store(ties + first + v * kStep, Vec<int32_t>{});
    }
  }
  for (int at = 0; at < count; ++at) list[ranks[at] + ties[ranks[at]]++] = {keys[at], rows[at]};
}

// Of a few values, the largest that has fewer than k below it.
inline float kth_least(const float* values, int64_t count, int64_t k) {
  Vec<int32_t> lanes;
  for (int l = 0; l < kLanes<float>; ++l) lanes[l] = l;
  Vec<float> found = splat(-kNoLimit);
  for_each_vector<float>(count, [&](int64_t first, auto read) {
    const Vec<float> own = read(values + first);
    Vec<int32_t> lower{};
    for (int64_t at = 0; at < count; ++at)
      lower = count_lanes_below<float>(lower, splat(values[at]), own);
    const auto is_among = (lower < int32_t(k)) & (lanes < int32_t(count - first));
    found = (is_among & (own > found)) ? own : found;
  });
  return lane_max<float>(found);
}

// Every row that a query's list lacks had a bound of at least that query's limit.
class Shortlists {
 public:
  // A cut leaves `length` rows. A query is offered no more than `rows`.
  Shortlists(int64_t queries, int64_t length, int64_t rows)
      : length_(length),
        room_(std::min(ceil_div(length * 3 / 2 + 2, 8) * 8, rows + 1)),
        lists_(queries * room_),
        counts_(queries, 0),
        limits_(padded_limits(queries)) {}

  const float* limits() const { return limits_.data(); }
  int64_t length() const { return length_; }
  int64_t count(int64_t query) const { return counts_[query]; }

  // Before any offer.
  void start_at(int32_t query, float limit) { limits_[query] = limit; }

  DAGEFAST_INLINE void offer(int32_t query, int32_t row, float bound) {
    const int32_t count = counts_[query] + (bound < limits_[query]);
    lists_[query * room_ + counts_[query]] = {bound, row};
    counts_[query] = count;
    if (count == room_) cut(query);
  }

  // The query's list, the lowest bound first.
  const Candidate<float>* sorted(int64_t query) const {
    Candidate<float>* list = &lists_[query * room_];
    if (counts_[query] <= kMostToCount) {
      sort_by_counting(list, counts_[query]);
    } else {
      std::sort(list, list + counts_[query], ByKey{});
    }
    return list;
  }

 private:
  [[gnu::noinline]] void cut(int64_t query) {
    Candidate<float>* list = &lists_[query * room_];
    if (room_ <= kMostToCount) {
      sort_by_counting(list, int(room_));
    } else {
      std::nth_element(list, list + length_, list + room_, ByKey{});
    }
    counts_[query] = int32_t(length_);
    limits_[query] = list[length_].key;
  }

  const int64_t length_, room_;
  const Buffer<Candidate<float>> lists_;  // (queries, room_), and never left full
  const Buffer<int32_t> counts_;
  const Buffer<float> limits_;
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
