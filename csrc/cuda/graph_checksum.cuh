#pragma once

#include "common/graph_checksum.h"
#include "cuda/loops.cuh"

namespace dagefast::cuda {

template <class T>
struct RowChecksums {
  Csr<T> w;
  int64_t* out;

  __device__ uint64_t share(int64_t i, int member) const {
    uint64_t sum = 0;
    for (int64_t e = w.indptr[i] + member; e < w.indptr[i + 1]; e += kTeam) {
      sum += checksum_term(i, w.columns[e], w.values[e]);
    }
    return sum;
  }
  __device__ void finish(int64_t i, uint64_t sum) const { out[i] = int64_t(sum); }
};

}  // namespace dagefast::cuda
