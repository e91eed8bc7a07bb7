// Equation 6 of the DAGE paper: each row's nearest anchors with their similarities, and its
// farthest ones, from one pass. Only a few rows' products with the anchors exist at a time.
//
// For rows of unit (or zero) length, distance^2 / 2 is the key |u|^2 / 2 - x . u plus a constant.
#pragma once

#include <cmath>

#include "cpu/kernels.h"
#include "cpu/select_least.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// Writes the row at unit length, and returns true; or, if it is zero or not finite, as zeros.
template <class T>
bool unit_row(const T* from, int64_t d, T* to) {
  const auto squared_norm = [d](const T* row) {
    Vec<T> sums{};
    int64_t m = 0;
    for (; m + kLanes<T> <= d; m += kLanes<T>) sums += load(row + m) * load(row + m);
    T total = lane_sum<T>(sums);
    for (; m < d; ++m) total += row[m] * row[m];
    return total;
  };
  T total = squared_norm(from);
  if (!(total > T(1e-20) && total < T(1e30))) {  // the squares may have left T's range
    T largest = 0;
    for (int64_t m = 0; m < d; ++m) largest = std::max(largest, from[m] < 0 ? -from[m] : from[m]);
    for (int64_t m = 0; m < d; ++m) to[m] = from[m] / largest;
    total = squared_norm(from = to);
  }
  const bool has_length = total > 0;  // not NaN
  const T scale = T(1 / std::sqrt(double(total)));
  for (int64_t m = 0; m < d; ++m) to[m] = has_length ? from[m] * scale : 0;
  return has_length;
}

template <class T>
class AnchorPanels {
 public:
  static constexpr int kVectors = 3, kWidth = kVectors * kLanes<T>;
  static constexpr int kRows = kRegisters / 4;  // whose sums fit in registers at once

  AnchorPanels(Matrix<const T> anchors, int threads)
      : d_(anchors.cols),
        count_(ceil_div(anchors.rows, kWidth)),
        values_(count_ * d_ * kWidth),
        half_norms_(count_ * kWidth, 0) {
    parallel_for(count_, threads, Schedule::kStatic, [&](int64_t panel) {
      const Buffer<T> units(kWidth * d_);
      for (int64_t r = 0, j = panel * kWidth; r < kWidth; ++r, ++j) {
        const T* anchor = anchors.row(std::min(j, anchors.rows - 1));
        if (unit_row(anchor, d_, &units[r * d_])) half_norms_[j] = T(0.5);
      }
      T* to = &values_[panel * d_ * kWidth];
      for (int64_t m = 0; m < d_; ++m) {
        for (int r = 0; r < kWidth; ++r) *to++ = units[r * d_ + m];
      }
    });
  }

  int64_t padded() const { return count_ * kWidth; }

  // Fills padded() keys for each of `rows` unit rows, a multiple of kRows.
  void fill_keys(const T* units, int64_t rows, T* keys, int64_t stride) const {
    for (int64_t panel = 0; panel < count_; ++panel) {
      const T* right = &values_[panel * d_ * kWidth];
      for (int64_t first = 0; first < rows; first += kRows) {
        const T* left = units + first * d_;
        Vec<T> sums[kRows][kVectors];
        unrolled(
            [&](int r, int v) { sums[r][v] = load(&half_norms_[panel * kWidth + v * kLanes<T>]); });
        for (int64_t m = 0; m < d_; ++m) {
          unrolled([&](int r, int v) {
            sums[r][v] -= splat(left[r * d_ + m]) * load(right + m * kWidth + v * kLanes<T>);
          });
        }
        T* to = keys + first * stride + panel * kWidth;
        unrolled([&](int r, int v) { store(to + r * stride + v * kLanes<T>, sums[r][v]); });
      }
    }
  }

 private:
  template <class Body>
  DAGEFAST_INLINE static void unrolled(const Body& body) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v) body(r, v);
    }
  }

  const int64_t d_, count_;
  const Buffer<T> values_;  // (panels, d, kWidth); the last anchor repeats in the padding
  const Buffer<T> half_norms_;
};

template <class T>
void write_nearest(Candidate<T>* found, int64_t i, const AnchorGraph<T>& out) {
  constexpr int64_t kFew = 16;  // to rank by counting, which has no branch to mispredict
  int64_t* nearest = out.nearest + i * out.s;
  T* weights = out.weights + i * out.s;
  if (out.s > kFew) std::sort(found, found + out.s, ByKeyThenRow{});
  for (int64_t at = 0; at < out.s; ++at) {
    int64_t rank = out.s > kFew ? at : 0;
    for (int64_t other = 0; other < out.s && out.s <= kFew; ++other) {
      rank += ByKeyThenRow{}(found[other], found[at]);
    }
    nearest[rank] = found[at].row;
    weights[rank] = found[at].key;
  }
  const double least = weights[0], sharpness = std::min(1 / out.beta / out.beta, 1e300);
  double total = 0;
  for (int64_t at = 0; at < out.s; ++at)
    total += weights[at] = T(std::exp((least - weights[at]) * sharpness));
  for (int64_t at = 0; at < out.s; ++at) weights[at] *= T(1 / total);
}

template <class T>
void anchor_graph(Matrix<const T> x, Matrix<const T> anchors, AnchorGraph<T> out, int threads) {
  constexpr int64_t kStep = 8;  // rows: a multiple of AnchorPanels::kRows
  const int64_t d = x.cols, m = anchors.rows, padded = LeastKeys<T>::padded(m);
  threads = threads_for(x.rows * m * (d + 16) / 8, threads);
  const AnchorPanels<T> panels(anchors, threads);
  const int64_t stride = std::max(padded, panels.padded());
  const int64_t chunk = kStep * std::clamp<int64_t>(ceil_div(x.rows, kStep * threads), 1, 32);
  // Few rows at a time keep their keys in the L1 cache. But anchors beyond the L2 cache want more.
  const int64_t block = std::min(chunk, kStep * std::clamp<int64_t>(m * d / 65536, 1, 8));
  parallel_chunks(x.rows, chunk, threads, Schedule::kDynamic, [&](int64_t begin, int64_t end) {
    const Buffer<T> units(block * d, 0), block_keys(block * stride);
    const Buffer<Candidate<T>> found(out.s);
    LeastKeys<T> least(m);
    for (int64_t first = begin; first < end; first += block) {
      const int64_t rows = std::min(block, end - first);
      for (int64_t r = 0; r < rows; ++r) unit_row(x.row(first + r), d, &units[r * d]);
      panels.fill_keys(units.data(), ceil_div(rows, kStep) * kStep, block_keys.data(), stride);
      for (int64_t i = first; i < first + rows; ++i) {
        T* keys = &block_keys[(i - first) * stride];
        for (int64_t j = m; j < padded; ++j) keys[j] = least.kPadding;
        if (out.s > 0) {
          Candidate<T>* next = found.data();
          least.select(keys, out.s, [&](int64_t j) { *next++ = {keys[j], int32_t(j)}; });
          write_nearest(found.data(), i, out);
        }
        if (out.o > 0) {
          for (int64_t j = 0; j < m; ++j) keys[j] = -keys[j];
          int64_t* next = out.farthest + i * out.o;
          least.select(keys, out.o, [&](int64_t j) { *next++ = j; });
        }
      }
    }
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
