// In a few dimensions, most tiles need not be computed. Rows are ordered as the leaves of a k-d
// tree, so that each panel fills a small box, and two distant boxes can hold no neighbours.
#pragma once

#include <algorithm>

#include "cpu/panels.h"

namespace dagefast::cpu::DAGEFAST_ISA {

class Regions {
 public:
  // With more columns, boxes overlap too much to rule anything out.
  static constexpr int64_t kMostColumns = 16;

  // Without `is_wanted`, rows keep their order, and no two panels are apart.
  template <class T, class Rows>
  Regions(const Rows& x, const T* centre, const T* roots, bool is_wanted)
      : rows_(x.rows),
        d_(is_wanted && x.cols <= kMostColumns && x.rows > 8 * kPanel ? x.cols : 0),
        order_(d_ > 0 ? rows_ : 0),
        boxes_(d_ > 0 ? ceil_div(rows_, kPanel) : 0) {
    if (d_ == 0) return;
    const Buffer<T> z(rows_ * d_);
    for (int32_t i = 0; i < rows_; ++i) weigh_row(x, order_[i] = i, centre, roots, &z[i * d_]);
    split(z.data(), 0, rows_, Buffer<Candidate<T>>(rows_).data());
  }

  Subset order() const { return {d_ > 0 ? order_.data() : nullptr, rows_}; }

  // Whether no pair from the two panels can be below a limit of either.
  bool are_apart(int64_t a, int64_t b, const float* limits, double scale) const {
    if (d_ == 0) return false;
    Vec<double> sums{};
    for (int64_t m = 0; m < d_; m += kLanes<double>) {
      const Vec<double> up = load(boxes_[a].low + m) - load(boxes_[b].high + m);
      const Vec<double> down = load(boxes_[b].low + m) - load(boxes_[a].high + m);
      const Vec<double> gap = (up > 0 ? up : down > 0 ? down : Vec<double>{}) * scale;
      sums += gap * gap;
    }
    const Vec<float> bound = splat(float(0.499 * lane_sum<double>(sums)));
    uint64_t within = 0;
    for (int at = 0; at < kPanel; at += kLanes<float>) {
      within |= lanes_below(bound, load(limits + a * kPanel + at));
      within |= lanes_below(bound, load(limits + b * kPanel + at));
    }
    return within == 0;
  }

 private:
  struct Box {
    double low[kMostColumns], high[kMostColumns];  // zero beyond the columns
  };

  // Halves the rows, in whole panels, along the column in which a sample of them spreads most.
  template <class T>
  void split(const T* z, int64_t begin, int64_t end, Candidate<T>* keys) {
    const int64_t panels = ceil_div(end - begin, kPanel);
    const Box box = box_of(z, begin, end, panels == 1 ? 1 : (end - begin) / 32);
    if (panels == 1) {
      boxes_[begin / kPanel] = box;
      return;
    }
    int64_t widest = 0;
    for (int64_t m = 1; m < d_; ++m) {
      if (box.high[m] - box.low[m] > box.high[widest] - box.low[widest]) widest = m;
    }
    for (int64_t at = begin; at < end; ++at) {
      const T key = z[order_[at] * d_ + widest];
      keys[at] = {key == key ? key : 0, order_[at]};  // NaN would break the selection
    }
    const int64_t middle = begin + panels / 2 * kPanel;
    std::nth_element(keys + begin, keys + middle, keys + end, ByKey{});
    for (int64_t at = begin; at < end; ++at) order_[at] = keys[at].row;
    split(z, begin, middle, keys);
    split(z, middle, end, keys);
  }

  template <class T>
  Box box_of(const T* z, int64_t begin, int64_t end, int64_t stride) const {
    Box box{};
    for (int64_t m = 0; m < d_; ++m) {
      T low = z[order_[begin] * d_ + m], high = low;
      for (int64_t at = begin; at < end; at += std::max<int64_t>(stride, 1)) {
        low = std::min(low, z[order_[at] * d_ + m]);
        high = std::max(high, z[order_[at] * d_ + m]);
      }
      const double rounding = 4 * std::numeric_limits<T>::epsilon() * std::max(-low, high);  // of z
      box.low[m] = low - rounding;
      box.high[m] = high + rounding;
    }
    return box;
  }

  const int64_t rows_, d_;
  const Buffer<int32_t> order_;
  const Buffer<Box> boxes_;  // (panels)
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
