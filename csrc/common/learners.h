// The arguments of the CPU's kernels for AutoLabeler. The modules of the same names in
// dagefast/ops/kernels define their results.
#pragma once

#include "common/views.h"

namespace dagefast {

template <class T>
struct DenseProduct {
  const T* left;  // (rows, depth), or (depth, rows) if it is transposed
  int64_t rows;
  bool is_transposed;
  Matrix<const T> right;  // (depth, cols)
  T* out;                 // (rows, cols)
};

struct MixtureEm {
  Matrix<const float> z;    // (n, d) centred
  const float* covariance;  // (d, d) of z
  const int64_t* nodes;     // (labeled) distinct rows of z
  const float* given;       // (fits, c, labeled) how many labels of each class they have
  const float* start;       // (fits, c, n) responsibilities, or null
  const float* priors;      // (c)
  int64_t fits, classes, labeled;
  int64_t rounds, balancing_steps;
  double balance, label_weight, margin;
  float* proba;      // (fits, c, n) out
  float* coef;       // (fits, c, d) out
  float* intercept;  // (fits, c) out
};

struct StackingWeights {
  const float* gaps;                  // (learners, c, labels)
  Matrix<const float> label_weights;  // (fits, labels)
  const float* prior;                 // (learners)
  int64_t learners, classes;
  double penalty;
  float* weights;  // (fits, learners) out
};

}  // namespace dagefast
