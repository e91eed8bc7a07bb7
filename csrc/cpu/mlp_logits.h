// A multilayer perceptron's forward pass. A block of rows goes through all layers while it is in
// the cache, and a row's result does not depend on the rows beside it.
#pragma once

#include <algorithm>
#include <optional>

#include "common/mlp.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/small_product.h"

namespace dagefast::cpu::DAGEFAST_ISA {

constexpr int64_t kMlpRows = 4 * kProductRows;

// The row stride of a layer's weights and activations: whole tiles of a product, padded with zeros.
DAGEFAST_INLINE int64_t padded_width(int64_t width) {
  return ceil_div(width, kProductCols<float>) * kProductCols<float>;
}

inline Buffer<float> padded_copy(Matrix<const float> layer) {
  const int64_t width = padded_width(layer.cols);
  Buffer<float> copy(layer.rows * width, 0);
  for (int64_t j = 0; j < layer.rows; ++j)
    std::memcpy(&copy[j * width], layer.row(j), layer.cols * sizeof(float));
  return copy;
}

// A layer whose weights have the stride `padded_width(outputs)`, with the biases as the last row.
struct PaddedLayer {
  const float* weights;
  int64_t inputs, outputs;

  int64_t width() const { return padded_width(outputs); }

  // out (rows, width) = x weights + biases.
  void apply(const float* x, int64_t x_stride, int64_t rows, float* out) const {
    start_from_biases(rows, out);
    constexpr int64_t kSpan = 192;  // of the inputs: so much of a panel stays in the L1 cache
    for (int64_t first = 0; first < inputs; first += kSpan) {
      SmallProduct<float>{x + first, x_stride, 1,    weights + first * width(),       width(),
                          out,       width(),  rows, std::min(kSpan, inputs - first), width(),
                          true}
          .run();
    }
  }

  // The same for one sparse row.
  void apply(const Csr<float>& x, int64_t row, float* out) const {
    const int64_t stride = width();
    for (int64_t col = 0; col < stride; col += kProductCols<float>) {
      const float* biases = weights + inputs * stride + col;
      Vec<float> low = load(biases), high = load(biases + kLanes<float>);
      for (int64_t at = x.indptr[row]; at < x.indptr[row + 1]; ++at) {
        const float* own = weights + x.columns[at] * stride + col;
        low += x.values[at] * load(own);
        high += x.values[at] * load(own + kLanes<float>);
      }
      store(out + col, low);
      store(out + col + kLanes<float>, high);
    }
  }

 private:
  void start_from_biases(int64_t rows, float* out) const {
    for (int64_t i = 0; i < rows; ++i)
      std::memcpy(out + i * width(), weights + inputs * width(), width() * sizeof(float));
  }
};

// ReLU in place, on whole vectors. NaN stays NaN.
inline void rectify(float* values, int64_t count) {
  for (int64_t at = 0; at < count; at += kLanes<float>) {
    const Vec<float> v = load(values + at);
    store(values + at, v < 0 ? Vec<float>{} : v);
  }
}

inline void mlp_logits(MlpRows x, Mlp<const float> mlp, float* out, int threads) {
  std::optional<Buffer<float>> copies[kMaxLayers];
  PaddedLayer layers[kMaxLayers];
  int64_t widest = 0;
  for (int l = 0; l < mlp.depth; ++l) {
    const Matrix<const float> own = mlp.layers[l];
    if (own.cols != padded_width(own.cols)) copies[l].emplace(padded_copy(own));
    layers[l] = {copies[l] ? copies[l]->data() : own.data, own.rows - 1, own.cols};
    widest = std::max(widest, layers[l].width());
  }
  const auto run_block = [&](int64_t begin, int64_t end) {
    const int64_t rows = end - begin;
    const Buffer<float> both(2 * rows * widest);
    float *current = both.data(), *next = current + rows * widest;
    if (x.is_sparse) {
      for (int64_t i = 0; i < rows; ++i)
        layers[0].apply(x.sparse, begin + i, current + i * layers[0].width());
    } else {
      layers[0].apply(x.dense.row(begin), x.dense.cols, rows, current);
    }
    for (int l = 1; l < mlp.depth; ++l) {
      rectify(current, rows * layers[l - 1].width());
      layers[l].apply(current, layers[l - 1].width(), rows, next);
      std::swap(current, next);
    }
    const PaddedLayer& last = layers[mlp.depth - 1];
    for (int64_t i = 0; i < rows; ++i) {
      std::memcpy(out + (begin + i) * last.outputs, current + i * last.width(),
                  last.outputs * sizeof(float));
    }
  };
  parallel_chunks(x.rows(), kMlpRows, threads_for(x.rows() * widest * widest / 16, threads),
                  Schedule::kStatic, run_block);
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
