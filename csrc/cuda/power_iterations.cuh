// The power method for label spreading: F <- mu P F + source.
#pragma once

#include "cuda/loops.cuh"

namespace dagefast::cuda {

// An (n, c) matrix whose rows may lie further apart than c.
template <class T>
struct Scores {
  T* data;
  int64_t stride;

  __device__ T* at(int64_t i, int64_t column) const { return data + i * stride + column; }
};

template <class T>
struct CopyScores {
  Matrix<const T> from;
  Scores<T> to;

  __device__ void operator()(int64_t cell) const {
    *to.at(cell / from.cols, cell % from.cols) = from.data[cell];
  }
};

// A thread owns N columns of one row. So neighbouring threads share the loads of P's entries, and
// read a neighbour's scores side by side.
template <class T, int N>
struct PowerStep {
  Csr<T> p;
  T mu;
  Matrix<const T> source;
  Scores<const T> previous;
  Scores<T> next;

  __device__ void operator()(int64_t pack) const {
    const int64_t i = pack * N / source.cols, column = pack * N % source.cols;
    Pack<T, N> sum{};
    const int64_t end = p.indptr[i + 1];
#pragma unroll 4
    for (int64_t e = p.indptr[i]; e < end; ++e) {
      const T weight = p.values[e];
      const Pack<T, N> neighbour = Pack<T, N>::at(previous.at(p.columns[e], column));
      for (int at = 0; at < N; ++at) sum.values[at] += weight * neighbour.values[at];
    }
    Pack<T, N> scores = Pack<T, N>::at(source.data + pack * N);
    for (int at = 0; at < N; ++at) scores.values[at] += mu * sum.values[at];
    scores.write(next.at(i, column));
  }
};

}  // namespace dagefast::cuda
