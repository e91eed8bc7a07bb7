// Distances along given edges, and their gradient for the feature weights.
#pragma once

#include "cuda/csr.cuh"
#include "cuda/loops.cuh"
#include "cuda/row_distance.cuh"

namespace dagefast::cuda {

template <class Rows>
struct RowPairs {
  Rows x, y;
  Edges edges;
};

template <class T>
struct DenseDistances : RowPairs<Matrix<const T>> {
  const T* weights;
  T* out;

  __device__ T share(int64_t e, int member) const {
    const Edges& ends = this->edges;
    return share_of_distance<T>(this->x, ends.heads[e], this->y, ends.tails[e], weights, member,
                                kTeam);
  }
  __device__ void finish(int64_t e, T total) const { out[e] = total; }
};

template <class T>
struct SparseDistances : RowPairs<Csr<T>> {
  const T* weights;
  T* out;

  __device__ void operator()(int64_t e) const {
    const Edges& ends = this->edges;
    out[e] = sparse_distance<T>(this->x, ends.heads[e], this->y, ends.tails[e], weights);
  }
};

// The cells of an (edges, features) matrix that is never stored.
template <class T>
struct SquaredGaps : RowPairs<Matrix<const T>> {
  const T* grad;
  T* out;

  __device__ double cell(int64_t e, int64_t m) const {
    const T gap = this->x.row(this->edges.heads[e])[m] - this->y.row(this->edges.tails[e])[m];
    return grad[e] * gap * gap;
  }
  __device__ void finish(int64_t m, double total) const { out[m] = T(total); }
};

// A warp owns a row of `sums`, and adds its edges to it one at a time. Within an edge, no two lanes
// meet the same feature.
template <class T>
__global__ void __launch_bounds__(kBlock)
    sparse_gaps_kernel(RowPairs<Csr<T>> pairs, const T* grad, Matrix<T> sums) {
  if (warp_in_grid() >= sums.rows) return;
  const Csr<T>&x = pairs.x, &y = pairs.y;
  T* own = sums.row(warp_in_grid());
  for (int64_t m = lane(); m < sums.cols; m += kWarp) own[m] = 0;
  for (int64_t e = warp_in_grid(); e < pairs.edges.count; e += sums.rows) {
    __syncwarp();  // another lane may have had this feature last
    const int64_t i = pairs.edges.heads[e], j = pairs.edges.tails[e];
    for (int64_t at = x.indptr[i] + lane(); at < x.indptr[i + 1]; at += kWarp) {
      const int64_t other = find_entry(y, j, x.columns[at]);
      const T gap = x.values[at] - (other < 0 ? 0 : y.values[other]);
      own[x.columns[at]] += grad[e] * gap * gap;
    }
    for (int64_t at = y.indptr[j] + lane(); at < y.indptr[j + 1]; at += kWarp) {
      if (find_entry(x, i, y.columns[at]) < 0) {
        own[y.columns[at]] += grad[e] * y.values[at] * y.values[at];
      }
    }
  }
}

template <class T>
struct ColumnTotals {
  Matrix<T> sums;
  T* out;

  __device__ double cell(int64_t i, int64_t m) const { return sums.row(i)[m]; }
  __device__ void finish(int64_t m, double total) const { out[m] = T(total); }
};

}  // namespace dagefast::cuda
