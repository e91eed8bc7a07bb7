// Distances along given edges, and their gradient for the feature weights.
#pragma once

#include <algorithm>

#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/row_distance.h"
#include "cpu/scattered_row.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// Up to four edges from one head are measured together.
template <class T>
void measure_edges(Matrix<const T> x, Matrix<const T> y, Edges edges, const T* weights, T* out,
                   int threads) {
  parallel_chunks(edges.count, 256, threads, Schedule::kStatic, [=](int64_t begin, int64_t end) {
    for (int64_t e = begin, count; e < end; e += count) {
      const T* tails[4] = {y.row(edges.tails[e])};
      count = 1;
      for (int r = 1; r < 4; ++r) {
        count += count == r && e + r < end && edges.heads[e + r] == edges.heads[e];
        tails[r] = y.row(edges.tails[e + count - 1]);  // the last one fills the empty places
      }
      T found[4];
      four_distances(x.row(edges.heads[e]), tails, weights, x.cols, found);
      for (int64_t r = 0; r < count; ++r) out[e + r] = found[r];
    }
  });
}

template <class T>
void measure_edges(Csr<T> x, Csr<T> y, Edges edges, const T* weights, T* out, int threads) {
  // Each chunk clears a dense row, and has enough edges to pay for that.
  const int64_t chunk = 256 + 4 * x.cols / terms_per_pair(x);
  if (edges.count < chunk / 16) {
    for (int64_t e = 0; e < edges.count; ++e) {
      out[e] = T(row_distance<double>(x, edges.heads[e], y, edges.tails[e], weights));
    }
    return;
  }
  parallel_chunks(edges.count, chunk, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
    ScatteredRow<T> head(x, weights);
    for (int64_t e = begin; e < end; ++e) {
      if (e + 1 < end) prefetch_row(y, edges.tails[e + 1]);
      head.select(edges.heads[e]);
      out[e] = T(head.distance(y, edges.tails[e]));
    }
  });
}

template <class T, class Rows>
void edge_distances(Rows x, Rows y, Edges edges, const T* weights, T* out, int threads) {
  measure_edges(x, y, edges, weights, out, threads_for(edges.count * terms_per_pair(x), threads));
}

// sums[m] += grad[e] (x[heads[e], m] - y[tails[e], m])^2 for N edges from `first`.
template <int N, class T>
void add_squared_gaps(const Matrix<const T>& x, const Matrix<const T>& y, Edges edges,
                      int64_t first, const T* grad, T* sums) {
  const T *left[N], *right[N];
  T scale[N];
  for (int e = 0; e < N; ++e) {
    left[e] = x.row(edges.heads[first + e]);
    right[e] = y.row(edges.tails[first + e]);
    scale[e] = grad[first + e];
  }
  const int64_t d = x.cols;
  int64_t m = 0;
  for (; m + kLanes<T> <= d; m += kLanes<T>) {
    Vec<T> sum = load(sums + m);
    for (int e = 0; e < N; ++e) {
      const Vec<T> gap = load(left[e] + m) - load(right[e] + m);
      sum += scale[e] * gap * gap;
    }
    store(sums + m, sum);
  }
  for (; m < d; ++m) {
    for (int e = 0; e < N; ++e) {
      const T gap = left[e][m] - right[e][m];
      sums[m] += scale[e] * gap * gap;
    }
  }
}

template <int N, class T>
void add_squared_gaps(const Csr<T>& x, const Csr<T>& y, Edges edges, int64_t first, const T* grad,
                      T* sums) {
  for (int64_t e = first; e < first + N; ++e) {
    const T scale = grad[e];
    for_each_difference<T>(x, edges.heads[e], y, edges.tails[e],
                           [&](int32_t m, T gap) { sums[m] += scale * gap * gap; });
  }
}

template <class T, class Rows>
void bandwidth_gradient(Rows x, Rows y, Edges edges, const T* grad, T* out, int threads) {
  // Each chunk of edges has its own row of sums, and enough work to pay for adding that row up.
  const int64_t d = x.cols, work = edges.count * terms_per_pair(x);
  const int64_t chunks = std::clamp<int64_t>(work / (256 * d + 1), 1, 64);
  const int64_t stride = ceil_div(d, 16) * 16;  // no cache line is shared
  const Buffer<T> sums(chunks * stride, 0);
  parallel_for(chunks, threads_for(work, threads), Schedule::kStatic, [&](int64_t chunk) {
    const FlushSubnormals flush;
    T* own = sums.data() + chunk * stride;
    const int64_t end = edges.count * (chunk + 1) / chunks;
    int64_t e = edges.count * chunk / chunks;
    for (; e + 4 <= end; e += 4) add_squared_gaps<4>(x, y, edges, e, grad, own);
    for (; e < end; ++e) add_squared_gaps<1>(x, y, edges, e, grad, own);
  });
  for (int64_t m = 0; m < d; ++m) {
    double total = 0;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) total += sums[chunk * stride + m];
    out[m] = static_cast<T>(total);
  }
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
