// out[i, j] = exp(-|x[i] - y[j]|). The distances are summed term by term: unlike a matrix product
// that has no cancellation, and a pair's result does not depend on the rows beside it.
#pragma once

#include <algorithm>

#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

inline void laplacian_kernel(Matrix<const float> x, Matrix<const float> y, float* out,
                             int threads) {
  // The sums in registers: so many rows of x, by so many vectors of rows of y.
  constexpr int kRows = kRegisters / 8, kVectors = 4, kStep = kLanes<float>,
                kTile = kVectors * kStep;
  threads = threads_for(x.rows * y.rows * (x.cols + 16) / 64, threads);
  parallel_chunks(y.rows, kTile, threads, Schedule::kStatic, [=](int64_t begin, int64_t end) {
    const Buffer<float> tile(y.cols * kTile);  // by column, padded with copies of the last row
    for (int r = 0; r < kTile; ++r) {
      const float* row = y.row(std::min(begin + r, end - 1));
      for (int64_t m = 0; m < y.cols; ++m) tile[m * kTile + r] = row[m];
    }
    for (int64_t first = 0; first < x.rows; first += kRows) {
      const float* rows[kRows];
      for (int r = 0; r < kRows; ++r) rows[r] = x.row(std::min(first + r, x.rows - 1));
      Vec<float> sums[kRows * kVectors] = {};
      for (int64_t m = 0; m < x.cols; ++m) {
#pragma GCC unroll 16
        for (int at = 0; at < kRows * kVectors; ++at) {
          const Vec<float> gaps =
              load(&tile[m * kTile + at % kVectors * kStep]) - rows[at / kVectors][m];
          sums[at] += gaps * gaps;
        }
      }
#pragma GCC unroll 16
      for (int at = 0; at < kRows * kVectors; ++at) {
        const int64_t i = first + at / kVectors, j = begin + at % kVectors * kStep;
        if (i >= x.rows || j >= end) continue;
        store_some(out + i * y.rows + j, end - j, exp_of_negative(-square_root(sums[at])));
      }
    }
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
