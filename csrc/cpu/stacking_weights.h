// Newton's method for the stacking weights, one fit to a task. A vector holds several labels.
// dagefast/ops/kernels/stacking_weights.py defines the result, and has the same constants.
#pragma once

#include <algorithm>
#include <cmath>

#include "common/learners.h"
#include "cpu/buffer.h"
#include "cpu/elimination.h"
#include "cpu/parallel.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// The gradient and the Hessian of one fit's cross-entropy.
class StackingDerivatives {
  using Floats = Vec<float>;

 public:
  StackingDerivatives(const StackingWeights& problem, const float* label_weights,
                      const float* weights)
      : problem_(problem), count_(problem.learners) {
    for_each_vector<float>(problem.label_weights.cols, [&](int64_t first, auto read) {
      for (int64_t at = 0; at < count_ * problem.classes; ++at) {
        const int64_t learner = at / problem.classes, k = at % problem.classes;
        gaps_[k * count_ + learner] = read(problem.gaps + at * problem.label_weights.cols + first);
      }
      add_labels(read(label_weights + first), weights);
    });
  }

  double gradient(int64_t i) const { return lane_sum<float>(gradient_[i]); }
  double hessian(int64_t i, int64_t j) const {
    return lane_sum<float>(hessian_[i * count_ + j]);
  }  // i <= j

 private:
  void add_labels(Floats label_weights, const float* weights) const {
    const int64_t c = problem_.classes, count = count_;
    Floats largest{}, total{};  // a label's own class has the gap 0
    for (int64_t k = 0; k < c; ++k) {
      Floats logit{};
      for (int64_t i = 0; i < count; ++i) logit += weights[i] * gaps_[k * count + i];
      proba_[k] = logit;
      largest = logit > largest ? logit : largest;
    }
    for (int64_t k = 0; k < c; ++k) total += proba_[k] = exp_of_negative(proba_[k] - largest);
    for (int64_t k = 0; k < c; ++k) proba_[k] /= total;
    for (int64_t i = 0; i < count; ++i) {
      Floats expected{};
      for (int64_t k = 0; k < c; ++k) expected += proba_[k] * gaps_[k * count + i];
      for (int64_t k = 0; k < c; ++k) gaps_[k * count + i] -= expected;
      gradient_[i] += label_weights * expected;
    }
    for (int64_t k = 0; k < c; ++k) {
      const Floats* own = &gaps_[k * count];
      for (int64_t i = 0; i < count; ++i) {
        const Floats weighted = label_weights * proba_[k] * own[i];
        Floats* row = &hessian_[i * count];
        for (int64_t j = i; j < count; ++j) row[j] += weighted * own[j];
      }
    }
  }

  const StackingWeights& problem_;
  const int64_t count_;
  const Buffer<Floats> gaps_{problem_.classes * count_}, proba_{problem_.classes};
  const Buffer<Floats> gradient_{count_, Floats{}}, hessian_{count_ * count_, Floats{}};
};

inline void stacking_weights(StackingWeights problem, int threads) {
  constexpr int kSteps = 15;
  constexpr double kDamping = 0.8, kTolerance = 0.02;
  const int64_t count = problem.learners, right = ceil_div(count, kLanes<double>) * kLanes<double>;
  const int64_t work = count * count * problem.classes * problem.label_weights.cols;
  parallel_for(
      problem.label_weights.rows, threads_for(work, threads), Schedule::kDynamic, [&](int64_t fit) {
        const FlushSubnormals flush;
        float* weights = problem.weights + fit * count;
        std::memcpy(weights, problem.prior, count * sizeof(float));
        for (int step = 0; step < kSteps; ++step) {
          const StackingDerivatives derivatives(problem, problem.label_weights.row(fit), weights);
          const Buffer<double> values(count * (right + kLanes<double>), 0);
          const Matrix<double> system{values.data(), count, right + kLanes<double>};
          for (int64_t i = 0; i < count; ++i) {
            double* row = system.row(i);
            for (int64_t j = i; j < count; ++j) row[j] = derivatives.hessian(i, j);
            row[i] = row[i] * (1 + 1e-5) + problem.penalty / weights[i];
            row[right] = derivatives.gradient(i) +
                         problem.penalty * std::log(double(weights[i]) / problem.prior[i]);
          }
          eliminate(system, right);
          double largest = 0;
          for (int64_t i = 0; i < count; ++i) {
            const double change = system.row(i)[right];
            weights[i] *= float(std::exp(-kDamping * std::clamp(change / weights[i], -1.0, 1.0)));
            largest = std::max(largest, std::abs(change));
          }
          if (largest <= kTolerance) break;
        }
      });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
