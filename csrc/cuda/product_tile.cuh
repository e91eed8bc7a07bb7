// Dot products of two sets of rows, a tile at a time, left in registers for a selection to read.
//
// A block's tile is kRows × kColumns. Each warp owns kRowsOfWarp whole rows of it, so selecting
// within a row needs shuffles, and no barrier.
#pragma once

#include "cuda/warp.cuh"

namespace dagefast::cuda {

constexpr int kDepth = 8;  // features in shared memory at a time

// Rows stored feature by feature, and padded with zeros, so that loads need no bounds check.
template <class T>
struct Panel {
  T* values;         // (features, rows)
  T* half_norms;     // (rows)
  int64_t features;  // a multiple of kDepth
  int64_t rows;      // a multiple of the tile's side
};

// A block transposes kWarp × kWarp values through shared memory, so that both its loads and its
// stores coalesce. source.coordinate(i, m) is what row i has for feature m of source.x.
template <class T, class Source>
__global__ void __launch_bounds__(kBlock) fill_panel_kernel(Source source, Panel<T> panel) {
  struct Square {
    T at[kWarp][kWarp + 1];  // the padding spreads a column over all banks
  };
  Square& square = runtime::shared<Square>();
  const int64_t across = ceil_div(panel.features, kWarp);
  const int64_t first_row = blockIdx.x / across * kWarp,
                first_feature = blockIdx.x % across * kWarp;
  for (int r = warp_in_block(); r < kWarp; r += kWarps) {
    const int64_t i = first_row + r, m = first_feature + lane();
    square.at[r][lane()] = i < source.x.rows && m < source.x.cols ? source.coordinate(i, m) : 0;
  }
  __syncthreads();  // a warp reads what all the others wrote
  for (int f = warp_in_block(); f < kWarp && first_feature + f < panel.features; f += kWarps) {
    panel.values[(first_feature + f) * panel.rows + first_row + lane()] = square.at[lane()][f];
  }
}

template <class T>
class ProductTile {
  static constexpr int kPack = Pack<T>::kSize;

 public:
  static constexpr int kRowsOfWarp = 8, kRows = kWarps * kRowsOfWarp;
  static constexpr int kColumnsOfLane = 2 * kPack, kColumns = kWarp * kColumnsOfLane;

  // keys[r][j] belongs to the tile's row(r) and column(j).
  T keys[kRowsOfWarp][kColumnsOfLane];

  __device__ static int row(int r) { return warp_in_block() * kRowsOfWarp + r; }
  // Two packs a lane, half a tile apart, so that a warp's loads meet no bank twice.
  __device__ static int column(int j) { return (j / kPack * kWarp + lane()) * kPack + j % kPack; }

  // keys = the right row's half norm - left row . right row. The whole block must call it.
  __device__ void fill(const Panel<T>& left, int64_t first_row, const Panel<T>& right,
                       int64_t first_column) {
#pragma unroll
    for (int j = 0; j < kColumnsOfLane; ++j) {
      const T half_norm = right.half_norms[first_column + column(j)];
#pragma unroll
      for (int r = 0; r < kRowsOfWarp; ++r) keys[r][j] = half_norm;
    }
    // A warp brings in one feature of each step, and fetches the next step's while it multiplies.
    static_assert(kDepth == kWarps && kRows == 2 * kWarp);
    const T* from_left = left.values + warp_in_block() * left.rows + first_row + 2 * lane();
    const T* from_right = right.values + warp_in_block() * right.rows + first_column;
    Pack<T, 2> next_left = Pack<T, 2>::at(from_left);
    Pack<T> next_low = Pack<T>::at(from_right + column(0));
    Pack<T> next_high = Pack<T>::at(from_right + column(kPack));
    for (int64_t remaining = left.features; remaining > 0; remaining -= kDepth) {
      Stage& stage = runtime::shared<Stages>().of[turn_ ^= 1];
      next_left.write(&stage.left[warp_in_block()][2 * lane()]);
      next_low.write(&stage.right[warp_in_block()][column(0)]);
      next_high.write(&stage.right[warp_in_block()][column(kPack)]);
      // This stage is complete. And all have left the other one, which the next step overwrites.
      __syncthreads();
      if (remaining > kDepth) {
        from_left += kDepth * left.rows;
        from_right += kDepth * right.rows;
        next_left = Pack<T, 2>::at(from_left);
        next_low = Pack<T>::at(from_right + column(0));
        next_high = Pack<T>::at(from_right + column(kPack));
      }
      multiply(stage);
    }
  }

 private:
  struct alignas(16) Stage {
    T left[kDepth][kRows];
    T right[kDepth][kColumns];
  };
  struct Stages {
    Stage of[2];
  };

  __device__ void multiply(const Stage& stage) {
#pragma unroll
    for (int m = 0; m < kDepth; ++m) {
      const Pack<T> others[2] = {Pack<T>::at(&stage.right[m][column(0)]),
                                 Pack<T>::at(&stage.right[m][column(kPack)])};
#pragma unroll
      for (int first = 0; first < kRowsOfWarp; first += kPack) {
        const Pack<T> own = Pack<T>::at(&stage.left[m][row(first)]);  // a broadcast
#pragma unroll
        for (int r = 0; r < kPack; ++r) {
#pragma unroll
          for (int j = 0; j < kColumnsOfLane; ++j) {
            keys[first + r][j] -= own.values[r] * others[j / kPack].values[j % kPack];
          }
        }
      }
    }
  }

  int turn_ = 0;
};

}  // namespace dagefast::cuda
