// A copy of a sparse matrix, renumbered for repeated products.
//
// A product reads a row of F for each entry and leaves a loop for each row. So neighbours get
// nearby numbers, which keeps those reads in the cache, and rows of one length stand together,
// which makes the loop's end predictable. Each row keeps the order of its sum.
#pragma once

#include <algorithm>

#include "cpu/buffer.h"
#include "cpu/parallel.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// Sums over rows are taken in chunks of this size, whatever the number of threads.
constexpr int64_t kChunkRows = 256;

// Rows whose scores fit in an L2 cache together.
constexpr int64_t kBall = 4096;
// How far a product prefetches. The copy's columns run on by as many.
constexpr int64_t kEntriesAhead = 40;

template <class T>
class OrderedGraph {
 public:
  // `products` is about how many will follow: a few do not pay for the search.
  OrderedGraph(const Csr<T>& p, int64_t products, int threads)
      : rows_(p.rows),
        original_(p.rows),
        indptr_(p.rows + 1),
        columns_(p.entries + kEntriesAhead),
        values_(p.entries) {
    threads = threads_for(4 * p.entries, threads);
    if (p.rows > kBall && products >= 8) {
      list_by_balls(p);
    } else {
      for (int32_t i = 0; i < p.rows; ++i) original_[i] = i;
    }
    const Buffer<int32_t> place(p.rows);
    parallel_chunks(p.rows, kChunkRows, threads, Schedule::kStatic,
                    [&](int64_t begin, int64_t end) {
                      sort_by_length(p, begin, end);
                      for (int64_t i = begin; i < end; ++i) place[original_[i]] = int32_t(i);
                    });
    for (int64_t e = 0; e < kEntriesAhead; ++e) columns_[p.entries + e] = 0;
    indptr_[0] = 0;
    for (int64_t i = 0; i < p.rows; ++i) indptr_[i + 1] = indptr_[i] + length(p, original_[i]);
    parallel_chunks(
        p.rows, kChunkRows, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            if (i + kAhead < end) {
              __builtin_prefetch(p.columns + p.indptr[original_[i + kAhead]]);
              __builtin_prefetch(p.values + p.indptr[original_[i + kAhead]]);
            }
            for (int64_t to = indptr_[i], from = p.indptr[original_[i]]; to < indptr_[i + 1];) {
              columns_[to] = place[p.columns[from]];
              values_[to++] = p.values[from++];
            }
          }
        });
  }

  // Its columns do not ascend within a row.
  Csr<T> matrix() const {
    return {{indptr_.data(), columns_.data(), rows_, indptr_[rows_]}, values_.data(), rows_};
  }
  // The caller's number for row i of matrix().
  int64_t original(int64_t i) const { return original_[i]; }

 private:
  static constexpr int64_t kAhead = 6;  // rows

  static int64_t length(const Pattern& p, int64_t i) { return p.indptr[i + 1] - p.indptr[i]; }

  // Breadth-first searches that each stop at kBall rows. One search to the end would not do: in
  // a graph of many dimensions its levels outgrow the cache.
  void list_by_balls(const Pattern& p) {
    const Buffer<bool> listed(p.rows, false);
    const Buffer<int32_t> queue(p.rows + 1);
    int64_t count = 0;
    for (int32_t seed = 0; seed < p.rows; ++seed) {
      if (listed[seed]) continue;
      const int64_t full = count + kBall;
      int64_t next = count;
      listed[queue[count++] = seed] = true;
      for (; next < count && count < full; ++next) {
        if (next + kAhead < count) __builtin_prefetch(p.columns + p.indptr[queue[next + kAhead]]);
        for (int64_t e = p.indptr[queue[next]], end = p.indptr[queue[next] + 1]; e < end; ++e) {
          const int32_t j = queue[count] = p.columns[e];
          count += !listed[j];
          listed[j] = true;
        }
      }
    }
    for (int64_t i = 0; i < p.rows; ++i) original_[i] = queue[i];
  }

  // A counting sort. Long rows share a bucket: their loop's end is a small part of their cost.
  void sort_by_length(const Pattern& p, int64_t begin, int64_t end) {
    constexpr int64_t kLong = 64;
    int32_t rows[kChunkRows], starts[kLong + 2] = {};
    const auto bucket = [&](int32_t i) { return std::min(length(p, i), kLong); };
    for (int64_t i = begin; i < end; ++i) ++starts[bucket(rows[i - begin] = original_[i]) + 1];
    for (int64_t b = 0; b < kLong; ++b) starts[b + 1] += starts[b];
    for (int64_t i = 0; i < end - begin; ++i)
      original_[begin + starts[bucket(rows[i])]++] = rows[i];
  }

  const int64_t rows_;
  const Buffer<int32_t> original_;
  const Buffer<int64_t> indptr_;
  const Buffer<int32_t> columns_;
  const Buffer<T> values_;
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
