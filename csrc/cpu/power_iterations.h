// The power method for label spreading: F <- mu P F + source.
#pragma once

#include "cpu/buffer.h"
#include "cpu/kernels.h"
#include "cpu/strips.h"

namespace dagefast::cpu::DAGEFAST_ISA {

template <class T, int N>
void iterate_strip(const OrderedGraph<T>& graph, const PowerSeries<T>& series, Strip strip, T* out,
                   int threads) {
  using Row = StripRow<T, N>;
  const Csr<T> p = graph.matrix();
  const int64_t n = p.rows, c = series.start.cols;
  const int64_t kept = series.history ? series.iterations + 1 : 1;
  const T mu = static_cast<T>(series.mu);
  const Buffer<Row> source(n), even(n), odd(n);
  threads = threads_for(p.entries * Row::kWidth, threads);

  for (int64_t t = 0; t <= series.iterations; ++t) {
    const Row* previous = (t % 2 ? even : odd).data();
    Row* current = (t % 2 ? odd : even).data();
    for_each_row_chunk(n, threads, [&](int64_t begin, int64_t end) {
      if (t == 0) {
        for (int64_t i = begin; i < end; ++i) {
          source[i] = Row::read(series.source + graph.original(i) * c + strip.first, strip.count);
          current[i] = Row::read(series.start.row(graph.original(i)) + strip.first, strip.count);
        }
      } else {
        for (int64_t i = begin; i < end; ++i) {
          const Row sum = product_row(p, i, previous);
          for (int v = 0; v < N; ++v) current[i].part[v] = mu * sum.part[v] + source[i].part[v];
        }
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
  for_each_strip<T>(series.start.cols, [&](Strip strip, auto vectors) {
    iterate_strip<T, decltype(vectors)::value>(graph, series, strip, out, threads);
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
