// Equation 6 of the DAGE paper: each row's nearest anchors with their similarities, and its
// farthest ones, from one pass. Only the keys of the rows that blocks are working on exist.
//
// For rows of unit (or zero) length, distance^2 / 2 is the key |u|^2 / 2 - x . u plus a constant.
#pragma once

#include "common/kernels.h"
#include "cuda/product_tile.cuh"

namespace dagefast::cuda {

template <class T>
struct UnitRows {
  struct Scale {
    T largest;  // dividing by it keeps the squares in range
    T factor;   // 0 for a row that is zero or not finite
  };

  Matrix<const T> x;
  Scale* scales;  // (rows)

  __device__ T coordinate(int64_t i, int64_t m) const {
    const Scale scale = scales[i];
    return scale.factor > 0 ? x.row(i)[m] / scale.largest * scale.factor : 0;
  }
};

// A warp for each of the panel's rows. The padding's keys become NaN, which no comparison picks.
template <class T>
__global__ void __launch_bounds__(kBlock) unit_scales_kernel(UnitRows<T> rows, Panel<T> panel) {
  const int64_t i = warp_in_grid();
  if (i >= rows.x.rows) {
    if (lane() == 0) panel.half_norms[i] = std::numeric_limits<T>::quiet_NaN();
    return;
  }
  const T* row = rows.x.row(i);
  T largest = 0, total = 0;
  for (int64_t m = lane(); m < rows.x.cols; m += kWarp) {
    largest = Largest{}(largest, row[m] < 0 ? -row[m] : row[m]);
  }
  largest = across_lanes<Largest>(largest);
  for (int64_t m = lane(); m < rows.x.cols; m += kWarp) {
    total += row[m] / largest * (row[m] / largest);
  }
  total = across_lanes<Sum>(total);
  if (lane() > 0) return;
  const bool has_length = total > 0;  // not NaN
  rows.scales[i] = {largest, has_length ? T(1 / sqrt(double(total))) : 0};
  panel.half_norms[i] = has_length ? T(0.5) : 0;
}

// One row's keys, from which its warp selects.
template <class T>
struct RowKeys {
  const T* keys;
  int64_t padded;

  template <class Visit>
  __device__ void for_own_keys(const Visit& visit) const {
    constexpr int kPack = Pack<T>::kSize;
    for (int64_t first = lane() * kPack; first < padded; first += kWarp * kPack) {
      const Pack<T> pack = Pack<T>::at(keys + first);
      for (int at = 0; at < kPack; ++at) visit(Candidate<T>{pack.values[at], int32_t(first + at)});
    }
  }

  // A pass for each: s is small.
  __device__ void write_nearest(int64_t s, double beta, int64_t* nearest, T* weights) const {
    Candidate<T> last{-infinity<T>(), 0};
    T least = 0;
    double total = 0;
    for (int64_t at = 0; at < s; ++at) {
      Candidate<T> next{infinity<T>(), 0};
      for_own_keys([&](Candidate<T> each) {
        if (last < each && each < next) next = each;
      });
      last = least_in_warp(next);
      if (at == 0) least = last.key;
      const T weight = T(exp(double(least - last.key) / beta / beta));
      total += weight;
      if (at % kWarp == lane()) {
        nearest[at] = last.index;
        weights[at] = weight;
      }
    }
    for (int64_t at = lane(); at < s; at += kWarp) weights[at] *= T(1 / total);  // its own
  }

  // Bisects on the key until o lie at or above the cut, or only ties are left between the ends.
  __device__ void write_farthest(int o, int64_t* farthest) const {
    T low = -2, high = 2;  // at least o keys reach low, and `above` reach high
    int above = 0;
    while (above < o) {
      const T middle = (low + high) / 2;
      if (middle == low || middle == high) break;
      int count = 0;
      for_own_keys([&](Candidate<T> each) { count += each.key >= middle; });
      count = across_lanes<Sum>(count);
      if (count > o) {
        low = middle;
      } else {
        high = middle;
        above = count;
      }
    }
    const unsigned lower_lanes = (1u << lane()) - 1;
    int ties_wanted = o - above, written = 0;
    for (int64_t j = lane(); j < padded && written < o; j += kWarp) {
      const T key = keys[j];
      const bool is_tie = key >= low && key < high;
      const unsigned ties = __ballot_sync(kAllLanes, is_tie);
      const bool is_chosen = key >= high || (is_tie && __popc(ties & lower_lanes) < ties_wanted);
      const unsigned chosen = __ballot_sync(kAllLanes, is_chosen);
      if (is_chosen) farthest[written + __popc(chosen & lower_lanes)] = j;
      ties_wanted -= __popc(ties);
      written += __popc(chosen);
    }
  }
};

// A block takes Tile::kRows rows at a time. `keys` has that many rows for each block: they stay in
// the L2 cache, and unlike shared memory they set no limit on the number of anchors.
template <class T>
__global__ void __launch_bounds__(kBlock)
    anchor_graph_kernel(Panel<T> rows, int64_t count, Panel<T> anchors, T* keys,
                        AnchorGraph<T> out) {
  using Tile = ProductTile<T>;
  constexpr int kPack = Pack<T>::kSize;
  const Matrix<T> own{keys + int64_t(blockIdx.x) * Tile::kRows * anchors.rows, Tile::kRows,
                      anchors.rows};
  const int64_t stride = int64_t(gridDim.x) * Tile::kRows;
  Tile tile;
  for (int64_t first = int64_t(blockIdx.x) * Tile::kRows; first < count; first += stride) {
    for (int64_t first_anchor = 0; first_anchor < anchors.rows; first_anchor += Tile::kColumns) {
      tile.fill(rows, first, anchors, first_anchor);
#pragma unroll
      for (int r = 0; r < Tile::kRowsOfWarp; ++r) {
#pragma unroll
        for (int j = 0; j < Tile::kColumnsOfLane; j += kPack) {
          Pack<T> pack;
#pragma unroll
          for (int at = 0; at < kPack; ++at) pack.values[at] = tile.keys[r][j + at];
          pack.write(own.row(Tile::row(r)) + first_anchor + Tile::column(j));
        }
      }
    }
    __syncwarp();  // a lane reads keys that others wrote
    for (int r = 0; r < Tile::kRowsOfWarp && first + Tile::row(r) < count; ++r) {
      const int64_t i = first + Tile::row(r);
      const RowKeys<T> row{own.row(Tile::row(r)), anchors.rows};
      row.write_nearest(out.s, out.beta, out.nearest + i * out.s, out.weights + i * out.s);
      row.write_farthest(int(out.o), out.farthest + i * out.o);
    }
  }
}

}  // namespace dagefast::cuda
