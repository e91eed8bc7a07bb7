// Lower bounds for all pairs of dense rows, a tile at a time, handed straight to a collector.
//
// A collector has limits(), an array with a value for each query, padded to whole panels, and
// offer(query, row, bound). It is offered every pair whose bound is below its query's limit, and
// never from two threads at once for one query.
#pragma once

#include <algorithm>
#include <numeric>

#include "common/distance_bounds.h"
#include "cpu/best_rows.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// A panel is kPanel rows stored feature by feature. A tile pairs two panels.
constexpr int kPanelVectors = 3;
constexpr int kPanel = kPanelVectors * kLanes<float>;
// The queries whose sums fit in registers at once, beside one feature of the other panel.
constexpr int kStripe = kRegisters == 16 ? 4 : kPanel % 8 == 0 ? 8 : 6;
// The features of two panels that fit in the L1 cache.
constexpr int kDepth = 3072 / kPanel;

struct Panels {
  int64_t count;
  int64_t features;
  Buffer<float> values;      // (count, features, kPanel); zero in the padding
  Buffer<float> half_norms;  // (count, kPanel); infinite in the padding, which no limit admits
};

struct Tile {
  alignas(64) float bounds[kPanel][kPanel];  // (query, row)
  uint64_t hits[kPanel];                     // for each query, a bit for each row to offer
  uint64_t queries_hit;

  // With kMutual, a pair is also a hit if it is below the limit of its row.
  template <bool kMutual>
  void fill(const Panels& queries, int64_t qp, const Panels& rows, int64_t rp,
            const float* limits) {
    constexpr int kStep = kLanes<float>;
    const int64_t d = rows.features;
    const float* left = queries.values.data() + qp * d * kPanel;
    const float* right = rows.values.data() + rp * d * kPanel;
    queries_hit = 0;
    for (int64_t begin = 0; begin < d; begin += kDepth) {
      const int64_t end = std::min(begin + kDepth, d);
      for (int first = 0; first < kPanel; first += kStripe) {
        Vec<float> sums[kStripe][kPanelVectors];
#pragma GCC unroll 8
        for (int q = 0; q < kStripe; ++q) {
#pragma GCC unroll 3
          for (int v = 0; v < kPanelVectors; ++v) {
            sums[q][v] = begin > 0 ? load(bounds[first + q] + v * kStep)
                                   : queries.half_norms[qp * kPanel + first + q] +
                                         load(&rows.half_norms[rp * kPanel + v * kStep]);
          }
        }
        for (int64_t m = begin; m < end; ++m) {
          Vec<float> feature[kPanelVectors];
#pragma GCC unroll 3
          for (int v = 0; v < kPanelVectors; ++v) feature[v] = load(right + m * kPanel + v * kStep);
#pragma GCC unroll 8
          for (int q = 0; q < kStripe; ++q) {
            const Vec<float> own = splat(left[m * kPanel + first + q]);
#pragma GCC unroll 3
            for (int v = 0; v < kPanelVectors; ++v) sums[q][v] -= own * feature[v];
          }
        }
#pragma GCC unroll 8
        for (int q = 0; q < kStripe; ++q) {
#pragma GCC unroll 3
          for (int v = 0; v < kPanelVectors; ++v) store(bounds[first + q] + v * kStep, sums[q][v]);
        }
        if (end == d) find_hits<kMutual>(first, limits + qp * kPanel, limits, rp);
      }
    }
  }

 private:
  template <bool kMutual>
  DAGEFAST_INLINE void find_hits(int first, const float* query_limits, const float* limits,
                                 int64_t rp) {
    constexpr int kStep = kLanes<float>;
#pragma GCC unroll 8
    for (int q = first; q < first + kStripe; ++q) {
      uint64_t bits = 0;
#pragma GCC unroll 3
      for (int v = 0; v < kPanelVectors; ++v) {
        Vec<float> limit = splat(query_limits[q]);
        if constexpr (kMutual) {
          const Vec<float> other = load(limits + rp * kPanel + v * kStep);
          limit = limit > other ? limit : other;
        }
        bits |= lanes_below(load(bounds[q] + v * kStep), limit) << (v * kStep);
      }
      hits[q] = bits;
      queries_hit |= uint64_t{bits != 0} << q;
    }
  }
};

template <class T>
class DenseScan {
  using Rows = Matrix<const T>;

 public:
  DenseScan(const Rows& rows, const Rows& queries, const T* weights, int threads)
      : queries_(queries),
        threads_(threads),
        centre_(choose_centre(rows)),
        factors_(rows.cols),
        units_(largest_coordinate(rows, queries, weights), rows.cols),
        rows_(pack_rows(rows, weights)) {}

  const BoundUnits<T>& units() const { return units_; }

  // Offers every row to each query of the subset, which the collector knows by its slot.
  template <class Collector>
  void scan(Subset subset, Collector& collector) const {
    const Panels queries = pack(queries_, subset);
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

  // Offers every row to every other, computing each pair once. Blocks of panels meet as in a
  // round-robin tournament: in round r, a meets r - a, so no block plays twice in a round.
  template <class Collector>
  void scan_self(Collector& collector) const {
    const int64_t blocks = ceil_div(rows_.count, block_panels(rows_.count));
    const auto start = [&](int64_t block) { return rows_.count * block / blocks; };
    const auto meet = [&](int64_t a, int64_t b) {
      for (int64_t rp = start(b); rp < start(b + 1); ++rp) {
        const int64_t end = std::min(start(a + 1), rp + 1);
        for (int64_t qp = start(a); qp < end; ++qp) visit<true>(rows_, qp, rp, collector);
      }
    };
    parallel_for(blocks, threads_, Schedule::kDynamic, [&](int64_t a) { meet(a, a); });
    for (int64_t round = 0; round < blocks; ++round) {
      parallel_for(blocks, threads_, Schedule::kDynamic, [&](int64_t a) {
        const int64_t b = (round + blocks - a) % blocks;
        if (a < b) meet(a, b);
      });
    }
  }

 private:
  static constexpr int64_t kRun = 4;  // consecutive panels, for the prefetcher

  // Panels to a task: few enough for the L2 cache, and to give every thread several tasks.
  int64_t block_panels(int64_t panels) const {
    const int64_t cached = std::clamp<int64_t>(65536 / (rows_.features * kPanel), 4, 32);
    return std::clamp<int64_t>(panels / (8 * threads_), 1, cached);
  }

  template <bool kMutual, class Collector>
  void visit(const Panels& queries, int64_t qp, int64_t rp, Collector& collector) const {
    Tile tile;
    tile.fill<kMutual>(queries, qp, rows_, rp, collector.limits());
    for_each_bit(tile.queries_hit, [&](int q) {
      uint64_t hits = tile.hits[q];
      if (kMutual && qp == rp) hits &= ~uint64_t{1} << q;  // above the diagonal
      for_each_bit(hits, [&](int r) {
        const auto query = int32_t(qp * kPanel + q), row = int32_t(rp * kPanel + r);
        collector.offer(query, row, tile.bounds[q][r]);
        if (kMutual) collector.offer(row, query, tile.bounds[q][r]);
      });
    });
  }

  static Buffer<double> choose_centre(const Rows& rows) {
    Buffer<double> centre(rows.cols);
    for (int64_t m = 0; m < rows.cols; ++m) centre[m] = centre_of_column(rows, m);
    return centre;
  }

  double largest_coordinate(const Rows& rows, const Rows& queries, const T* weights) const {
    const int64_t d = rows.cols;
    const Buffer<double> reach(d, 0);
    const auto cover = [&](const Rows& x) {
      for (int64_t i = 0; i < x.rows; ++i) {
        for (int64_t m = 0; m < d; ++m) {
          const double gap = std::abs(x.row(i)[m] - centre_[m]);
          reach[m] = gap > reach[m] ? gap : reach[m];
        }
      }
    };
    cover(rows);
    if (queries.data != rows.data || queries.rows > rows.rows) cover(queries);
    double largest = 0;
    for (int64_t m = 0; m < d; ++m) {
      largest = std::max(largest, reach[m] * std::sqrt(double(weights[m])));
    }
    return largest;
  }

  Panels pack_rows(const Rows& rows, const T* weights) {
    for (int64_t m = 0; m < rows.cols; ++m) {
      factors_[m] = units_.scale() * std::sqrt(double(weights[m]));
    }
    return pack(rows, {nullptr, rows.rows});
  }

  Panels pack(const Rows& x, Subset subset) const {
    const int64_t count = ceil_div(subset.count, kPanel), d = x.cols;
    Panels panels{count, d, Buffer<float>(count * d * kPanel), Buffer<float>(count * kPanel)};
    parallel_for(count, threads_, Schedule::kStatic, [&](int64_t panel) {
      const int64_t first = panel * kPanel;
      const int64_t filled = std::min<int64_t>(kPanel, subset.count - first);
      const T* sources[kPanel];
      for (int r = 0; r < filled; ++r) sources[r] = x.row(subset[first + r]);
      double norms[kPanel] = {};
      for (int64_t m = 0; m < d; ++m) {
        float* to = &panels.values[(panel * d + m) * kPanel];
        const double centre = centre_[m], factor = factors_[m];
        for (int r = 0; r < filled; ++r)
          to[r] = static_cast<float>((sources[r][m] - centre) * factor);
        for (int64_t r = filled; r < kPanel; ++r) to[r] = 0;
        for (int r = 0; r < kPanel; ++r) norms[r] += double(to[r]) * to[r];
      }
      for (int r = 0; r < kPanel; ++r) {
        panels.half_norms[first + r] = r < filled ? units_.half_norm(norms[r]) : kNoLimit;
      }
    });
    return panels;
  }

  const Rows queries_;
  const int threads_;
  const Buffer<double> centre_, factors_;  // (features)
  const BoundUnits<T> units_;
  const Panels rows_;
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
