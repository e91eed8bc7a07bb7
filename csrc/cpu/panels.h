// Rows rounded to 16-bit integers, whose products are exact and twice as fast as float32's.
//
// Each row z of common/distance_bounds.h becomes step × q, which is off by a length of e at most.
// By the triangle inequality, for any t > 0,
//     |z_i - z_j|^2 / 2  >=  |step_i q_i - step_j q_j|^2 / (2 (1 + t)) - (e_i^2 + e_j^2) / t.
// So dividing the steps by sqrt(1 + t), and taking e^2 / t off each half norm, keeps the bounds.
#pragma once

#include <algorithm>

#include "common/distance_bounds.h"
#include "cpu/best_rows.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// A panel is kPanel rows, stored by pairs of features.
constexpr int kPanelVectors = 3;
constexpr int kPanel = kPanelVectors * kLanes<float>;
// The pairs that one int32 sums. A panel's fit in the L1 cache.
constexpr int kDepth = 128;

// Multiplies kRows rows by a panel's, over at most kDepth pairs. Pair p of row r is at
// left[r × row_stride + p × pair_stride].
template <bool kVnni, int kRows>
DAGEFAST_INLINE void multiply_by_panel(const int32_t* left, int64_t row_stride, int64_t pair_stride,
                                       const int32_t* right, int64_t pairs,
                                       Vec<int32_t> (&out)[kRows][kPanelVectors]) {
  Vec<int32_t> sums[kRows * kPanelVectors] = {};
  const int32_t* const end = right + pairs * kPanel;
  do {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 3
      for (int v = 0; v < kPanelVectors; ++v) {
        Vec<int32_t>& sum = sums[r * kPanelVectors + v];
        sum = add_pair_products<kVnni>(sum, splat(left[r * row_stride]),
                                       load(right + v * kLanes<int32_t>));
      }
    }
    left += pair_stride;
  } while ((right += kPanel) != end);
#pragma GCC unroll 24
  for (int at = 0; at < kRows * kPanelVectors; ++at)
    out[at / kPanelVectors][at % kPanelVectors] = sums[at];
}

// The queries whose sums fit in registers at once, beside one pair of features of a panel.
constexpr int kStripe = kRegisters == 16 ? 3 : kPanel % 8 == 0 ? 8 : 6;

// Not inlined, or the caller's constants would take registers from the sums.
template <bool kVnni>
[[gnu::noinline]] void multiply_stripe(const int32_t* left, const int32_t* right, int64_t pairs,
                                       Vec<int32_t> (&out)[kStripe][kPanelVectors]) {
  multiply_by_panel<kVnni>(left, 1, kPanel, right, pairs, out);
}

// z = roots (row i - centre).
template <class T>
void weigh_row(const Matrix<const T>& x, int64_t i, const T* centre, const T* roots, T* z) {
  const T* row = x.row(i);
  // By halves, so that a column whose weight is 0 cannot overflow.
  for (int64_t m = 0; m < x.cols; ++m) z[m] = (row[m] / 2 - centre[m] / 2) * (2 * roots[m]);
}

// Sparse rows have their centre at zero.
template <class T>
void weigh_row(const Csr<T>& x, int64_t i, const T*, const T* roots, T* z) {
  std::memset(z, 0, x.cols * sizeof(T));
  for (int64_t e = x.indptr[i]; e < x.indptr[i + 1]; ++e)
    z[x.columns[e]] = x.values[e] * roots[x.columns[e]];
}

template <class T>
T centre_of_column(const Csr<T>&, int64_t) {
  return 0;
}

class Panels {
 public:
  enum class Layout {
    kPanels,  // for tiles of pairs
    kRows,    // for single pairs: row by row, each padded to whole vectors
  };

  // `roots` are those of the weights.
  template <class T, class Rows>
  Panels(const Rows& x, Subset subset, const T* centre, const T* roots, int threads,
         Layout layout = Layout::kPanels)
      : count(ceil_div(subset.count, kPanel)),
        pairs(layout == Layout::kPanels ? ceil_div(x.cols, 2) : padded_width(x.cols) / 2),
        values(count * pairs * kPanel),
        steps(count * kPanel, 0),
        half_norms(count * kPanel, kNoLimit),
        rows_(subset.count),
        sizes_(rows_) {
    parallel_for(count, threads, Schedule::kStatic, [&](int64_t panel) {
      const int64_t width = padded_width(x.cols);
      const Buffer<T> z(width, 0);
      const Buffer<int16_t> q(width, 0);
      for (int64_t r = 0, slot = panel * kPanel; r < kPanel; ++r, ++slot) {
        if (slot < rows_) {
          weigh_row(x, subset[slot], centre, roots, z.data());
          sizes_[slot] = round_row(z.data(), width, q.data());
        }
        if (layout == Layout::kRows) {
          std::memcpy(&values[slot * pairs], q.data(), pairs * 4);
          continue;
        }
        int32_t* to = &values[panel * pairs * kPanel + r];
        for (int64_t pair = 0; pair < pairs; ++pair)
          std::memcpy(to + pair * kPanel, &q[2 * pair], 4);
      }
    });
  }

  // At least every |z|, before its scale.
  double largest() const {
    double found = 0;
    for (int64_t i = 0; i < rows_; ++i)
      found = sizes_[i].largest > found ? sizes_[i].largest : found;
    return found;
  }

  // The sums in float32 that a product takes.
  int64_t passes() const { return ceil_div(pairs, kDepth); }
  // Of row i, before its scale: the step, and the lengths of step × q and of its error.
  double step(int64_t i) const { return sizes_[i].step; }
  double length(int64_t i) const { return step(i) * std::sqrt(sizes_[i].squared_norm); }
  double error(int64_t i) const { return step(i) * std::sqrt(squared_error()); }

  // These three need Layout::kRows.
  const int32_t* row(int64_t i) const { return &values[i * pairs]; }
  DAGEFAST_INLINE float bound(int64_t i, int64_t j) const {
    return half_norms[i] + half_norms[j] - steps[i] * (product(i, j) * steps[j]);
  }
  double squared_distance(int64_t i, int64_t j) const {  // an estimate
    return length(i) * length(i) + length(j) * length(j) - 2 * step(i) * step(j) * product(i, j);
  }

  // Fills in `steps` and `half_norms`.
  template <class T>
  void express_in(const BoundUnits<T>& units) const {
    constexpr double kT = 0x1p-10;
    for (int64_t i = 0; i < rows_; ++i) {
      const double step = sizes_[i].step * units.scale(), shrunk = step / std::sqrt(1 + kT);
      steps[i] = float(shrunk);
      half_norms[i] = units.half_norm(shrunk * shrunk * sizes_[i].squared_norm) -
                      float(step * step * squared_error() / kT);
    }
  }

  const int64_t count, pairs;
  const Buffer<int32_t> values;    // (count, pairs, kPanel)
  const Buffer<float> steps;       // (count, kPanel); 0 in the padding
  const Buffer<float> half_norms;  // (count, kPanel); infinite in the padding: no limit admits it

 private:
  struct Sizes {
    double largest, step, squared_norm;  // the last of q
  };

  static int64_t padded_width(int64_t columns) {
    return ceil_div(columns, 2 * kLanes<float>) * 2 * kLanes<float>;
  }

  double squared_error() const { return 0.28 * double(2 * pairs); }  // in steps: 0.52 a feature

  DAGEFAST_INLINE float product(int64_t i, int64_t j) const {
    const int32_t *left = row(i), *right = row(j);
    const auto add = [&](Vec<int32_t> sum, int64_t at) {
      return add_pair_products<false>(sum, load(left + at), load(right + at));
    };
    Vec<float> total{};
    int64_t at = 0;
    for (; at + kDepth <= pairs; at += kDepth) {
      Vec<int32_t> sum{};
#pragma GCC unroll 16
      for (int v = 0; v < kDepth; v += kLanes<int32_t>) sum = add(sum, at + v);
      total += __builtin_convertvector(sum, Vec<float>);
    }
    Vec<int32_t> sum{};
    for (; at < pairs; at += kLanes<int32_t>) sum = add(sum, at);
    return lane_sum<float>(total + __builtin_convertvector(sum, Vec<float>));
  }

  // With the finest step at which q fits int16, and a product of two over kDepth pairs fits int32.
  template <class T>
  static Sizes round_row(const T* z, int64_t width, int16_t* q) {
    Vec<T> reach = splat(std::numeric_limits<T>::min() * 0x1p24f);
    for (int64_t m = 0; m < width; m += kLanes<T>) {
      const Vec<T> v = load(z + m), size = v < -v ? -v : v;
      reach = size > reach ? size : reach;
    }
    const T largest = lane_max<T>(reach), inverse = 1 / largest;
    T longest = 1;  // squared, in units of `largest`
    for (int64_t begin = 0; begin < width; begin += 2 * kDepth) {
      Vec<T> sums{};
      for (int64_t m = begin; m < std::min(begin + 2 * kDepth, width); m += kLanes<T>) {
        sums += (load(z + m) * inverse) * (load(z + m) * inverse);
      }
      longest = std::max(longest, lane_sum<T>(sums));
    }
    const T gain = T(std::min(32760.0, 46300 / std::sqrt(double(longest))));
    double squared_norm = 0;
    for (int64_t begin = 0; begin < width; begin += 2 * kDepth) {
      uint32_t sum = 0;
      for (int64_t m = begin, end = std::min(begin + 2 * kDepth, width); m < end; ++m) {
        q[m] = int16_t(int32_t(z[m] * inverse * gain + T(32768.5)) - 32768);
        sum += uint32_t(q[m] * q[m]);
      }
      squared_norm += sum;
    }
    return {largest, double(largest) / gain, squared_norm};
  }

  const int64_t rows_;
  const Buffer<Sizes> sizes_;
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
