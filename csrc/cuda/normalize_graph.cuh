// P = D^-1/2 W D^-1/2 and its gradient. Degrees are doubles, so that tiny weights survive.
#pragma once

#include "cuda/csr.cuh"
#include "cuda/loops.cuh"

namespace dagefast::cuda {

template <class T>
struct InverseRootDegrees {
  Csr<T> w;
  double* scale;  // (n) the diagonal of D^-1/2, with 0 for a node that has no weight

  __device__ double share(int64_t i, int member) const {
    double degree = 0;
    for (int64_t e = w.indptr[i] + member; e < w.indptr[i + 1]; e += kTeam) degree += w.values[e];
    return degree;
  }
  __device__ void finish(int64_t i, double degree) const {
    scale[i] = degree > 0 ? 1 / sqrt(degree) : 0;
  }
};

template <class T>
struct NormalizedEntries {
  Csr<T> w;
  const double* scale;
  T* out;

  __device__ void operator()(int64_t e) const {
    out[e] = T(w.values[e] * scale[row_of_entry(w, e)] * scale[w.columns[e]]);
  }
};

// D_ii enters all of row i and column i. The column is read through the row's mirror images, where
// a scatter would need atomics.
template <class T>
struct ThroughDegrees {
  Csr<T> w;
  const double* scale;
  const T* grad;
  double* out;  // (n)

  __device__ double share(int64_t i, int member) const {
    double total = 0;
    for (int64_t e = w.indptr[i] + member; e < w.indptr[i + 1]; e += kTeam) {
      const int64_t j = w.columns[e], mirror = find_entry(w, j, i);
      total += grad[e] * (w.values[e] * scale[i] * scale[j]);
      if (mirror >= 0) total += grad[mirror] * (w.values[mirror] * scale[i] * scale[j]);
    }
    return total;
  }
  __device__ void finish(int64_t i, double total) const { out[i] = total / 2; }
};

template <class T>
struct EntryGradients {
  Csr<T> w;
  const double *scale, *through_degree;
  const T* grad;
  T* out;

  __device__ void operator()(int64_t e) const {
    const int64_t i = row_of_entry(w, e);
    out[e] = T((grad[e] * scale[w.columns[e]] - through_degree[i] * scale[i]) * scale[i]);
  }
};

}  // namespace dagefast::cuda
