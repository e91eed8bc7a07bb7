// All steps of AdamW on a multilayer perceptron's cross-entropy, in one call.
//
// A step has two parallel loops. In the first, a task takes some of the batch's rows forward and
// back. In the second, a task owns some rows of a layer's weights: it sums their gradient over the
// whole batch and applies it at once, so no gradient is stored and no sum is shared.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "cpu/mlp_logits.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// One step's constants of AdamW (Loshchilov and Hutter, 2019).
struct AdamStep {
  static constexpr float kBeta1 = 0.9f, kBeta2 = 0.99f, kEpsilon = 1e-6f;
  float kept, rate, second_scale;

  AdamStep(int64_t step, double base_rate, double weight_decay)
      : kept(float(1 - base_rate * weight_decay)),
        rate(float(base_rate / (1 - std::pow(double(kBeta1), double(step + 1))))),
        second_scale(float(1 / (1 - std::pow(double(kBeta2), double(step + 1))))) {}
};

// A layer's weights and moments, and the batch's values at its outputs.
struct TrainedLayer {
  TrainedLayer(Matrix<const float> start, int64_t batch, bool passes_back)
      : weights(padded_copy(start)),
        view{weights.data(), start.rows - 1, start.cols},
        first_moments(start.rows * view.width(), 0),
        second_moments(start.rows * view.width(), 0),
        transposed(passes_back ? view.outputs * padded_width(view.inputs) : 1, 0),
        activations(batch * view.width()),
        gradients(batch * view.width(), 0) {
    if (passes_back) transpose(0, view.inputs);
  }

  // Applies the gradient of the rows of weights from `begin` to `end`.
  void update(int64_t begin, int64_t end, const float* gradient, AdamStep step) const {
    const int64_t offset = begin * view.width(), count = (end - begin) * view.width();
    float *w = &weights[offset], *m = &first_moments[offset], *v = &second_moments[offset];
    for (int64_t at = 0; at < count; at += kLanes<float>) {
      const Vec<float> g = load(gradient + at);
      const Vec<float> first = step.kBeta1 * load(m + at) + (1 - step.kBeta1) * g;
      const Vec<float> second = step.kBeta2 * load(v + at) + (1 - step.kBeta2) * g * g;
      const Vec<float> size = square_root(second * step.second_scale) + step.kEpsilon;
      store(m + at, first);
      store(v + at, second);
      store(w + at, step.kept * load(w + at) - step.rate * first / size);
    }
  }

  void transpose(int64_t begin, int64_t end) const {
    const int64_t stride = padded_width(view.inputs), width = view.width();
    for (int64_t k = 0; k < view.outputs; ++k) {
      for (int64_t j = begin; j < end; ++j) transposed[k * stride + j] = weights[j * width + k];
    }
  }

  Buffer<float> weights;  // (inputs + 1, width)
  PaddedLayer view;
  Buffer<float> first_moments, second_moments;
  Buffer<float> transposed;              // (outputs, padded inputs), for the pass back
  Buffer<float> activations, gradients;  // (batch, width)
};

// A batch of sparse rows by column: for each, the places in the batch that have it, in order.
class SparseColumns {
 public:
  SparseColumns(const Csr<float>& x, int64_t batch)
      : x_(x), batch_(batch), starts_(x.cols + 2), entries_(batch * longest_row(x) + 1) {}

  void collect(const int64_t* rows) const {
    std::memset(starts_.data(), 0, (x_.cols + 2) * sizeof(int64_t));
    for_each_entry(rows, [&](int32_t, int64_t at) { ++starts_[x_.columns[at] + 2]; });
    for (int64_t j = 0; j < x_.cols; ++j) starts_[j + 2] += starts_[j + 1];
    for_each_entry(rows, [&](int32_t place, int64_t at) {
      entries_[starts_[x_.columns[at] + 1]++] = {place, x_.values[at]};
    });
  }

  // out (width) = the column's values times the rows of `gradients`, (batch, width).
  void product(int64_t column, const float* gradients, int64_t width, float* out) const {
    for (int64_t col = 0; col < width; col += kProductCols<float>) {
      Vec<float> low{}, high{};
      for (int64_t at = starts_[column]; at < starts_[column + 1]; ++at) {
        const float* own = gradients + entries_[at].place * width + col;
        low += entries_[at].value * load(own);
        high += entries_[at].value * load(own + kLanes<float>);
      }
      store(out + col, low);
      store(out + col + kLanes<float>, high);
    }
  }

 private:
  struct Entry {
    int32_t place;
    float value;
  };

  static int64_t longest_row(const Csr<float>& x) {
    int64_t longest = 0;
    for (int64_t i = 0; i < x.rows; ++i) longest = std::max(longest, x.indptr[i + 1] - x.indptr[i]);
    return longest;
  }

  template <class Visit>
  void for_each_entry(const int64_t* rows, const Visit& visit) const {
    for (int32_t place = 0; place < batch_; ++place) {
      const int64_t row = rows[place];
      for (int64_t at = x_.indptr[row]; at < x_.indptr[row + 1]; ++at) visit(place, at);
    }
  }

  const Csr<float> x_;
  const int64_t batch_;
  const Buffer<int64_t> starts_;
  const Buffer<Entry> entries_;
};

class MlpTrainer {
 public:
  explicit MlpTrainer(const MlpTraining& training)
      : training_(training),
        batch_(training.batches.cols),
        depth_(training.start.depth),
        inputs_(training.x.is_sparse ? 1 : batch_ * training.x.dense.cols) {
    if (training.x.is_sparse) columns_.emplace(training.x.sparse, batch_);
    for (int l = 0; l < depth_; ++l) {
      layers_[l].emplace(training.start.layers[l], batch_, l > 0);
      first_task_[l + 1] = first_task_[l] + ceil_div(layers_[l]->view.inputs, kMlpRows) + 1;
    }
  }

  void step(int64_t number, int threads) const {
    const int64_t* rows = training_.batches.row(number);
    const int64_t blocks = ceil_div(batch_, kBatchRows);
    parallel_for(blocks + columns_.has_value(), threads, Schedule::kDynamic, [&](int64_t task) {
      if (columns_ && task-- == 0) return columns_->collect(rows);
      const FlushSubnormals flush;
      const int64_t begin = task * kBatchRows, count = std::min(kBatchRows, batch_ - begin);
      forward(rows, begin, count);
      backward(rows, begin, count);
    });
    const AdamStep adam(number, training_.rates[number], training_.weight_decay);
    parallel_for(first_task_[depth_], threads, Schedule::kDynamic, [&](int64_t task) {
      const FlushSubnormals flush;
      int l = 0;
      while (task >= first_task_[l + 1]) ++l;
      const int64_t begin = (task - first_task_[l]) * kMlpRows, inputs = layers_[l]->view.inputs;
      if (begin >= inputs) return update_biases(*layers_[l], adam);
      update_weights(l, begin, std::min(begin + kMlpRows, inputs), adam);
    });
  }

  void write(Mlp<float> out) const {
    for (int l = 0; l < depth_; ++l) {
      const Matrix<float> to = out.layers[l];
      for (int64_t j = 0; j < to.rows; ++j) {
        std::memcpy(to.row(j), &layers_[l]->weights[j * layers_[l]->view.width()],
                    to.cols * sizeof(float));
      }
    }
  }

 private:
  static constexpr int64_t kBatchRows = 32;

  float* activations(int l, int64_t place) const {
    return &layers_[l]->activations[place * layers_[l]->view.width()];
  }
  float* gradients(int l, int64_t place) const {
    return &layers_[l]->gradients[place * layers_[l]->view.width()];
  }

  void forward(const int64_t* rows, int64_t begin, int64_t count) const {
    const MlpRows& x = training_.x;
    const int64_t d = layers_[0]->view.inputs;
    for (int64_t place = begin; place < begin + count; ++place) {
      if (x.is_sparse) {
        layers_[0]->view.apply(x.sparse, rows[place], activations(0, place));
      } else {
        std::memcpy(&inputs_[place * d], x.dense.row(rows[place]), d * sizeof(float));
      }
    }
    if (!x.is_sparse) layers_[0]->view.apply(&inputs_[begin * d], d, count, activations(0, begin));
    for (int l = 1; l < depth_; ++l) {
      const int64_t width = layers_[l - 1]->view.width();
      rectify(activations(l - 1, begin), count * width);
      layers_[l]->view.apply(activations(l - 1, begin), width, count, activations(l, begin));
    }
  }

  void backward(const int64_t* rows, int64_t begin, int64_t count) const {
    for (int64_t place = begin; place < begin + count; ++place) {
      loss_gradient(activations(depth_ - 1, place), training_.targets.row(rows[place]),
                    gradients(depth_ - 1, place));
    }
    for (int l = depth_ - 1; l > 0; --l) {
      const PaddedLayer& layer = layers_[l]->view;
      const int64_t width = layers_[l - 1]->view.width();
      float* below = gradients(l - 1, begin);
      SmallProduct<float>{gradients(l, begin),
                          layer.width(),
                          1,
                          layers_[l]->transposed.data(),
                          width,
                          below,
                          width,
                          count,
                          layer.outputs,
                          width,
                          false}
          .run();
      const float* active = activations(l - 1, begin);
      for (int64_t at = 0; at < count * width; at += kLanes<float>)
        store(below + at, load(active + at) > 0 ? load(below + at) : Vec<float>{});
    }
  }

  // out = (softmax(logits) - target) / batch. The logits are overwritten, and out's padding is
  // kept.
  void loss_gradient(float* logits, const float* target, float* out) const {
    const int64_t c = training_.targets.cols;
    float largest = logits[0], sum = 0;
    for (int64_t k = 1; k < c; ++k) largest = std::max(largest, logits[k]);
    for (int64_t k = 0; k < c; k += kLanes<float>)
      store_some(logits + k, c - k, exp_of_negative(load(logits + k) - largest));
    for (int64_t k = 0; k < c; ++k) sum += logits[k];
    const float scale = 1.f / float(batch_);
    for (int64_t k = 0; k < c; ++k) out[k] = (logits[k] / sum - target[k]) * scale;
  }

  void update_weights(int l, int64_t begin, int64_t end, AdamStep adam) const {
    const TrainedLayer& layer = *layers_[l];
    const int64_t width = layer.view.width();
    const Buffer<float> gradient((end - begin) * width);
    if (l == 0 && columns_) {
      for (int64_t j = begin; j < end; ++j)
        columns_->product(j, gradients(0, 0), width, &gradient[(j - begin) * width]);
    } else {
      const float* x = l == 0 ? inputs_.data() : activations(l - 1, 0);
      const int64_t stride = l == 0 ? layer.view.inputs : layers_[l - 1]->view.width();
      SmallProduct<float>{x + begin, 1,           stride, gradients(l, 0), width, gradient.data(),
                          width,     end - begin, batch_, width,           false}
          .run();
    }
    layer.update(begin, end, gradient.data(), adam);
    if (l > 0) layer.transpose(begin, end);
  }

  void update_biases(const TrainedLayer& layer, AdamStep adam) const {
    const int64_t width = layer.view.width();
    const Buffer<float> gradient(width);
    for (int64_t col = 0; col < width; col += kLanes<float>) {
      Vec<float> sum{};
      for (int64_t place = 0; place < batch_; ++place)
        sum += load(&layer.gradients[place * width + col]);
      store(&gradient[col], sum);
    }
    layer.update(layer.view.inputs, layer.view.inputs + 1, gradient.data(), adam);
  }

  const MlpTraining training_;
  const int64_t batch_;
  const int depth_;
  const Buffer<float> inputs_;  // (batch, d) of dense rows
  std::optional<SparseColumns> columns_;
  std::optional<TrainedLayer> layers_[kMaxLayers];
  int64_t first_task_[kMaxLayers + 1] = {};  // of each layer's update; its last is for the biases
};

inline void train_mlp(MlpTraining training, int threads) {
  const MlpTrainer trainer(training);
  for (int64_t step = 0; step < training.batches.rows; ++step) trainer.step(step, threads);
  trainer.write(training.out);
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
