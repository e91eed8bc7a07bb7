#pragma once

#include "common/graph_checksum.h"
#include "cpu/parallel.h"

namespace dagefast::cpu::DAGEFAST_ISA {

template <class T>
void graph_checksum(Csr<T> w, int64_t* out, int threads) {
  threads = threads_for(8 * w.entries, threads);
  parallel_chunks(w.rows, 512, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      uint64_t sum = 0;
      for (int64_t e = w.indptr[i]; e < w.indptr[i + 1]; ++e) {
        sum += checksum_term(i, w.columns[e], w.values[e]);
      }
      out[i] = int64_t(sum);
    }
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
