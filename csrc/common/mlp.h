// The arguments of the kernels for a multilayer perceptron. dagefast/ops/kernels/mlp.py defines
// their results.
#pragma once

#include "common/views.h"

namespace dagefast {

constexpr int kMaxLayers = 4;

// A layer is (inputs + 1, outputs), with the biases as its last row. A ReLU joins two layers.
template <class T>
struct Mlp {
  Matrix<T> layers[kMaxLayers];
  int depth;
};

struct MlpRows {
  bool is_sparse;
  Matrix<const float> dense;
  Csr<float> sparse;

  DAGEFAST_INLINE int64_t rows() const { return is_sparse ? sparse.rows : dense.rows; }
};

struct MlpTraining {
  MlpRows x;
  Matrix<const float> targets;    // (rows, outputs) probabilities
  Matrix<const int64_t> batches;  // (steps, rows in a batch)
  const float* rates;             // (steps)
  double weight_decay;
  Mlp<const float> start;
  Mlp<float> out;
};

}  // namespace dagefast
