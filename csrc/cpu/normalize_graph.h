// P = D^-1/2 W D^-1/2 and its gradient. Degrees are doubles, so that tiny weights survive.
#pragma once

#include <cmath>

#include "cpu/buffer.h"
#include "cpu/parallel.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// Calls visit(i, e) for each entry e, in row i. A row stays on one thread.
template <class Visit>
void for_each_entry(const Pattern& pattern, int threads, const Visit& visit) {
  threads = threads_for(8 * pattern.entries, threads);
  parallel_chunks(pattern.rows, 512, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      for (int64_t e = pattern.indptr[i]; e < pattern.indptr[i + 1]; ++e) visit(i, e);
    }
  });
}

// The diagonal of D^-1/2, with 0 for a node that has no weight.
template <class T>
Buffer<double> inverse_root_degrees(const Csr<T>& w, int threads) {
  Buffer<double> scale(w.rows, 0);
  for_each_entry(w, threads, [&](int64_t i, int64_t e) { scale[i] += w.values[e]; });
  for (int64_t i = 0; i < w.rows; ++i) scale[i] = scale[i] > 0 ? 1 / std::sqrt(scale[i]) : 0;
  return scale;
}

template <class T>
void normalize_graph(Csr<T> w, T* out, int threads) {
  const Buffer<double> scale = inverse_root_degrees(w, threads);
  for_each_entry(w, threads, [&](int64_t i, int64_t e) {
    out[e] = static_cast<T>(w.values[e] * scale[i] * scale[w.columns[e]]);
  });
}

// W_ij enters P_ij directly, and through D_ii it enters all of row i and column i.
template <class T>
void normalize_graph_gradient(Csr<T> w, const T* grad, T* out, int threads) {
  const Buffer<double> scale = inverse_root_degrees(w, threads);
  const Buffer<double> through_degree(w.rows, 0);
  for_each_entry(w, 1, [&](int64_t i, int64_t e) {  // one thread: it scatters to columns
    const int32_t j = w.columns[e];
    const double half = 0.5 * grad[e] * (w.values[e] * scale[i] * scale[j]);
    through_degree[i] += half;
    through_degree[j] += half;
  });
  for_each_entry(w, threads, [&](int64_t i, int64_t e) {
    const double direct = grad[e] * scale[w.columns[e]];
    out[e] = static_cast<T>((direct - through_degree[i] * scale[i]) * scale[i]);
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
