// Launchers for the operations of a DAGE step. None waits for the device.
#pragma once

#include "cuda/anchor_graph.cuh"
#include "cuda/launch/grids.h"
#include "cuda/sample_contexts.cuh"
#include "cuda/sparse_product.cuh"
#include "cuda/update_teacher.cuh"

namespace dagefast::cuda {

template <class T>
void anchor_graph(Matrix<const T> x, Matrix<const T> anchors, AnchorGraph<T> out,
                  const Stream& stream) {
  using Tile = ProductTile<T>;
  const auto pack = [&](const Matrix<const T>& rows, int side) {
    const UnitRows<T> units{rows, stream.scratch<typename UnitRows<T>::Scale>(rows.rows)};
    const Panel<T> panel = allocate_panel<T>(stream, rows.rows, rows.cols, side);
    launch(stream, unit_scales_kernel<T>, panel.rows / kWarps, units, panel);
    fill_panel(stream, units, panel);
    return panel;
  };
  const Panel<T> left = pack(x, Tile::kRows), right = pack(anchors, Tile::kColumns);
  constexpr int64_t kMostKeys = 1 << 26;
  const int64_t keys_of_block = Tile::kRows * right.rows;
  const int64_t resident = runtime::multiprocessors(stream);  // each has registers for one block
  const int64_t blocks =
      std::min({left.rows / Tile::kRows, resident, ceil_div(kMostKeys, keys_of_block)});
  launch(stream, anchor_graph_kernel<T>, blocks, left, x.rows, right,
         stream.scratch<T>(blocks * keys_of_block), out);
}

template <class T>
void sample_contexts(ContextSampler<T> sampler, const Stream& stream) {
  for_each(stream, sampler.nearest.rows, SampleRows<T>{sampler});
}

template <class T>
void update_teacher(MovingAverage<T> average, const Stream& stream) {
  for_each(stream, average.size, UpdateWeights<T>{average});
}

template <class T>
void sparse_product(SparseBatch<T> batch, Matrix<const T> weights, T* out, const Stream& stream) {
  for_each(stream, batch.count * weights.cols, SparseProduct<T>{batch, weights, out});
}

template <class T>
void sparse_product_gradient(SparseBatch<T> batch, Matrix<const T> grad, T* out,
                             const Stream& stream) {
  const int64_t warps = batch.x.cols * ceil_div(grad.cols, kWarp);
  launch(stream, sparse_product_gradient_kernel<T>, ceil_div(warps, kWarps), batch, grad, out);
}

}  // namespace dagefast::cuda
