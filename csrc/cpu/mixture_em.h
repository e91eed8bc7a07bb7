// All rounds of EM for a Gaussian mixture, one fit to a task and in one array of responsibilities.
// dagefast/ops/kernels/mixture_em.py defines the result, and explains the steps.
#pragma once

#include <algorithm>
#include <limits>

#include "common/learners.h"
#include "cpu/balancing_factors.h"
#include "cpu/elimination.h"
#include "cpu/small_product.h"
#include "cpu/strips.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// The rows in both layouts, padded with zeros for SmallProduct.
struct MixtureRows {
  static int64_t padded(int64_t count) {
    return ceil_div(count, kProductCols<float>) * kProductCols<float>;
  }

  explicit MixtureRows(Matrix<const float> z)
      : width(padded(z.cols)),
        length(padded(z.rows)),
        by_row(z.rows * width, 0),
        by_column(z.cols * length, 0),
        is_row(length, 0) {
    for (int64_t i = 0; i < z.rows; ++i) {
      for (int64_t m = 0; m < z.cols; ++m)
        by_row[i * width + m] = by_column[m * length + i] = z.row(i)[m];
      is_row[i] = 1;
    }
  }

  const int64_t width, length;
  const Buffer<float> by_row;     // (n, width)
  const Buffer<float> by_column;  // (d, length)
  const Buffer<float> is_row;     // (length) 0 in the padding
};

class MixtureFit {
  using Floats = Vec<float>;
  static constexpr int kStep = kLanes<float>;

 public:
  MixtureFit(const MixtureEm& em, const MixtureRows& rows, int64_t fit)
      : em_(em),
        rows_(rows),
        n_(em.z.rows),
        d_(em.z.cols),
        c_(em.classes),
        given_(em.given + fit * c_ * em.labeled),
        coef_(em.coef + fit * c_ * d_),
        intercept_(em.intercept + fit * c_),
        proba_(c_ * rows.length),
        sums_(c_ * rows.width),
        sizes_(c_),
        system_(d_ * (rows.width + MixtureRows::padded(c_))),
        matrix_{system_.data(), d_, rows.width + MixtureRows::padded(c_)} {}

  // `start` and `out` are (c, n).
  void run(const float* start, float* out) {
    const FlushSubnormals flush;
    for (int64_t k = 0; k < c_ && start; ++k) {
      for (int64_t i = 0; i < rows_.length; ++i)
        of_class(k)[i] = i < n_ ? start[k * n_ + i] + kFloor : 0;
    }
    for (int64_t round = 0; round < em_.rounds; ++round) {
      const bool has_proba = start || round > 0;
      std::memset(sums_.data(), 0, c_ * rows_.width * sizeof(float));
      std::memset(sizes_.data(), 0, c_ * sizeof(float));
      std::memset(matrix_.data, 0, d_ * matrix_.cols * sizeof(float));
      if (has_proba) add_rows();
      add_labels(has_proba);
      solve();
      score();
      temper(std::max(mean_margin() / float(em_.margin), has_proba ? 1 : 1e-6f));
    }
    for (int64_t k = 0; k < c_; ++k) std::memcpy(out + k * n_, of_class(k), n_ * sizeof(float));
  }

 private:
  static constexpr float kFloor = 1e-20f;  // of a responsibility, so that no row's are all zero
  static constexpr float kMinSize = 1e-6f;

  float* of_class(int64_t k) const { return &proba_[k * rows_.length]; }
  float* sum_of(int64_t k) const { return &sums_[k * rows_.width]; }

  // Balances the responsibilities, and sums them. The matrix gets minus the scatter of the means.
  void add_rows() {
    const Buffer<float> factors(c_);
    balance<float>(
        ClassMajorScores<float>{proba_.data(), c_, rows_.length},
        {{nullptr, n_, c_}, true, em_.priors, em_.balance, em_.balancing_steps, factors.data()}, 1);
    const Buffer<Floats> sizes(c_, Floats{});
    for (int64_t i = 0; i < rows_.length; i += kStep) {
      Floats total{};
      for (int64_t k = 0; k < c_; ++k) total += factors[k] * load(of_class(k) + i);
      const Floats scale = 1 / (total < 1e-37f ? splat(1e-37f) : total);
      for (int64_t k = 0; k < c_; ++k) {
        const Floats balanced = factors[k] * load(of_class(k) + i) * scale;
        store(of_class(k) + i, balanced);
        sizes[k] += balanced;
      }
    }
    for (int64_t first = 0; first < n_; first += kChunkRows) {
      SmallProduct<float>{proba_.data() + first,
                          rows_.length,
                          1,
                          &rows_.by_row[first * rows_.width],
                          rows_.width,
                          sums_.data(),
                          rows_.width,
                          c_,
                          std::min(kChunkRows, n_ - first),
                          rows_.width,
                          true}
          .run();
    }
    const Buffer<float> scaled(c_ * d_);
    for (int64_t k = 0; k < c_; ++k) {
      sizes_[k] = lane_sum<float>(sizes[k]);
      const float factor = -1 / (float(n_) * std::max(sizes_[k], kMinSize));
      for (int64_t m = 0; m < d_; ++m) scaled[k * d_ + m] = factor * sum_of(k)[m];
    }
    SmallProduct<float>{scaled.data(), 1,  d_, sums_.data(), rows_.width, matrix_.data,
                        matrix_.cols,  d_, c_, rows_.width,  false}
        .run();
  }

  // A labeled row counts for its own classes alone.
  void add_labels(bool has_proba) {
    const int64_t count = em_.labeled;
    const Buffer<float> totals(count, 0), changes(c_ * count), rows(count * rows_.width);
    for (int64_t k = 0; k < c_; ++k) {
      for (int64_t j = 0; j < count; ++j) totals[j] += given_[k * count + j];
    }
    for (int64_t k = 0; k < c_; ++k) {
      float size = 0;
      for (int64_t j = 0; j < count; ++j) {
        const float counted = has_proba ? of_class(k)[em_.nodes[j]] * float(totals[j] > 0) : 0;
        size += changes[k * count + j] = float(em_.label_weight) * given_[k * count + j] - counted;
      }
      sizes_[k] += size;
    }
    for (int64_t j = 0; j < count; ++j) {
      std::memcpy(&rows[j * rows_.width], &rows_.by_row[em_.nodes[j] * rows_.width],
                  rows_.width * sizeof(float));
    }
    SmallProduct<float>{changes.data(), count, 1,     rows.data(), rows_.width, sums_.data(),
                        rows_.width,    c_,    count, rows_.width, true}
        .run();
  }

  // Sets the coefficients and the intercepts, before their temperature.
  void solve() {
    float trace = 0, total_variance = 0;
    for (int64_t m = 0; m < d_; ++m) {
      for (int64_t j = 0; j < d_; ++j) matrix_.row(m)[j] += em_.covariance[m * d_ + j];
      trace += matrix_.row(m)[m];
      total_variance += em_.covariance[m * d_ + m];
    }
    for (int64_t m = 0; m < d_; ++m)
      matrix_.row(m)[m] += (trace + 1e-3f * total_variance + 1e-20f) / float(d_);
    for (int64_t k = 0; k < c_; ++k) {
      for (int64_t m = 0; m < d_; ++m) {
        matrix_.row(m)[rows_.width + k] = 2 * (sum_of(k)[m] /= std::max(sizes_[k], kMinSize));
      }
    }
    eliminate(matrix_, rows_.width);
    for (int64_t k = 0; k < c_; ++k) {
      float product = 0;
      for (int64_t m = 0; m < d_; ++m) {
        coef_[k * d_ + m] = matrix_.row(m)[rows_.width + k];
        product += sum_of(k)[m] * coef_[k * d_ + m];
      }
      intercept_[k] = product / -2;
    }
  }

  // Leaves the scores, without their intercepts, in place of the responsibilities.
  void score() const {
    SmallProduct<float>{coef_,        d_, 1,  rows_.by_column.data(), rows_.length, proba_.data(),
                        rows_.length, c_, d_, rows_.length,           false}
        .run();
  }

  // Also keeps each row's best score.
  float mean_margin() const {
    double total = 0;
    for (int64_t i = 0; i < rows_.length; i += kStep) {
      Floats best = splat(std::numeric_limits<float>::lowest()), second = best;
      for (int64_t k = 0; k < c_; ++k) {
        const Floats own = load(of_class(k) + i) + intercept_[k], lesser = own < best ? own : best;
        second = lesser > second ? lesser : second;
        best = own > best ? own : best;
      }
      store(&best_[i], best);
      total += lane_sum<float>(c_ > 1 ? (best - second) * load(&rows_.is_row[i]) : Floats{});
    }
    return float(total / double(n_));
  }

  // Turns the scores into responsibilities.
  void temper(float temperature) const {
    const float inverse = 1 / temperature;
    for (int64_t i = 0; i < rows_.length; i += kStep) {
      const Floats best = load(&best_[i]), is_row = load(&rows_.is_row[i]);
      Floats total{};
      for (int64_t k = 0; k < c_; ++k) {
        const Floats term =
            exp_of_negative((load(of_class(k) + i) + intercept_[k] - best) * inverse);
        store(of_class(k) + i, term);
        total += term;
      }
      const Floats scale = is_row / total;
      for (int64_t k = 0; k < c_; ++k)
        store(of_class(k) + i, load(of_class(k) + i) * scale + kFloor * is_row);
    }
    for (int64_t at = 0; at < c_ * d_; ++at) coef_[at] *= inverse;
    for (int64_t k = 0; k < c_; ++k) intercept_[k] *= inverse;
  }

  const MixtureEm em_;
  const MixtureRows& rows_;
  const int64_t n_, d_, c_;
  const float* const given_;
  float *const coef_, *const intercept_;
  const Buffer<float> proba_;  // (c, length)
  const Buffer<float> sums_;   // (c, width), and then the means
  const Buffer<float> sizes_;
  const Buffer<float> system_;
  const Matrix<float> matrix_;  // in system_: the covariance, and a column for each class
  const Buffer<float> best_{rows_.length};
};

inline void mixture_em(MixtureEm em, int threads) {
  const MixtureRows rows(em.z);
  const int64_t size = em.classes * em.z.rows;
  parallel_for(em.fits, threads_for(size * em.z.cols * em.rounds, threads), Schedule::kDynamic,
               [&](int64_t fit) {
                 MixtureFit(em, rows, fit)
                     .run(em.start ? em.start + fit * size : nullptr, em.proba + fit * size);
               });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
