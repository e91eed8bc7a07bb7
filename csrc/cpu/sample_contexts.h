// Algorithm 1 of the DAGE paper, for a batch.
#pragma once

#include "common/contexts.h"
#include "cpu/parallel.h"

namespace dagefast::cpu::DAGEFAST_ISA {

template <class T>
void sample_contexts(ContextSampler<T> sampler, int threads) {
  const int64_t n = sampler.nearest.rows;
  threads = threads_for(n * sampler.anchors, threads);
  parallel_chunks(n, 32, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) sampler.sample(i);
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
