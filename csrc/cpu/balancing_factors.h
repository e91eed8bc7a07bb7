// Sinkhorn's iteration. One pass over the scores takes the rows' sums and then the columns'.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "common/balancing.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// Both layouts of the scores have column_sums(begin, end, factors, out), which writes the sum of
// scores[i] / (scores[i] . factors) over those rows.

// A vector holds many rows.
template <class T>
struct ClassMajorScores {
  const T* data;  // (classes, stride)
  int64_t classes, stride;

  void column_sums(int64_t begin, int64_t end, const T* factors, T* out) const {
    constexpr int kVectors = 4;
    const Buffer<Vec<T>> sums(classes, Vec<T>{});
    for (; begin + kVectors * kLanes<T> <= end; begin += kVectors * kLanes<T>) {
      add_rows<kVectors>(begin, factors, sums.data(), [](const T* from) { return load(from); });
    }
    for_each_vector<T>(end - begin, [&](int64_t at, auto read) {
      add_rows<1>(begin + at, factors, sums.data(), read);
    });
    for (int64_t c = 0; c < classes; ++c) out[c] = lane_sum<T>(sums[c]);
  }

  template <int N, class Read>
  DAGEFAST_INLINE void add_rows(int64_t first, const T* factors, Vec<T>* sums, Read read) const {
    const auto part = [&](int64_t c, int v) {
      return read(data + c * stride + first + v * kLanes<T>);
    };
    Vec<T> scales[N] = {};
    for (int64_t c = 0; c < classes; ++c) {
      for (int v = 0; v < N; ++v) scales[v] += factors[c] * part(c, v);
    }
    for (Vec<T>& sum : scales) sum = 1 / (sum < T(kMinRowSum) ? splat(T(kMinRowSum)) : sum);
    for (int64_t c = 0; c < classes; ++c) {
      Vec<T> sum = sums[c];
      for (int v = 0; v < N; ++v) sum += scales[v] * part(c, v);
      sums[c] = sum;
    }
  }
};

// A vector holds many classes. `factors` and `out` are padded to whole vectors.
template <class T>
struct RowMajorScores {
  Matrix<const T> x;

  void column_sums(int64_t begin, int64_t end, const T* factors, T* out) const {
    for (int64_t c = 0; c < x.cols; c += kLanes<T>) store(out + c, Vec<T>{});
    for (; begin + 4 <= end; begin += 4) add_rows<4>(begin, factors, out);
    for (; begin < end; ++begin) add_rows<1>(begin, factors, out);
  }

  template <int N>
  DAGEFAST_INLINE void add_rows(int64_t first, const T* factors, T* out) const {
    const T* rows = x.row(first);
    const int64_t cols = x.cols;
    Vec<T> sums[N] = {};
    for_each_vector<T>(cols, [&](int64_t c, auto read) {
      for (int r = 0; r < N; ++r) sums[r] += load(factors + c) * read(rows + r * cols + c);
    });
    T scales[N];
    for (int r = 0; r < N; ++r) scales[r] = 1 / std::max(lane_sum<T>(sums[r]), T(kMinRowSum));
    for_each_vector<T>(cols, [&](int64_t c, auto read) {
      Vec<T> sum = load(out + c);
      for (int r = 0; r < N; ++r) sum += scales[r] * read(rows + r * cols + c);
      store(out + c, sum);
    });
  }
};

template <class T, class Scores>
void balance(const Scores& scores, const Balancing<T>& problem, int threads) {
  constexpr int64_t kChunk = 1024;  // rows that are summed in T; their totals are summed in double
  constexpr T kRounding = 8 * std::numeric_limits<T>::epsilon();
  const int64_t n = problem.scores.rows, cols = problem.scores.cols;
  const int64_t stride = ceil_div(cols, 16) * 16, chunks = ceil_div(n, kChunk);
  const Buffer<T> factors(stride, 1), sums(chunks * stride);
  bool has_changed = true;
  for (int64_t step = 0; step < problem.iterations && has_changed; ++step) {
    parallel_chunks(n, kChunk, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
      const FlushSubnormals flush;
      scores.column_sums(begin, end, factors.data(), &sums[begin / kChunk * stride]);
    });
    has_changed = false;
    for (int64_t c = 0; c < cols; ++c) {
      double total = 0;
      for (int64_t chunk = 0; chunk < chunks; ++chunk) total += sums[chunk * stride + c];
      const double ratio = problem.priors[c] * double(n) / std::max(total, kMinColumnSum);
      const T next = T(std::pow(ratio, problem.strength));
      has_changed |= !(std::abs(next - factors[c]) <= kRounding * next);
      factors[c] = next;
    }
  }
  for (int64_t c = 0; c < cols; ++c) problem.factors[c] = factors[c];
}

template <class T>
void balance_one_fit(const Balancing<T>& problem, int threads) {
  // Beyond these, a transposed copy is worth its memory only if a row cannot fill a vector.
  constexpr int64_t kFewColumns = 64, kSmallCopy = 1 << 21;
  const Matrix<const T> x = problem.scores;
  threads = threads_for(x.rows * x.cols, threads);
  if (problem.by_class) {
    balance(ClassMajorScores<T>{x.data, x.cols, x.rows}, problem, threads);
  } else if (x.cols < kLanes<T> || (x.cols <= kFewColumns && x.rows * x.cols <= kSmallCopy)) {
    const Buffer<T> copy(x.rows * x.cols);
    parallel_chunks(x.rows, 256, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
      for (int64_t c = 0; c < x.cols; ++c) {
        for (int64_t i = begin; i < end; ++i) copy[c * x.rows + i] = x.row(i)[c];
      }
    });
    balance(ClassMajorScores<T>{copy.data(), x.cols, x.rows}, problem, threads);
  } else {
    balance(RowMajorScores<T>{x}, problem, threads);
  }
}

template <class T>
void balancing_factors(Balancing<T> batch, int64_t fits, int threads) {
  if (fits == 1) return balance_one_fit(batch, threads);
  threads = threads_for(fits * batch.scores.rows * batch.scores.cols * batch.iterations, threads);
  parallel_for(fits, threads, Schedule::kDynamic,
               [&](int64_t fit) { balance_one_fit(batch.of_fit(fit), 1); });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
