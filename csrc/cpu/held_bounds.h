// The scan of a few thousand narrow rows, among which most of the time would go to offers that
// later ones displace. A stripe of queries gets its bounds for all rows first. Each place in a
// panel then has a least bound, and a list of m rows needs none above the m-th of those.
#pragma once

#include "cpu/panels.h"
#include "cpu/shortlists.h"

namespace dagefast::cpu::DAGEFAST_ISA {

class HeldBounds {
  static constexpr int kStep = kLanes<float>;
  static constexpr int kMostPanels = 4096 / kPanel + 1;  // their bounds stay in the L2 cache

 public:
  static bool suit(const Panels& rows, const Shortlists& lists) {
    return rows.count <= kMostPanels && rows.passes() == 1 && 2 * lists.length() <= kPanel;
  }

  // `ids` are the caller's numbers for the rows.
  HeldBounds(const Panels& rows, Subset ids)
      : rows_(rows), ids_(ids), width_(rows.count * kPanel), bounds_(kStripe * width_) {}

  // For the stripe of queries from `first` on.
  template <bool kVnni>
  void fill(const Panels& queries, int64_t first) const {
    const int64_t pairs = rows_.pairs, width = width_;
    const int32_t* left = &queries.values[first / kPanel * kPanel * pairs + first % kPanel];
    const float *steps = &queries.steps[first], *norms = &queries.half_norms[first];
    float* __restrict bounds = bounds_.data();
    for (int64_t row = 0; row < width; row += kPanel) {
      Vec<int32_t> sums[kStripe][kPanelVectors];
      multiply_stripe<kVnni>(left, &rows_.values[row * pairs], pairs, sums);
      for (int v = 0; v < kPanelVectors; ++v) {
        const int64_t at = row + v * kStep;
        const Vec<float> row_steps = load(&rows_.steps[at]),
                         row_norms = load(&rows_.half_norms[at]);
#pragma GCC unroll 8
        for (int s = 0; s < kStripe; ++s) {
          const Vec<float> products = __builtin_convertvector(sums[s][v], Vec<float>) * row_steps;
          store(bounds + s * width + at, norms[s] + row_norms - steps[s] * products);
        }
      }
    }
  }

  // Fills the list of the stripe's query `s`. In a self-join, `query` is also its own row.
  void offer_least(int s, int32_t query, bool is_self, Shortlists& lists) const {
    float* bounds = &bounds_[s * width_];
    if (is_self) bounds[query] = kNoLimit;
    const float limit = __builtin_nextafterf(kth_of_places(bounds, lists.length()), kNoLimit);
    lists.start_at(query, limit);

    // Which panels have a hit, and how many, cannot be predicted. So they wait in a queue.
    uint64_t hits[kMostPanels];
    int32_t firsts[kMostPanels];
    int waiting = 0;
    for (int32_t row = 0; row < width_; row += kPanel) {
      uint64_t bits = 0;
      for (int at = 0; at < kPanel; at += kStep)
        bits |= lanes_below(load(bounds + row + at), splat(limit)) << at;
      hits[waiting] = bits;
      firsts[waiting] = row;
      waiting += bits != 0;
    }
    while (waiting > 0) {
      const uint64_t bits = hits[waiting - 1];
      const int32_t row = firsts[waiting - 1] + __builtin_ctzll(bits);
      lists.offer(query, int32_t(ids_[row]), bounds[row]);
      waiting -= (hits[waiting - 1] = bits & (bits - 1)) == 0;
    }
  }

 private:
  float kth_of_places(const float* bounds, int64_t k) const {
    Vec<float> least[kPanelVectors];
    for (Vec<float>& part : least) part = splat(kNoLimit);
    for (int64_t row = 0; row < width_; row += kPanel) {
#pragma GCC unroll 3
      for (int v = 0; v < kPanelVectors; ++v) {
        const Vec<float> own = load(bounds + row + v * kStep);
        least[v] = own < least[v] ? own : least[v];
      }
    }
    float places[kPanel];
    for (int v = 0; v < kPanelVectors; ++v) store(places + v * kStep, least[v]);
    return kth_least(places, kPanel, k);
  }

  const Panels& rows_;
  const Subset ids_;
  const int64_t width_;
  const Buffer<float> bounds_;  // (kStripe, width)
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
