#pragma once

#include <limits>

#include "common/views.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// Which queries a scan covers: ids[0 .. count), or 0 .. count if `ids` is null.
struct Subset {
  const int32_t* ids;
  int64_t count;

  int64_t operator[](int64_t slot) const { return ids ? ids[slot] : slot; }
};

template <class Key>
struct Candidate {
  Key key;
  int32_t row;

  // An unfilled place. Its row exists, so that even NaN input cannot yield a wild index.
  static constexpr Candidate none() { return {std::numeric_limits<Key>::infinity(), 0}; }
};

struct ByKey {
  template <class Key>
  bool operator()(const Candidate<Key>& a, const Candidate<Key>& b) const {
    return a.key < b.key;
  }
};

struct ByKeyThenRow {
  template <class Key>
  bool operator()(const Candidate<Key>& a, const Candidate<Key>& b) const {
    return (a.key < b.key) | ((a.key == b.key) & (a.row < b.row));
  }
};

// The best candidates seen so far: a max-heap in borrowed memory that starts as none().
template <class Key, class Before>
struct BestRows {
  Candidate<Key>* heap;
  int64_t size;

  const Candidate<Key>& worst() const { return heap[0]; }

  void offer(Candidate<Key> candidate) const {
    if (Before{}(candidate, worst())) replace_worst(candidate, size);
  }

  void replace_worst(Candidate<Key> candidate, int64_t end) const {
    int64_t at = 0;
    for (int64_t child = 1; child < end; child = 2 * at + 1) {
      child += Before{}(heap[child], heap[child + (child + 1 < end)]);
      if (!Before{}(candidate, heap[child])) break;
      heap[at] = heap[child];
      at = child;
    }
    heap[at] = candidate;
  }

  // Sorts the `count` worst to the end, after which this is no longer a heap.
  void put_worst_last(int64_t count) const {
    for (int64_t end = size - 1; end > 0 && end >= size - count; --end) {
      const Candidate<Key> last = heap[end];
      heap[end] = worst();
      replace_worst(last, end);
    }
  }
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
