// Means from the leaves to the rows, and from the rows to the leaves.
//
// `leaves` is (trees, n), as from tree_leaves. The trees form `groups` equal runs, and each group
// has its own values on the rows, (groups, n, c).
#pragma once

#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/strips.h"

namespace dagefast::cpu::DAGEFAST_ISA {

template <int N>
void add_leaves(Matrix<const int32_t> leaves, Matrix<const float> values, Strip strip,
                int64_t begin, int64_t end, float* out) {
  using Row = StripRow<float, N>;
  constexpr int kRows = N > 2 ? 2 : 4;  // side by side, to hide the latency of the additions
  for (int64_t i = begin; i < end; i += kRows) {
    const int64_t last = end - 1 - i;
    Row sums[kRows];
    for (int64_t tree = 0; tree < leaves.rows; ++tree) {
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        const int32_t leaf = leaves.row(tree)[i + std::min<int64_t>(r, last)];
        sums[r] += Row::read(values.row(leaf) + strip.first, strip.count);
      }
    }
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      float* to = out + (i + r) * values.cols + strip.first;
      if (r <= last) (sums[r] * (1 / float(leaves.rows))).write(to, strip.count);
    }
  }
}

// out[group, i] = the mean of values[leaves[tree, i]] over the group's trees.
inline void mean_over_leaves(Matrix<const int32_t> leaves, int64_t groups,
                             Matrix<const float> values, float* out, int threads) {
  constexpr int64_t kRowsOfTask = 2048;
  const int64_t n = leaves.cols, size = leaves.rows / groups, chunks = ceil_div(n, kRowsOfTask);
  threads = threads_for(leaves.rows * n * values.cols / 4, threads);
  parallel_for(groups * chunks, threads, Schedule::kDynamic, [&](int64_t task) {
    const int64_t group = task / chunks, begin = task % chunks * kRowsOfTask;
    for_each_strip<float>(values.cols, [&](Strip strip, auto vectors) {
      add_leaves<decltype(vectors)::value>({leaves.row(group * size), size, n}, values, strip,
                                           begin, std::min(begin + kRowsOfTask, n),
                                           out + group * n * values.cols);
    });
  });
}

// out[leaf] = the mean of values[group, i] over the rows i in that leaf, or 0 if it has none.
inline void mean_within_leaves(Matrix<const int32_t> leaves, int64_t groups, const float* values,
                               Matrix<float> out, int threads) {
  const int64_t n = leaves.cols, size = leaves.rows / groups;
  const Buffer<int32_t> counts(out.rows, 0);
  for (int64_t at = 0; at < leaves.rows * n; ++at) ++counts[leaves.data[at]];
  const Strips<float> strips(out.cols);
  parallel_for(strips.count, threads, Schedule::kDynamic, [&](int64_t s) {
    strips.visit(s, [&](Strip strip, auto vectors) {
      using Row = StripRow<float, decltype(vectors)::value>;
      const Buffer<Row> sums(out.rows, Row());
      for (int64_t group = 0; group < groups; ++group) {
        const int32_t* own = leaves.row(group * size);
        for (int64_t i = 0; i < n; ++i) {
          const Row row = Row::read(values + (group * n + i) * out.cols + strip.first, strip.count);
          for (int64_t tree = 0; tree < size; ++tree) sums[own[tree * n + i]] += row;
        }
      }
      for (int64_t leaf = 0; leaf < out.rows; ++leaf) {
        const float share = 1 / float(std::max(counts[leaf], 1));
        (sums[leaf] * share).write(out.row(leaf) + strip.first, strip.count);
      }
    });
  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
