// The ranking loss of dagefast/pglearn/objective.py, and its gradient for the spread scores.
//
// A pair's loss is log(1 + exp(t p_negative) exp(-t p_own)). So a row needs one exponential for all
// its pairs, and many pairs share one logarithm, that of their product.
#pragma once

#include <algorithm>
#include <cmath>

#include "common/held_out_loss.h"
#include "cpu/buffer.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// The sum of the logarithms of values from 1 to 1 + exp(largest_exponent).
class SumOfLogs {
 public:
  explicit SumOfLogs(double largest_exponent) : capacity_(int(700 / (largest_exponent + 1))) {}

  DAGEFAST_INLINE void add(Vec<double> values) {
    product_ *= values;
    if (++count_ == capacity_) total();
  }

  DAGEFAST_INLINE double total() {
    for (int l = 0; l < kLanes<double>; ++l) total_ += std::log(product_[l]);
    product_ = splat(1.0);
    count_ = 0;
    return total_;
  }

 private:
  const int capacity_;  // factors whose product cannot overflow
  int count_ = 0;
  Vec<double> product_ = splat(1.0);
  double total_ = 0;
};

template <class T>
class RankingLoss {
 public:
  // spread: (n, folds × classes).
  RankingLoss(const HeldOutLoss<T>& problem, const T* spread)
      : problem_(problem),
        rows_(problem.column_weights.rows),
        columns_(problem.column_weights.cols),
        classes_(problem.class_count) {
    normalize_scores(spread);
    rank_pairs();
  }

  double loss() const { return loss_ / pairs_; }
  // The rows whose largest probability is their class's.
  int64_t right() const { return right_; }

  // Adds the gradient to `for_spread`, which has the shape of `spread`.
  void add_gradient(T* for_spread) const {
    const Buffer<T> for_scores(classes_);
    for (int64_t v = 0; v < rows_; ++v) {
      const double *proba = &proba_[v * classes_], *for_proba = &for_proba_[v * classes_];
      const double slope = problem_.temperature / pairs_ / totals_[v];
      double mean = 0;
      for (int64_t c = 0; c < classes_; ++c) mean += for_proba[c] * proba[c];
      for (int64_t c = 0; c < classes_; ++c) {
        for_scores[c] = scores_[v * classes_ + c] < 0 ? 0 : T(slope * (for_proba[c] - mean));
      }
      T* to = for_spread + problem_.nodes[v] * columns_;
      const T* weights = problem_.column_weights.row(v);
      for (int64_t first = 0; first < columns_; first += classes_) {
        for (int64_t c = 0; c < classes_; ++c) to[first + c] += for_scores[c] * weights[first + c];
      }
    }
  }

 private:
  void normalize_scores(const T* spread) {
    double sum = 0;
    for (int64_t v = 0; v < rows_; ++v) {
      const T *from = spread + problem_.nodes[v] * columns_,
              *weights = problem_.column_weights.row(v);
      T* scores = &scores_[v * classes_];
      for (int64_t first = 0; first < columns_; first += classes_) {
        for (int64_t c = 0; c < classes_; ++c) scores[c] += from[first + c] * weights[first + c];
      }
      double total = 0;
      for (int64_t c = 0; c < classes_; ++c) total += std::max(scores[c], T(0));
      sum += totals_[v] = total;
    }
    const double floor = kRelativeScoreFloor * sum / double(rows_ * classes_) + kScoreFloor;
    for (int64_t v = 0; v < rows_; ++v) {
      const double inverse = 1 / (totals_[v] += double(classes_) * floor);
      double* proba = &proba_[v * classes_];
      int64_t best = 0;
      for (int64_t c = 0; c < classes_; ++c) {
        proba[c] = (std::max(scores_[v * classes_ + c], T(0)) + floor) * inverse;
        if (proba[c] > proba[best]) best = c;
      }
      right_ += best == problem_.classes[v];
    }
  }

  void rank_pairs() {
    const Buffer<int64_t> first_row(classes_, -1), next_row(rows_);  // a list for each class
    for (int64_t v = rows_ - 1; v >= 0; --v) {
      next_row[v] = first_row[problem_.classes[v]];
      first_row[problem_.classes[v]] = v;
    }
    constexpr int kStep = kLanes<double>;
    const int64_t room = problem_.negative_count + kStep;
    const Buffer<int64_t> cells(room);  // of the negatives from other classes, in this class
    const Buffer<double> odds(room), sigmoids(room);
    const double temperature = problem_.temperature;
    SumOfLogs logs(temperature);
    for (int64_t c = 0; c < classes_; ++c) {
      if (first_row[c] < 0) continue;
      int64_t count = 0;
      for (int64_t at = 0; at < problem_.negative_count; ++at) {
        cells[count] = problem_.negatives[at] * classes_ + c;
        count += problem_.classes[problem_.negatives[at]] != c;
      }
      for (int64_t at = 0; at < count + kStep; ++at) {
        odds[at] = at < count ? std::exp(temperature * proba_[cells[at]]) : 0;
        sigmoids[at] = 0;
      }
      for (int64_t v = first_row[c]; v >= 0; v = next_row[v]) {
        const double own = std::exp(-temperature * proba_[v * classes_ + c]);
        Vec<double> total{};
        for (int64_t at = 0; at < count; at += kStep) {
          const Vec<double> exponential = own * load(&odds[at]);
          logs.add(1 + exponential);
          if (!problem_.with_gradient) continue;
          const Vec<double> sigmoid = exponential / (1 + exponential);
          store(&sigmoids[at], load(&sigmoids[at]) + sigmoid);
          total += sigmoid;
        }
        for_proba_[v * classes_ + c] = -lane_sum<double>(total);
        pairs_ += double(count);
      }
      for (int64_t at = 0; at < count; ++at) for_proba_[cells[at]] += sigmoids[at];
    }
    loss_ = logs.total();
    pairs_ = std::max(pairs_, 1.0);
  }

  const HeldOutLoss<T>& problem_;
  const int64_t rows_, columns_, classes_;
  const Buffer<T> scores_{rows_ * classes_, 0};
  const Buffer<double> proba_{rows_ * classes_};
  const Buffer<double> for_proba_{rows_ * classes_, 0};  // without the factor temperature / pairs
  const Buffer<double> totals_{rows_};                   // that normalise the scores
  double loss_ = 0, pairs_ = 0;
  int64_t right_ = 0;
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
