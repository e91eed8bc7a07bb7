// Lower bounds for all pairs of rows, a tile at a time, handed straight to a collector.
//
// A collector has limits(), an array with a value for each query, padded to whole panels, and
// offer(query, row, bound). It is offered every pair whose bound is below its query's limit, and
// never from two threads at once for one query.
//
// Where projection.h pays, the tiles are of projected rows, and in scan_self each pair that they
// leave gets its bound at full width before it is offered.
#pragma once

#include <algorithm>
#include <numeric>
#include <type_traits>
#include <utility>

#include "cpu/held_bounds.h"
#include "cpu/panels.h"
#include "cpu/projection.h"
#include "cpu/regions.h"
#include "cpu/shortlists.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// The bounds between two panels.
struct Tile {
  alignas(64) float bounds[kPanel][kPanel];  // (query, row)
  uint64_t hits[kPanel];                     // for each query, a bit for each row to offer
  uint64_t queries_hit;

  // With kMutual, a pair is also a hit if it is below the limit of its row.
  template <bool kMutual, bool kVnni>
  [[gnu::noinline]] void fill(const Panels& queries, int64_t qp, const Panels& rows, int64_t rp,
                              const float* limits) {
    constexpr int kStep = kLanes<float>;
    const int64_t pairs = rows.pairs, first_query = qp * kPanel, first_row = rp * kPanel;
    const int32_t *left = &queries.values[first_query * pairs],
                  *right = &rows.values[first_row * pairs];
    const float *query_steps = &queries.steps[first_query], *row_steps = &rows.steps[first_row];
    const float *query_norms = &queries.half_norms[first_query],
                *row_norms = &rows.half_norms[first_row];
    uint64_t any_hit = 0;
    for (int64_t begin = 0; begin < pairs; begin += kDepth) {
      const int64_t end = std::min(begin + kDepth, pairs);
      for (int first = 0; first < kPanel; first += kStripe) {
        Vec<int32_t> sums[kStripe][kPanelVectors];
        multiply_stripe<kVnni>(left + begin * kPanel + first, right + begin * kPanel, end - begin,
                               sums);
#pragma GCC unroll 8
        for (int s = 0; s < kStripe; ++s) {
          const int q = first + s;
          uint64_t bits = 0;
#pragma GCC unroll 3
          for (int v = 0; v < kPanelVectors; ++v) {
            const int r = v * kStep;
            const Vec<float> products =
                __builtin_convertvector(sums[s][v], Vec<float>) * load(row_steps + r);
            const Vec<float> before =
                begin > 0 ? load(bounds[q] + r) : query_norms[q] + load(row_norms + r);
            const Vec<float> bound = before - query_steps[q] * products;
            store(bounds[q] + r, bound);
            Vec<float> limit = splat(limits[first_query + q]);
            if constexpr (kMutual) {
              const Vec<float> other = load(limits + first_row + r);
              limit = limit > other ? limit : other;
            }
            bits |= lanes_below(bound, limit) << r;
          }
          hits[q] = bits;
          any_hit |= uint64_t{bits != 0} << q;
        }
      }
      queries_hit = std::exchange(any_hit, 0);  // only the last pass's count
    }
  }
};

template <class T, class Rows>
class DenseScan {
 public:
  // `listed` is about how many rows a query's limit will admit.
  DenseScan(const Rows& rows, const Rows* queries, const T* weights, int64_t listed, int threads)
      : queries_(queries ? *queries : rows),
        threads_(threads),
        centre_(by_column([rows](int64_t m) { return centre_of_column(rows, m); })),
        roots_(by_column([&](int64_t m) { return T(__builtin_sqrt(weights[m])); })),
        projection_(rows, centre_.data(), roots_.data(), queries == nullptr, listed, threads),
        regions_(find_regions(rows, queries == nullptr)),
        rows_(pack(rows, order())),
        all_queries_(pack(queries_, {nullptr, queries ? queries->rows : 0})),
        // A single pair's product also sums a vector's lanes, in four steps at most.
        units_(std::max(full_width().largest(), all_queries_.largest()), rows.cols,
               full_width().passes() + (projection_.is_used() ? 4 : 0)) {
    express(rows_, order());
    if (projection_.is_used()) projection_.wide().express_in(units_);
  }

  const BoundUnits<T>& units() const { return units_; }

  // The rows as they are scanned. scan_self knows each query by its slot in this order.
  Subset order() const { return regions_.order(); }

  // Offers every row to each query of the subset, which the collector knows by its slot.
  template <class Collector>
  void scan(Subset subset, Collector& collector) const {
    const Panels some = pack(queries_, {subset.ids, subset.ids ? subset.count : 0});
    const Panels& queries = subset.ids ? some : all_queries_;
    express(queries, subset);
    if constexpr (std::is_same_v<Collector, Shortlists>) {
      if (can_hold_bounds(collector))
        return scan_holding_bounds(queries, subset.count, false, collector);
    }
    // Jumping about keeps sorted rows from arriving each one nearer than the last.
    const int64_t runs = ceil_div(rows_.count, kRun);
    int64_t jump = runs * 5 / 8 + 1;
    while (std::gcd(jump, runs) != 1) ++jump;
    const int64_t block = block_panels(queries.count);
    parallel_chunks(queries.count, block, threads_, Schedule::kDynamic,
                    [&](int64_t begin, int64_t end) {
                      for (int64_t run = 0; run < runs; ++run) {
                        const int64_t first = run * jump % runs * kRun;
                        for (int64_t rp = first; rp < std::min(first + kRun, rows_.count); ++rp) {
                          for (int64_t qp = begin; qp < end; ++qp)
                            visit<false>(queries, qp, rp, collector);
                        }
                      }
                    });
  }

  // Offers every row to every other, computing each pair once. Blocks of panels first meet
  // themselves and the next, which tightens the limits of ordered rows. Then they meet as in a
  // round-robin tournament: in round r, a meets r - a, so no block plays twice in a round.
  void scan_self(Shortlists& collector) const {
    constexpr int64_t kFewPairs = 32;  // of features: their products cost less than the offers
    if (can_hold_bounds(collector) && rows_.pairs <= kFewPairs) {
      return scan_holding_bounds(rows_, queries_.rows, true, collector);
    }
    const int64_t blocks = ceil_div(rows_.count, block_panels(rows_.count));
    const auto start = [&](int64_t block) { return rows_.count * block / blocks; };
    const auto meet = [&](int64_t a, int64_t b) {
      for (int64_t rp = start(b); rp < start(b + 1); ++rp) {
        const int64_t end = std::min(start(a + 1), rp + 1);
        for (int64_t qp = end - 1; qp >= start(a); --qp) {  // the nearest first
          const bool is_needless = !projection_.is_used() &&
                                   regions_.are_apart(qp, rp, collector.limits(), units_.scale());
          if (is_needless) continue;
          visit<true>(rows_, qp, rp, collector);
        }
      }
    };
    parallel_for(blocks, threads_, Schedule::kDynamic, [&](int64_t a) { meet(a, a); });
    for (int odd = 0; odd < 2; ++odd) {
      parallel_for((blocks - odd) / 2, threads_, Schedule::kDynamic,
                   [&](int64_t pair) { meet(2 * pair + odd, 2 * pair + odd + 1); });
    }
    for (int64_t round = 0; round < blocks; ++round) {
      parallel_for(blocks, threads_, Schedule::kDynamic, [&](int64_t a) {
        const int64_t b = (round + blocks - a) % blocks;
        if (a + 1 < b) meet(a, b);
      });
    }
  }

 private:
  static constexpr int64_t kRun = 4;  // consecutive panels, for the prefetcher

  bool can_hold_bounds(const Shortlists& lists) const {
    return !projection_.is_used() && HeldBounds::suit(rows_, lists);
  }

  void scan_holding_bounds(const Panels& queries, int64_t count, bool is_self,
                           Shortlists& lists) const {
    parallel_chunks(
        count, 4 * kPanel, threads_, Schedule::kDynamic, [&](int64_t begin, int64_t end) {
          const HeldBounds bounds(rows_, order());
          for (int64_t first = begin; first < end; first += kStripe) {
            has_vnni() ? bounds.fill<true>(queries, first) : bounds.fill<false>(queries, first);
            for (int s = 0; s < kStripe && first + s < end; ++s) {
              bounds.offer_least(s, int32_t(first + s), is_self, lists);
            }
          }
        });
  }

  // Panels to a task: few enough for the L2 cache, and to give every thread several tasks.
  int64_t block_panels(int64_t panels) const {
    const int64_t cached = std::clamp<int64_t>(98304 / (full_width().pairs * kPanel), 4, 32);
    return std::clamp<int64_t>(panels / (8 * threads_), 1, cached);
  }

  template <bool kMutual, class Collector>
  void visit(const Panels& queries, int64_t qp, int64_t rp, Collector& collector) const {
    Tile tile;
    if (has_vnni()) {
      tile.fill<kMutual, true>(queries, qp, rows_, rp, collector.limits());
    } else {
      tile.fill<kMutual, false>(queries, qp, rows_, rp, collector.limits());
    }
    const Subset ids = order();
    const bool is_refined = kMutual && projection_.is_used();
    for_each_bit(tile.queries_hit, [&](int q) {
      uint64_t hits = tile.hits[q];
      if (kMutual && qp == rp) hits &= ~uint64_t{1} << q;  // above the diagonal
      for_each_bit(hits, [&](int r) {
        const auto query = int32_t(qp * kPanel + q), row = int32_t(rp * kPanel + r);
        const float bound =
            is_refined ? projection_.wide().bound(ids[query], ids[row]) : tile.bounds[q][r];
        collector.offer(query, int32_t(ids[row]), bound);
        if (kMutual) collector.offer(row, int32_t(ids[query]), bound);
      });
    });
  }

  template <class Value>
  Buffer<T> by_column(const Value& value) const {
    Buffer<T> values(queries_.cols);
    T* __restrict to = values.data();
    for (int64_t m = 0, d = queries_.cols; m < d; ++m) to[m] = value(m);
    return values;
  }

  Panels pack(const Rows& x, Subset subset) const {
    if (projection_.is_used()) return projection_.pack(subset, threads_);
    return {x, subset, centre_.data(), roots_.data(), threads_};
  }

  void express(const Panels& packed, Subset subset) const {
    packed.express_in(units_);
    if (projection_.is_used()) projection_.loosen(packed, subset, units_.scale());
  }

  const Panels& full_width() const { return projection_.is_used() ? projection_.wide() : rows_; }

  // Projected rows take only their order from it: near rows meet first, and limits fall early.
  Regions find_regions(const Rows& rows, bool is_self_join) const {
    if (!projection_.is_used()) return {rows, centre_.data(), roots_.data(), is_self_join};
    constexpr int64_t kColumns = Regions::kMostColumns;
    const Buffer<float> leading = projection_.leading(kColumns), zeros(kColumns, 0),
                        ones(kColumns, 1);
    return {Matrix<const float>{leading.data(), rows.rows, kColumns}, zeros.data(), ones.data(),
            true};
  }

  const Rows queries_;
  const int threads_;
  const Buffer<T> centre_, roots_;  // (features)
  const Projection projection_;
  const Regions regions_;
  const Panels rows_, all_queries_;  // the latter is empty in a self-join
  const BoundUnits<T> units_;
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
