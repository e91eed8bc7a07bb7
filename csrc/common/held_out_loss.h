// One evaluation of PG-Learn's ranking loss. dagefast/pglearn/objective.py defines it, and
// with dagefast/graph/knn_graph.py gives the reasons for the constants.
#pragma once

#include "common/views.h"

namespace dagefast {

constexpr double kTiny = 1e-30;
constexpr double kWinsorLimit = 20, kMaxScaleRatio = 2.5, kMaxExponent = 60;
constexpr double kMinRadiusProduct = 1e-4, kDegreeOffset = 1e-2;
constexpr double kRelativeScoreFloor = 1e-7, kScoreFloor = 1e-20;
constexpr int64_t kMedianSample = 1024;  // at least, and fewer than twice as many
constexpr double kMaxTemperature = 300;  // its exponential is far within double's range

// The mean of values that are clamped at `cap`.
struct WinsorizedMean {
  double mean, cap;
};

template <class T>
struct HeldOutLoss {
  Matrix<const int64_t> neighbours;  // (n, k)
  const T* neighbour_distances;      // (n, k)
  const T* weights;                  // (features)
  Matrix<const T> source_counts;     // (n, folds × classes)
  const int64_t *nodes, *classes;    // (validating)
  Matrix<const T> column_weights;    // (validating, folds × classes)
  const int64_t* negatives;          // (negative_count) places among the validating rows
  int64_t negative_count, class_count;
  double gamma;  // 0: the distances are the exponents
  double mu, tolerance, temperature;
  bool balance, with_gradient;
  T* out;  // (2 + features): the loss, the validating rows that are right, and the gradient
};

}  // namespace dagefast
