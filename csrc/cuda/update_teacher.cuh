// Equations 9 and 3 of the DAGE paper in one pass: decay the student, and average it in.
#pragma once

#include "common/kernels.h"
#include "cuda/loops.cuh"

namespace dagefast::cuda {

template <class T>
struct UpdateWeights {
  MovingAverage<T> average;

  __device__ void operator()(int64_t i) const {
    const T value = average.student[i] *= T(1 - average.decay);
    average.teacher[i] += T(1 - *average.alpha) * (value - average.teacher[i]);
  }
};

}  // namespace dagefast::cuda
