// A thread measures one row's candidates, and keeps its list in the output.
#pragma once

#include "common/refinement.h"
#include "cuda/loops.cuh"

namespace dagefast::cuda {

struct RefineRows {
  Refinement problem;

  __device__ void operator()(int64_t i) const {
    problem.clear(i);
    problem.for_each_candidate(i, [&](int32_t j) {
      const float *own = problem.x.row(i), *other = problem.x.row(j);
      float sum = 0;
      for (int64_t col = 0; col < problem.x.cols; ++col) {
        const float gap = own[col] - other[col];
        sum += problem.weights[col] * gap * gap;
      }
      problem.offer(i, j, sum);
    });
  }
};

}  // namespace dagefast::cuda
