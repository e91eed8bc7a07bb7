// Algorithm 1 of the DAGE paper: a thread for each row runs the CPU's own code.
#pragma once

#include "common/contexts.h"
#include "cuda/loops.cuh"

namespace dagefast::cuda {

template <class T>
struct SampleRows {
  ContextSampler<T> sampler;

  __device__ void operator()(int64_t i) const { sampler.sample(i); }
};

}  // namespace dagefast::cuda
