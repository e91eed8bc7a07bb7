// Each row's nearest among its candidates. Reading the candidates' rows is most of the time, so a
// row first lists the distinct ones and prefetches them, and then measures them.
#pragma once

#include "common/refinement.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

inline void refine_neighbours(Refinement problem, int threads) {
  constexpr int64_t kSlots = 1024, kLine = 16, kPrefetched = 4 * kLine;
  const Matrix<const float> x = problem.x;
  const int64_t m = problem.candidates.cols, most = m * (problem.two_hops ? m + 1 : 1);
  const auto refine = [=](int64_t begin, int64_t end) {
    const Buffer<int32_t> listed(most + 1);
    // The last pair of a row and a candidate in each slot. A collision only lets a repeat through.
    const Buffer<int64_t> seen(kSlots, -1);
    for (int64_t i = begin; i < end; ++i) {
      int64_t count = 0;
      problem.for_each_candidate(i, [&](int32_t j) {
        int64_t& last = seen[j % kSlots];
        listed[count] = j;
        count += last != (i << 32 | j);
        last = i << 32 | j;
      });
      for (int64_t at = 0; at < count; ++at) {
        for (int64_t col = 0; col < x.cols && col < kPrefetched; col += kLine)
          __builtin_prefetch(x.row(listed[at]) + col);
      }
      problem.clear(i);
      for (int64_t at = 0; at < count; ++at) {
        const float *own = x.row(i), *other = x.row(listed[at]);
        Vec<float> sums{};
        for_each_vector<float>(x.cols, [&](int64_t col, auto read) {
          const Vec<float> gaps = read(own + col) - read(other + col);
          sums += read(problem.weights + col) * gaps * gaps;
        });
        problem.offer(i, listed[at], lane_sum<float>(sums));
      }
    }
  };
  parallel_chunks(x.rows, 1024, threads_for(x.rows * most * x.cols, threads), Schedule::kDynamic,
                  refine);
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
