// What the sparse products share. They work on a few columns of F at a time, a strip, padded
// to whole vectors: a row of a sparse product then lives in registers and needs no remainder loop.
#pragma once

#include <algorithm>
#include <type_traits>

#include "cpu/ordered_graph.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// One row of a strip.
template <class T, int N>
struct StripRow {
  static constexpr int kWidth = N * kLanes<T>;
  Vec<T> part[N];

  DAGEFAST_INLINE static StripRow read(const T* from, int64_t count) {
    StripRow row;
    for (int v = 0; v < N; ++v)
      row.part[v] = load_some(from + v * kLanes<T>, count - v * kLanes<T>);
    return row;
  }
  DAGEFAST_INLINE void write(T* to, int64_t count) const {
    for (int v = 0; v < N; ++v) store_some(to + v * kLanes<T>, count - v * kLanes<T>, part[v]);
  }

  T at(int column) const { return part[column / kLanes<T>][column % kLanes<T>]; }
  void set(int column, T value) { part[column / kLanes<T>][column % kLanes<T>] = value; }
};

struct Strip {
  int64_t first;  // column
  int64_t count;
};

// Calls body(strip, N) for strips of about equal width; N is its vector count, as a constant.
template <class T, class Body>
void for_each_strip(int64_t columns, const Body& body) {
  const int64_t vectors = ceil_div(columns, kLanes<T>), strips = ceil_div(vectors, 4);
  for (int64_t s = 0; s < strips; ++s) {
    const int64_t begin = vectors * s / strips, end = vectors * (s + 1) / strips;
    const Strip strip{begin * kLanes<T>, std::min(end * kLanes<T>, columns) - begin * kLanes<T>};
    if (end - begin == 1) body(strip, std::integral_constant<int, 1>{});
    if (end - begin == 2) body(strip, std::integral_constant<int, 2>{});
    if (end - begin == 3) body(strip, std::integral_constant<int, 3>{});
    if (end - begin == 4) body(strip, std::integral_constant<int, 4>{});
  }
}

// Row i of P F, where P is an OrderedGraph's matrix.
template <class T, int N>
DAGEFAST_INLINE StripRow<T, N> product_row(const Csr<T>& p, int64_t i, const StripRow<T, N>* f) {
  StripRow<T, N> sum{}, other{};  // two chains hide the latency of the additions
  const auto add = [&](StripRow<T, N>& to, int64_t e) {
    if (p.rows > kBall) __builtin_prefetch(f + p.columns[e + kEntriesAhead]);
    const StripRow<T, N>& neighbour = f[p.columns[e]];
    for (int v = 0; v < N; ++v) to.part[v] += p.values[e] * neighbour.part[v];
  };
  const int64_t end = p.indptr[i + 1];
  int64_t e = p.indptr[i];
  for (; e + 1 < end; e += 2) {
    add(sum, e);
    add(other, e + 1);
  }
  if (e < end) add(sum, e);
  for (int v = 0; v < N; ++v) sum.part[v] += other.part[v];
  return sum;
}

template <class Body>
void for_each_row_chunk(int64_t rows, int threads, const Body& body) {
  parallel_chunks(rows, kChunkRows, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
    [[maybe_unused]] const FlushSubnormals flush;
    body(begin, end);
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
