// Exact nearest neighbours, faster than a float32 matrix product and without its memory.
//
//  1. A scan computes a lower bound for every pair, and each query keeps a shortlist of the rows
//     with the lowest bounds: a few more than k.
//  2. The shortlist is measured directly, in double precision. If the bounds of the rows that it
//     lacks are beyond the k-th distance, none of them can matter and the query is settled.
//  3. The few other queries (many ties, or distances tiny beside the rows' lengths) are scanned
//     again, measuring every row whose bound is within their k-th distance.
//
// The answer is the k least by (distance rounded to T, index), so the order of work is free.
#pragma once

#include <type_traits>

#include "cpu/best_rows.h"
#include "cpu/dense_scan.h"
#include "cpu/few_rows.h"
#include "cpu/kernels.h"
#include "cpu/row_distance.h"
#include "cpu/scattered_row.h"
#include "cpu/shortlists.h"
#include "cpu/sparse_scan.h"

namespace dagefast::cpu::DAGEFAST_ISA {

template <class T, class Rows, class Scan>
class NeighbourSearch {
  using Nearest = BestRows<T, ByKeyThenRow>;

 public:
  NeighbourSearch(const Rows& rows, const Rows* queries, const T* weights, Neighbours<T> out,
                  int threads)
      : rows_(rows),
        queries_(queries ? *queries : rows),
        self_(queries == nullptr),
        weights_(weights),
        out_(out),
        threads_(threads_for(rows.rows * (queries_.rows + terms_per_pair(rows)) * 8, threads)),
        scan_(rows_, queries, weights, shortlist_length(), threads_) {}

  void run() const {
    const int64_t count = queries_.rows;
    const Buffer<bool> settled = settle_shortlists();
    const Buffer<int32_t> ids(count);
    int64_t open = 0;
    for (int32_t query = 0; query < count; ++query) {
      if (!settled[query]) ids[open++] = query;
    }
    if (open == 0) return;
    Rescan rescan(*this, {ids.data(), open});
    scan_.scan({ids.data(), open}, rescan);
    for (int64_t slot = 0; slot < open; ++slot) {
      rescan.of(slot).put_worst_last(out_.k);
      write(ids[slot], rescan.of(slot).heap);
    }
  }

 private:
  // The collector of step 3. It starts from the k-th distances that step 2 wrote.
  class Rescan {
   public:
    Rescan(const NeighbourSearch& search, Subset subset)
        : search_(search),
          subset_(subset),
          k_(search.out_.k),
          heaps_(subset.count * k_, Candidate<T>::none()),
          limits_(padded_limits(subset.count)) {
      for (int64_t slot = 0; slot < subset.count; ++slot) {
        limits_[slot] = search.limit(search.out_.distances[(subset[slot] + 1) * k_ - 1]);
      }
    }

    const float* limits() const { return limits_.data(); }
    Nearest of(int64_t slot) const { return {&heaps_[slot * k_], k_}; }

    void offer(int32_t slot, int32_t row, float bound) {
      const int64_t query = subset_[slot];
      const Nearest nearest = of(slot);
      if (!(bound < limits_[slot]) || (search_.self_ && row == query)) return;
      if (nearest.worst().key == 0 && row > nearest.worst().row) return;  // yet another copy
      nearest.offer(search_.measure(query, row));
      limits_[slot] = std::min(limits_[slot], search_.limit(nearest.worst().key));
    }

   private:
    const NeighbourSearch& search_;
    const Subset subset_;
    const int64_t k_;
    const Buffer<Candidate<T>> heaps_;
    const Buffer<float> limits_;
  };

  static constexpr int64_t kMostToInsert = 128;  // beyond it, loose bounds would cost k^2 steps

  int64_t shortlist_length() const { return out_.k + 2 + out_.k / 8; }

  // Steps 1 and 2. Writes every query's best k of its shortlist, and says which are final.
  Buffer<bool> settle_shortlists() const {
    const int64_t count = queries_.rows, k = out_.k;
    Shortlists shortlists(count, shortlist_length(), rows_.rows);
    if (self_) {
      scan_.scan_self(shortlists);
    } else {
      scan_.scan({nullptr, count}, shortlists);
    }
    Buffer<bool> settled(count);
    parallel_chunks(count, 64, threads_, Schedule::kDynamic, [&](int64_t begin, int64_t end) {
      const Buffer<Candidate<T>> nearest(k + 1);
      const auto measured = measurer(end - begin);
      for (int64_t slot = begin; slot < end; ++slot) {
        const int64_t query = scan_.order()[slot];
        const Candidate<float>* list = shortlists.sorted(slot);
        const int64_t listed = shortlists.count(slot);  // below k only if a row holds NaN
        for (int64_t at = 0; at < std::min(k, listed); ++at) prefetch_row(rows_, list[at].row);
        // The bounds are nearly in the distances' order, so an insertion seldom goes far.
        const auto insert = [&](Candidate<T> next, int64_t to) {
          for (; to > 0 && ByKeyThenRow{}(next, nearest[to - 1]); --to)
            nearest[to] = nearest[to - 1];
          nearest[to] = next;
        };
        for (int64_t at = 0; at < k; ++at) {
          nearest[at] = at < listed ? measured(query, list[at].row) : Candidate<T>::none();
        }
        if (k > kMostToInsert) std::sort(nearest.data(), nearest.data() + k, ByKeyThenRow{});
        for (int64_t at = 1; at < k; ++at) insert(nearest[at], at);
        for (int64_t at = k; at < listed && list[at].key < limit(nearest[k - 1].key); ++at) {
          insert(measured(query, list[at].row), k);
        }
        settled[query] = shortlists.limits()[slot] >= limit(nearest[k - 1].key);
        write(query, nearest.data());
      }
    });
    return settled;
  }

  float limit(T distance) const { return scan_.units().limit(distance); }

  // Returns a function like measure() for the shortlists of so many queries.
  auto measurer([[maybe_unused]] int64_t queries) const {
    if constexpr (std::is_same_v<Scan, SparseScan<float>>) {
      // Its sums in double differ from a merge's by far less than float's rounding.
      const bool pays = rows_.cols <= 8 * queries * out_.k * terms_per_pair(rows_);
      std::unique_ptr<ScatteredRow<T>> head(pays ? new ScatteredRow<T>(queries_, weights_)
                                                 : nullptr);
      return [this, own = std::move(head)](int64_t query, int32_t row) {
        if (!own) return measure(query, row);
        own->select(query);
        return candidate(T(own->distance(rows_, row)), row);
      };
    } else {
      return [this](int64_t query, int32_t row) { return measure(query, row); };
    }
  }

  Candidate<T> measure(int64_t query, int32_t row) const {
    return candidate(T(row_distance<double>(queries_, query, rows_, row, weights_)), row);
  }

  static Candidate<T> candidate(T distance, int32_t row) {
    return {distance == distance ? distance : Candidate<T>::none().key,
            row};  // NaN cannot be sorted
  }

  void write(int64_t query, const Candidate<T>* nearest) const {
    for (int64_t at = 0; at < out_.k; ++at) {
      out_.indices[query * out_.k + at] = nearest[at].row;
      out_.distances[query * out_.k + at] = nearest[at].key;
    }
  }

  const Rows rows_, queries_;
  const bool self_;
  const T* const weights_;
  const Neighbours<T> out_;
  const int threads_;
  const Scan scan_;
};

// Whether sparse rows share so many columns that multiplying all their zeros too costs less.
template <class T>
bool is_faster_dense(const Csr<T>& rows, const Csr<T>* queries) {
  constexpr double kDenseProductsPerPosting = 3 * kLanes<float>;  // in the same time
  const Csr<T>& asked = queries ? *queries : rows;
  const Buffer<int32_t> counts(rows.cols, 0);
  for (int64_t e = 0; e < rows.entries; ++e) ++counts[rows.columns[e]];
  double postings = 0;
  for (int64_t e = 0; e < asked.entries; ++e) postings += counts[asked.columns[e]];
  constexpr double kRoundingOfRow = 200;  // products, for each feature
  const double pairs = double(asked.rows) / (queries ? 1 : 2) + kRoundingOfRow;
  return double(rows.rows) * pairs * double(rows.cols) < kDenseProductsPerPosting * postings;
}

// The same answer for a query or two, which would not repay the scan's rounding of every row.
template <class T>
void measure_all(Matrix<const T> rows, Matrix<const T> queries, const T* weights,
                 Neighbours<T> out) {
  for (int64_t query = 0; query < queries.rows; ++query) {
    const Buffer<Candidate<T>> heap(out.k, Candidate<T>::none());
    const BestRows<T, ByKeyThenRow> nearest{heap.data(), out.k};
    for (int32_t row = 0; row < rows.rows; ++row) {
      nearest.offer({T(row_distance<double>(queries, query, rows, row, weights)), row});
    }
    nearest.put_worst_last(out.k);
    for (int64_t at = 0; at < out.k; ++at) {
      out.indices[query * out.k + at] = heap[at].row;
      out.distances[query * out.k + at] = heap[at].key;
    }
  }
}

template <class T, class Rows>
void knn(Rows rows, const Rows* queries, const T* weights, Neighbours<T> out, int threads) {
  if constexpr (std::is_same_v<Rows, Csr<T>>) {
    if (!is_faster_dense(rows, queries)) {
      return NeighbourSearch<T, Rows, SparseScan<T>>(rows, queries, weights, out, threads).run();
    }
  } else if (queries && queries->rows <= 2) {
    return measure_all(rows, *queries, weights, out);
  } else if constexpr (std::is_same_v<T, float>) {
    const bool are_few = rows.rows <= FewRowsSearch::kMostRows;
    if (are_few && FewRowsSearch(rows, queries, weights, out).run(threads)) return;
  }
  NeighbourSearch<T, Rows, DenseScan<T, Rows>>(rows, queries, weights, out, threads).run();
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
