// Exact nearest neighbours among a few rows, which would not repay the scan's rounding of every
// query.
//
// All pairs are measured term by term in float32. That has a small relative error, so only the rows
// within that error of the k-th need the measure in double precision that defines the answer.
#pragma once

#include <algorithm>
#include <limits>

#include "cpu/kernels.h"
#include "cpu/row_distance.h"
#include "cpu/shortlists.h"

namespace dagefast::cpu::DAGEFAST_ISA {

class FewRowsSearch {
 public:
  static constexpr int kMostRows = 128;

  FewRowsSearch(Matrix<const float> rows, const Matrix<const float>* queries, const float* weights,
                Neighbours<float> out)
      : rows_(rows),
        queries_(queries ? *queries : rows),
        self_(!queries),
        weights_(weights),
        out_(out) {}

  // Returns false if a distance is out of float32's range, which the general search deals with.
  bool run(int threads) const {
    threads = threads_for(queries_.rows * (rows_.rows / 8 + out_.k) * (rows_.cols + 16), threads);
    const Buffer<Estimates> shared(self_ ? ceil_div(rows_.rows, kQueries) * kQueries : 0);
    if (self_) estimate_each_pair_once(shared.data(), threads);
    const Buffer<bool> is_finite(ceil_div(queries_.rows, kQueriesOfTask), true);
    parallel_chunks(queries_.rows, kQueriesOfTask, threads, Schedule::kStatic,
                    [&](int64_t begin, int64_t end) {
                      Estimates own[kQueriesOfTask];
                      for (int64_t first = begin; first < end && !self_; first += kQueries)
                        estimate(first, 0, own + (first - begin));
                      for (int64_t query = begin; query < end; ++query) {
                        is_finite[begin / kQueriesOfTask] &=
                            select(query, self_ ? shared[query] : own[query - begin]);
                      }
                    });
    bool all = true;
    for (int64_t task = 0; task * kQueriesOfTask < queries_.rows; ++task) all &= is_finite[task];
    return all;
  }

 private:
  using Estimates = float[kMostRows];                         // of one query
  static constexpr int kQueries = kRegisters / 8, kRows = 4;  // of the sums in registers
  static constexpr int kQueriesOfTask = 16;

  void estimate_each_pair_once(Estimates* out, int threads) const {
    parallel_chunks(rows_.rows, kQueries, threads, Schedule::kDynamic, [&](int64_t first, int64_t) {
      estimate(first, first / kRows * kRows, out + first);
    });
    for (int64_t i = 0; i < rows_.rows; ++i) {
      for (int64_t j = 0; j < i; ++j) out[i][j] = out[j][i];
    }
  }

  // For kQueries queries, and the rows from `first` on.
  void estimate(int64_t first_query, int64_t first, Estimates* out) const {
    const float *queries[kQueries], *rows[kRows];
    for (int q = 0; q < kQueries; ++q)
      queries[q] = queries_.row(std::min(first_query + q, queries_.rows - 1));
    for (; first < rows_.rows; first += kRows) {
      for (int r = 0; r < kRows; ++r) rows[r] = rows_.row(std::min(first + r, rows_.rows - 1));
      Vec<float> sums[kQueries * kRows] = {};
      for_each_vector<float>(rows_.cols, [&](int64_t m, auto read) __attribute__((always_inline)) {
        const Vec<float> weight = read(weights_ + m);
#pragma GCC unroll 16
        for (int at = 0; at < kQueries * kRows; ++at) {
          const Vec<float> gap = read(queries[at / kRows] + m) - read(rows[at % kRows] + m);
          sums[at] += weight * gap * gap;
        }
      });
#pragma GCC unroll 16
      for (int at = 0; at < kQueries * kRows; ++at)
        out[at / kRows][first + at % kRows] = lane_sum<float>(sums[at]);
    }
  }

  bool select(int64_t query, float* estimates) const {
    using Limits = std::numeric_limits<float>;
    const int64_t n = rows_.rows, k = out_.k;
    Vec<float> total{};
    for_each_vector<float>(n, [&](int64_t at, auto read) { total += read(estimates + at); });
    if (!(lane_sum<float>(total) < Limits::max() / 16)) return false;
    if (self_) estimates[query] = Limits::infinity();

    const float terms = float(rows_.cols + 8);
    const float kth = k == 1 ? least(estimates, n) : kth_least(estimates, n, k);
    const float limit = kth * (1 + 2 * terms * Limits::epsilon()) + terms * Limits::min();
    Candidate<float> list[kMostRows + 1];
    int count = 0;
    for_each_vector<float>(n, [&](int64_t at, auto read) {
      uint64_t bits = lanes_below(read(estimates + at), splat(limit));
      if (n - at < kLanes<float>) bits &= (uint64_t{1} << (n - at)) - 1;
      for_each_bit(bits, [&](int lane) { list[count++].row = int32_t(at + lane); });
    });
    for (int at = 0; at < count; ++at) {
      list[at].key = float(row_distance<double>(queries_, query, rows_, list[at].row, weights_));
    }
    if (count > 1) sort_by_counting(list, count);  // it is stable, so ties go to the lower row
    for (int64_t at = 0; at < k; ++at) {
      out_.indices[query * k + at] = list[at].row;
      out_.distances[query * k + at] = list[at].key;
    }
    return true;
  }

  static float least(const float* values, int64_t count) {
    Vec<float> found = splat(values[0]);
    int64_t at = 0;
    for (; at + kLanes<float> <= count; at += kLanes<float>)
      found = load(values + at) < found ? load(values + at) : found;
    float rest = -lane_max<float>(-found);
    for (; at < count; ++at) rest = values[at] < rest ? values[at] : rest;
    return rest;
  }

  const Matrix<const float> rows_, queries_;
  const bool self_;
  const float* const weights_;
  const Neighbours<float> out_;
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
