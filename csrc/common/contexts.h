// Algorithm 1 of the DAGE paper for one row, the same code on every device.
#pragma once

#include "common/random.h"

namespace dagefast {

template <class T>
struct ContextSampler {
  Matrix<const int64_t> nearest;   // (n, s) distinct within a row, where the weight is above 0
  const T* weights;                // (n, s) Z
  Matrix<const int64_t> farthest;  // (n, o); with o = 0, every anchor whose Z is 0 counts as far
  const int64_t* labels;           // (n) pseudo-labels; negative for none
  const int64_t* anchor_labels;    // (anchors)
  int64_t anchors;
  double r1;  // the share of positive contexts
  double r2;  // the share drawn from the graph, and not by label
  const int64_t* key;
  int64_t* contexts;  // (n) out
  T* signs;           // (n) out: gamma, or 0 (with the context 0) where no anchor qualifies

  DAGEFAST_INLINE void sample(int64_t i) const {
    const RandomStream random(key);
    const bool positive = random.uniform(3 * i) < r1, by_graph = random.uniform(3 * i + 1) < r2;
    const double u = random.uniform(3 * i + 2);
    const int64_t context = !by_graph  ? by_label(i, positive, u)
                            : positive ? near(i, u)
                                       : far(i, u);
    contexts[i] = context < 0 ? 0 : context;
    signs[i] = T(context < 0 ? 0 : positive ? 1 : -1);
  }

  // Each of these turns u into an anchor, or -1.

  DAGEFAST_INLINE int64_t near(int64_t i, double u) const {
    const T* z = weights + i * nearest.cols;
    int64_t total = 0;
    for (int64_t at = 0; at < nearest.cols; ++at) total += ticks(z[at]);
    int64_t left = int64_t(u * double(total));
    for (int64_t at = 0; at < nearest.cols; ++at) {
      if ((left -= ticks(z[at])) < 0) return nearest.row(i)[at];
    }
    return -1;
  }

  DAGEFAST_INLINE int64_t far(int64_t i, double u) const {
    if (farthest.cols > 0) return farthest.row(i)[int64_t(u * double(farthest.cols))];
    const int64_t linked = linked_up_to(i, anchors);
    if (linked == 0 || linked >= anchors) return -1;
    // The free anchor of this rank lies beyond the rank by the linked ones that it passes.
    const int64_t rank = int64_t(u * double(anchors - linked));
    int64_t context = rank;
    for (int64_t next; (next = rank + linked_up_to(i, context)) != context;) context = next;
    return context;
  }

  DAGEFAST_INLINE int64_t by_label(int64_t i, bool same, double u) const {
    const int64_t own = labels[i];
    if (own < 0) return -1;
    int64_t count = 0;
    for (int64_t j = 0; j < anchors; ++j) count += qualifies(j, own, same);
    int64_t left = int64_t(u * double(count));
    for (int64_t j = 0; j < anchors; ++j) {
      if ((left -= qualifies(j, own, same)) < 0) return j;
    }
    return -1;
  }

  DAGEFAST_INLINE bool qualifies(int64_t anchor, int64_t own, bool same) const {
    return (anchor_labels[anchor] >= 0) & ((anchor_labels[anchor] == own) == same);
  }

  DAGEFAST_INLINE int64_t linked_up_to(int64_t i, int64_t anchor) const {
    int64_t count = 0;
    for (int64_t at = 0; at < nearest.cols; ++at) {
      count += weights[i * nearest.cols + at] > 0 && nearest.row(i)[at] <= anchor;
    }
    return count;
  }

  // A weight as an integer, whose sums are exact in any order.
  DAGEFAST_INLINE static int64_t ticks(T z) {
    return z > 0 ? int64_t((z < 1 ? z : 1) * T(0x1p32)) : 0;
  }
};

}  // namespace dagefast
