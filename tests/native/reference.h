// Assertions, seeded inputs and plain double-precision references for the stand-alone kernel tests.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "cpu/kernels.h"

namespace dagefast::testing {

struct Failure {
  const char* file;
  int line;
};

#define EXPECT(condition)           \
  if (!(condition)) throw Failure { \
      __FILE__, __LINE__            \
    }

template <class T>
bool close(double got, double want, double scale = 1) {
  return std::abs(got - want) <= (sizeof(T) == 4 ? 1e-4 : 1e-11) * (scale + std::abs(want));
}

// Runs kernel(out, threads) on one thread and on three, which must agree bit for bit.
template <class T, class Kernel>
std::vector<T> at_any_thread_count(int64_t size, Kernel kernel) {
  std::vector<T> serial(size), threaded(size);
  kernel(serial.data(), 1);
  kernel(threaded.data(), 3);
  EXPECT(serial == threaded);
  return serial;
}

using Random = std::mt19937_64;

inline int64_t pick(Random& random, std::initializer_list<int64_t> choices) {
  return choices.begin()[random() % choices.size()];
}

inline double uniform(Random& random) { return double(random() >> 11) * 0x1p-53; }

// Every array is a heap block of its exact size, so that AddressSanitizer sees any overrun.
template <class T>
struct Table {
  int64_t rows, cols;
  std::vector<T> values;

  template <class Draw>
  Table(int64_t n, int64_t d, Draw draw) : rows(n), cols(d), values(n * d) {
    for (T& value : values) value = static_cast<T>(draw());
  }
  T& at(int64_t i, int64_t m) { return values[i * cols + m]; }
  double at(int64_t i, int64_t m) const { return values[i * cols + m]; }
  Matrix<const T> view() const { return {values.data(), rows, cols}; }
};

template <class T>
struct SparseTable {
  int64_t cols;
  std::vector<int64_t> indptr{0};
  std::vector<int32_t> columns;
  std::vector<T> values;

  explicit SparseTable(const Table<T>& x) : cols(x.cols) {
    for (int64_t i = 0; i < x.rows; ++i) {
      for (int32_t m = 0; m < x.cols; ++m) {
        if (x.at(i, m) == 0) continue;
        columns.push_back(m);
        values.push_back(static_cast<T>(x.at(i, m)));
      }
      indptr.push_back(int64_t(columns.size()));
    }
    indptr.shrink_to_fit();
    columns.shrink_to_fit();
    values.shrink_to_fit();
  }
  Csr<T> view() const {
    return {{indptr.data(), columns.data(), int64_t(indptr.size()) - 1, indptr.back()},
            values.data(),
            cols};
  }
};

template <class T>
double distance(const Table<T>& x, int64_t i, const Table<T>& y, int64_t j,
                const std::vector<T>& weights) {
  double total = 0;
  for (int64_t m = 0; m < x.cols; ++m) {
    const double gap = x.at(i, m) - y.at(j, m);
    total += weights[m] * gap * gap;
  }
  return total;
}

// The squared distance between two rows that are first scaled to unit length, unless zero.
template <class T>
double unit_distance(const Table<T>& x, int64_t i, const Table<T>& y, int64_t j) {
  double xx = 0, yy = 0, xy = 0;
  for (int64_t m = 0; m < x.cols; ++m) {
    xx += x.at(i, m) * x.at(i, m);
    yy += y.at(j, m) * y.at(j, m);
    xy += x.at(i, m) * y.at(j, m);
  }
  return (xx > 0) + (yy > 0) - (xx * yy > 0 ? 2 * xy / std::sqrt(xx * yy) : 0);
}

// All rows of x by (distance from the query, index), less the row `skipped`.
template <class T>
std::vector<std::pair<T, int64_t>> ranking(const Table<T>& x, const Table<T>& queries, int64_t q,
                                           const std::vector<T>& weights, int64_t skipped) {
  std::vector<std::pair<T, int64_t>> all;
  for (int64_t j = 0; j < x.rows; ++j) {
    if (j != skipped) all.emplace_back(static_cast<T>(distance(queries, q, x, j, weights)), j);
  }
  std::sort(all.begin(), all.end());
  return all;
}

// mu P F + source, for row-major F with c columns.
template <class T>
std::vector<double> spread(const Csr<T>& p, const std::vector<double>& f, const Table<T>& source,
                           double mu) {
  const int64_t c = source.cols;
  std::vector<double> next(source.values.begin(), source.values.end());
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t e = p.indptr[i]; e < p.indptr[i + 1]; ++e) {
      for (int64_t m = 0; m < c; ++m) next[i * c + m] += mu * p.values[e] * f[p.columns[e] * c + m];
    }
  }
  return next;
}

// sum_e grad[e] P_e, as a function of W's entries.
inline double weighted_normalised_sum(const Pattern& pattern, const std::vector<double>& w,
                                      const std::vector<double>& grad) {
  std::vector<double> degrees(pattern.rows);
  for (int64_t i = 0; i < pattern.rows; ++i) {
    for (int64_t e = pattern.indptr[i]; e < pattern.indptr[i + 1]; ++e) degrees[i] += w[e];
  }
  double total = 0;
  for (int64_t i = 0; i < pattern.rows; ++i) {
    for (int64_t e = pattern.indptr[i]; e < pattern.indptr[i + 1]; ++e) {
      total += grad[e] * w[e] / std::sqrt(degrees[i] * degrees[pattern.columns[e]]);
    }
  }
  return total;
}

}  // namespace dagefast::testing
