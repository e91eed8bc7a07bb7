// The power method for label spreading: F <- mu P F + source.
#pragma once

#include "cpu/buffer.h"
#include "cpu/kernels.h"
#include "cpu/ordered_graph.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// Sets the rows from `begin` to `end` of `next` to mu P f + source, for an OrderedGraph's matrix.
// Row i of the source is sources[slots[i]].
template <bool kPrefetch, class T, class Row>
void multiply_rows(const Csr<T> p, T mu, const Row* f, const Row* sources, const int32_t* slots,
                   int64_t begin, int64_t end, Row* next) {
  for (int64_t i = begin, e = p.indptr[begin]; i < end; ++i) {
    Row sum, other;  // two chains hide the latency of the additions
    const auto add = [&](Row& to) {
      if (kPrefetch) __builtin_prefetch(f + p.columns[e + kEntriesAhead]);
      to += f[p.columns[e]] * p.values[e];
      ++e;
    };
    const int64_t last = p.indptr[i + 1];
    while (e + 1 < last) {
      add(sum);
      add(other);
    }
    if (e < last) add(sum);
    next[i] = (sum + other) * mu + sources[slots[i]];
  }
}

template <class T, int N>
void iterate_strip(const OrderedGraph<T>& graph, const PowerSeries<T>& series, Strip strip, T* out,
                   int threads) {
  using Row = StripRow<T, N>;
  const Csr<T> p = graph.matrix();
  const int64_t n = p.rows, c = series.start.cols;
  const int64_t kept = series.history ? series.iterations + 1 : 1;
  const auto multiply = n > kBall ? multiply_rows<true, T, Row> : multiply_rows<false, T, Row>;
  // Most rows of a source are zero. They share sources[n], which leaves the cache to the scores.
  const Buffer<Row> sources(n + 1), even(n), odd(n);
  const Buffer<int32_t> slots(n);
  sources[n] = Row();

  for (int64_t t = 0; t <= series.iterations; ++t) {
    const Row* previous = (t % 2 ? even : odd).data();
    Row* current = (t % 2 ? odd : even).data();
    parallel_chunks(n, kChunkRows, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
      const FlushSubnormals flush;
      if (t == 0) {
        for (int64_t i = begin, slot = begin; i < end; ++i) {
          const int64_t ahead = graph.original(std::min(i + 2 * kRowsAhead, n - 1));
          __builtin_prefetch(series.source + ahead * c + strip.first);
          sources[slot] =
              Row::read(series.source + graph.original(i) * c + strip.first, strip.count);
          slots[i] = int32_t(sources[slot].is_zero() ? n : slot++);
          current[i] = Row::read(series.start.row(graph.original(i)) + strip.first, strip.count);
        }
      } else {
        multiply(p, T(series.mu), previous, sources.data(), slots.data(), begin, end, current);
      }
      if (series.history || t == series.iterations) {
        T* to = out + (series.history ? t * c : 0) + strip.first;
        for (int64_t i = begin; i < end; ++i) {
          current[i].write(to + graph.original(i) * kept * c, strip.count);
        }
      }
    });
  }
}

template <class T>
void power_iterations(Csr<T> p, PowerSeries<T> series, T* out, int threads) {
  const OrderedGraph<T> graph(p, series.iterations, threads);
  const Strips<T> strips(series.start.cols);
  // Threads that share a strip pass its rows between their caches at each step, which takes longer
  // than a small graph's product. So there they share the strips.
  const bool is_small = p.rows <= 2 * kBall;
  const int outer = is_small ? threads_for(p.entries * series.iterations, threads) : 1;
  parallel_for(strips.count, outer, Schedule::kDynamic, [&](int64_t s) {
    strips.visit(s, [&](Strip strip, auto vectors) {
      iterate_strip<T, decltype(vectors)::value>(graph, series, strip, out, is_small ? 1 : threads);
    });
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
