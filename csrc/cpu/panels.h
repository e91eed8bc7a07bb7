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
  // `roots` are those of the weights.
  template <class T, class Rows>
  Panels(const Rows& x, Subset subset, const T* centre, const T* roots, int threads)
      : count(ceil_div(subset.count, kPanel)),
        pairs(ceil_div(x.cols, 2)),
        values(count * pairs * kPanel),
        steps(count * kPanel, 0),
        half_norms(count * kPanel, kNoLimit),
        rows_(subset.count),
        sizes_(rows_) {
    parallel_for(count, threads, Schedule::kStatic, [&](int64_t panel) {
      const int64_t width = ceil_div(x.cols, 2 * kLanes<float>) * 2 * kLanes<float>;
      const Buffer<T> z(width, 0);
      const Buffer<int16_t> q(width, 0);
      for (int64_t r = 0, slot = panel * kPanel; r < kPanel; ++r, ++slot) {
        if (slot < rows_) {
          weigh_row(x, subset[slot], centre, roots, z.data());
          sizes_[slot] = round_row(z.data(), width, q.data());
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

  // Fills in `steps` and `half_norms`.
  template <class T>
  void express_in(const BoundUnits<T>& units) const {
    constexpr double kT = 0x1p-10;
    const double squared_error = 0.28 * double(2 * pairs);  // in steps: 0.52 for each feature
    for (int64_t i = 0; i < rows_; ++i) {
      const double step = sizes_[i].step * units.scale(), shrunk = step / std::sqrt(1 + kT);
      steps[i] = float(shrunk);
      half_norms[i] = units.half_norm(shrunk * shrunk * sizes_[i].squared_norm) -
                      float(step * step * squared_error / kT);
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
