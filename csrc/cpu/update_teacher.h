// Equations 9 and 3 of the DAGE paper in one pass: decay the student, and average it in.
#pragma once

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

template <class T>
void update_teacher(MovingAverage<T> average, int threads) {
  T *student = average.student, *teacher = average.teacher;
  const int64_t size = average.size;
  const T kept = T(1 - average.decay), step = T(1 - *average.alpha);
  threads = threads_for(size / 2, threads);
  parallel_chunks(size, 1 << 14, threads, Schedule::kStatic, [=](int64_t begin, int64_t end) {
    const FlushSubnormals flush;  // where weights without a gradient end up
    for (int64_t i = begin; i < end; ++i) {
      const T value = student[i] * kept;
      student[i] = value;
      teacher[i] += step * (value - teacher[i]);
    }
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
