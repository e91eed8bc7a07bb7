// Equations 9 and 3 of the DAGE paper in one pass: decay the student, and average it in.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

template <class T>
void update_teacher(T* student, T* teacher, int64_t size, double decay, double alpha, int threads) {
  const T kept = T(1 - decay), step = T(1 - alpha);
  threads = threads_for(size / 2, threads);
  parallel_chunks(size, 1 << 14, threads, Schedule::kStatic, [=](int64_t begin, int64_t end) {
    [[maybe_unused]] const FlushSubnormals flush;  // where weights without a gradient end up
    for (int64_t i = begin; i < end; ++i) {
      const T value = student[i] * kept;
      student[i] = value;
      teacher[i] += step * (value - teacher[i]);
    }
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
