// Exact nearest neighbours, without an array of all pairs.
//
// For dense rows, tiles of float32 products give a lower bound for each pair. A query's warp takes
// the tile's rows in the order of their bounds, and measures them in double precision for as long
// as a bound is within the k-th distance so far. The answer is the k least by (distance, index).
#pragma once

#include "common/distance_bounds.h"
#include "common/kernels.h"
#include "cuda/loops.cuh"
#include "cuda/product_tile.cuh"
#include "cuda/row_distance.cuh"

namespace dagefast::cuda {

// A query's k best so far, sorted, in the output itself: so k has no limit. One warp owns it.
template <class T>
class BestRows {
 public:
  __device__ BestRows(const Neighbours<T>& out, int64_t query)
      : indices_(out.indices + query * out.k), keys_(out.distances + query * out.k), k_(out.k) {}

  // Row 0 exists, so that even NaN input cannot yield a wild index.
  __device__ void clear() const {
    for (int64_t at = lane(); at < k_; at += kWarp) write(at, {infinity<T>(), 0});
    __syncwarp();
  }

  __device__ Candidate<T> worst() const { return read(k_ - 1); }

  // From the end, each place behind the newcomer's takes over from the place before it.
  __device__ void offer(Candidate<T> newcomer) const {
    for (int64_t at = k_ - 1 - lane();; at -= kWarp) {
      const bool moves = at >= 0 && newcomer < read(at);
      Candidate<T> next = newcomer;
      if (moves && at > 0 && newcomer < read(at - 1)) next = read(at - 1);
      __syncwarp();  // all have read before any writes
      if (moves) write(at, next);
      __syncwarp();  // and the reverse, for what follows
      if (__any_sync(kAllLanes, !moves)) return;
    }
  }

 private:
  __device__ Candidate<T> read(int64_t at) const { return {keys_[at], int32_t(indices_[at])}; }
  __device__ void write(int64_t at, Candidate<T> candidate) const {
    keys_[at] = candidate.key;
    indices_[at] = candidate.index;
  }

  int64_t* const indices_;
  T* const keys_;
  const int64_t k_;
};

template <class T>
struct ChooseCentre {
  Matrix<const T> x;
  const T* weights;
  double *centre, *roots;  // (features) out; the latter of the weights

  __device__ void operator()(int64_t m) const {
    centre[m] = centre_of_column(x, m);
    roots[m] = sqrt(double(weights[m]));
  }
};

// The z of common/distance_bounds.h, before its scale.
template <class T>
struct CentredRows {
  Matrix<const T> x;
  const double *centre, *roots;
  double scale;

  __device__ double exact(int64_t i, int64_t m) const {
    return (x.row(i)[m] - centre[m]) * roots[m];
  }
  __device__ float coordinate(int64_t i, int64_t m) const { return float(exact(i, m) * scale); }
};

template <class T>
struct ColumnReach {
  CentredRows<T> rows;
  double* out;  // (features)

  __device__ double cell(int64_t i, int64_t m) const { return fabs(rows.exact(i, m)); }
  __device__ void finish(int64_t m, double largest) const { out[m] = largest; }
};

template <class T>
struct HalfNorms {
  CentredRows<T> rows;
  BoundUnits<T> units;
  float* out;  // (padded rows); infinite in the padding, which no limit admits

  __device__ double share(int64_t i, int member) const {
    double total = 0;
    for (int64_t m = member; i < rows.x.rows && m < rows.x.cols; m += kTeam) {
      const double z = rows.coordinate(i, m);
      total += z * z;
    }
    return total;
  }
  __device__ void finish(int64_t i, double total) const {
    out[i] = i < rows.x.rows ? units.half_norm(total) : infinity<float>();
  }
};

template <class T, class Rows>
struct Search {
  Rows rows, queries;
  bool self;
  const T* weights;
  Neighbours<T> out;
};

template <class T>
struct DenseSearch : Search<T, Matrix<const T>> {
  using Tile = ProductTile<float>;

  Panel<float> row_panel, query_panel;
  BoundUnits<T> units;
  // From one tile to the next, coprime to their number: it keeps sorted rows from arriving each
  // one nearer than the last.
  int64_t jump;

  // Offers the query every row of the tile that could matter. Returns its new limit.
  __device__ float settle(int64_t query, float (&bounds)[Tile::kColumnsOfLane], int64_t first_row,
                          float limit) const {
    const BestRows<T> best(this->out, query);
    for (;;) {
      Candidate<float> next{infinity<float>(), 0};
#pragma unroll
      for (int j = 0; j < Tile::kColumnsOfLane; ++j) {
        if (bounds[j] < next.key) next = {bounds[j], Tile::column(j)};
      }
      if (!__any_sync(kAllLanes, next.key < limit)) return limit;
      next = least_in_warp(next);
#pragma unroll
      for (int j = 0; j < Tile::kColumnsOfLane; ++j) {
        if (Tile::column(j) == next.index) bounds[j] = infinity<float>();
      }
      const int64_t row = first_row + next.index;
      if (this->self && row == query) continue;
      const double distance = across_lanes<Sum>(share_of_distance<double>(
          this->queries, query, this->rows, row, this->weights, lane(), kWarp));
      best.offer({T(distance), int32_t(row)});
      limit = units.limit(best.worst().key);
    }
  }
};

// A block owns Tile::kRows queries, and meets all rows.
template <class T>
__global__ void __launch_bounds__(kBlock) dense_knn_kernel(DenseSearch<T> search) {
  using Tile = ProductTile<float>;
  const int64_t first_query = int64_t(blockIdx.x) * Tile::kRows;
  const int64_t tiles = search.row_panel.rows / Tile::kColumns;
  float limits[Tile::kRowsOfWarp];
#pragma unroll
  for (int r = 0; r < Tile::kRowsOfWarp; ++r) {
    const int64_t query = first_query + Tile::row(r);
    if (query < search.queries.rows) BestRows<T>(search.out, query).clear();
    limits[r] = infinity<float>();
  }
  Tile tile;
  for (int64_t turn = 0; turn < tiles; ++turn) {
    const int64_t first_row = turn * search.jump % tiles * Tile::kColumns;
    tile.fill(search.query_panel, first_query, search.row_panel, first_row);
#pragma unroll
    for (int r = 0; r < Tile::kRowsOfWarp; ++r) {
      const int64_t query = first_query + Tile::row(r);
      if (query >= search.queries.rows) continue;
      const float half_norm = search.query_panel.half_norms[query];
#pragma unroll
      for (float& key : tile.keys[r]) key += half_norm;
      limits[r] = search.settle(query, tile.keys[r], first_row, limits[r]);
    }
  }
}

// A warp owns a query, and each lane measures one row at a time.
template <class T>
__global__ void __launch_bounds__(kBlock) sparse_knn_kernel(Search<T, Csr<T>> search) {
  const int64_t query = warp_in_grid();
  if (query >= search.queries.rows) return;
  const BestRows<T> best(search.out, query);
  best.clear();
  for (int64_t first = 0; first < search.rows.rows; first += kWarp) {
    const int64_t row = first + lane();
    Candidate<T> own{infinity<T>(), int32_t(row)};
    if (row < search.rows.rows && !(search.self && row == query)) {
      own.key = T(sparse_distance<double>(search.queries, query, search.rows, row, search.weights));
      if (own.key != own.key) own.key = infinity<T>();
    }
    while (__any_sync(kAllLanes, own < best.worst())) {
      const Candidate<T> next = least_in_warp(own);
      if (next.index == own.index) own.key = infinity<T>();
      best.offer(next);
    }
  }
}

template <class T>
struct LargestValue {
  const T* values;
  double* out;

  __device__ double cell(int64_t i, int64_t) const { return values[i]; }
  __device__ void finish(int64_t, double largest) const { *out = largest; }
};

}  // namespace dagefast::cuda
