// A linear layer on a batch of sparse rows, and the gradient for its weights.
#pragma once

#include "common/sparse_batch.h"
#include "cpu/strips.h"

namespace dagefast::cpu::DAGEFAST_ISA {

template <class T>
DAGEFAST_INLINE void add_scaled(T scale, const T* from, T* to, int64_t size) {
  int64_t m = 0;
  for (; m + kLanes<T> <= size; m += kLanes<T>)
    store(to + m, load(to + m) + scale * load(from + m));
  if constexpr (kVectorBytes == 64) {  // where part of a vector costs no more than all of it
    store_some(to + m, size - m,
               load_some(to + m, size - m) + scale * load_some(from + m, size - m));
  } else {
    for (; m < size; ++m) to[m] += scale * from[m];
  }
}

template <class T>
void sparse_product(SparseBatch<T> batch, Matrix<const T> weights, T* out, int threads) {
  const RandomStream random(batch.key);
  const int64_t width = weights.cols;
  threads =
      threads_for(batch.count * (1 + batch.x.entries / (batch.x.rows + 1)) * width / 4, threads);
  parallel_chunks(batch.count, 32, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
    for_each_strip<T>(width, [&](Strip strip, auto vectors) {
      using Row = StripRow<T, decltype(vectors)::value>;
      for (int64_t slot = begin; slot < end; ++slot) {
        const int64_t i = batch.ids[slot];
        Row sum{};
        for (int64_t e = batch.x.indptr[i]; e < batch.x.indptr[i + 1]; ++e) {
          const Row row = Row::read(weights.row(batch.x.columns[e]) + strip.first, strip.count);
          const T value = batch.value(random, slot, e);
          for (int v = 0; v < vectors; ++v) sum.part[v] += value * row.part[v];
        }
        sum.write(out + slot * width + strip.first, strip.count);
      }
    });
  });
}

// On one thread: rows share features, and a batch is little work.
template <class T>
void sparse_product_gradient(SparseBatch<T> batch, Matrix<const T> grad, T* out, int) {
  const RandomStream random(batch.key);
  const int64_t width = grad.cols;
  if (batch.x.cols * width > 0) std::memset(out, 0, batch.x.cols * width * sizeof(T));
  for (int64_t slot = 0; slot < batch.count; ++slot) {
    const int64_t i = batch.ids[slot];
    for (int64_t e = batch.x.indptr[i]; e < batch.x.indptr[i + 1]; ++e) {
      add_scaled(batch.value(random, slot, e), grad.row(slot), out + batch.x.columns[e] * width,
                 width);
    }
  }
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
