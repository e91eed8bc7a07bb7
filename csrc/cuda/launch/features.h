// Launchers for the operations on rows of features: along edges, and down trees.
#pragma once

#include "cuda/edge_distances.cuh"
#include "cuda/launch/grids.h"
#include "cuda/refine_neighbours.cuh"
#include "cuda/tree_leaves.cuh"

namespace dagefast::cuda {

template <class T>
void edge_distances(Matrix<const T> x, Matrix<const T> y, Edges edges, const T* weights, T* out,
                    const Stream& stream) {
  team_sums(stream, edges.count, DenseDistances<T>{{x, y, edges}, weights, out});
}

template <class T>
void edge_distances(Csr<T> x, Csr<T> y, Edges edges, const T* weights, T* out,
                    const Stream& stream) {
  for_each(stream, edges.count, SparseDistances<T>{{x, y, edges}, weights, out});
}

template <class T>
void bandwidth_gradient(Matrix<const T> x, Matrix<const T> y, Edges edges, const T* grad, T* out,
                        const Stream& stream) {
  ColumnReducer(stream, edges.count, x.cols).run<Sum>(SquaredGaps<T>{{x, y, edges}, grad, out});
}

template <class T>
void bandwidth_gradient(Csr<T> x, Csr<T> y, Edges edges, const T* grad, T* out,
                        const Stream& stream) {
  constexpr int64_t kMostSums = 1 << 24, kEdgesOfWarp = 64;
  const int64_t warps =
      std::max<int64_t>(1, std::min(edges.count / kEdgesOfWarp, kMostSums / x.cols));
  const Matrix<T> sums{stream.scratch<T>(warps * x.cols), warps, x.cols};
  launch(stream, sparse_gaps_kernel<T>, ceil_div(warps, kWarps), RowPairs<Csr<T>>{x, y, edges},
         grad, sums);
  ColumnReducer(stream, warps, x.cols).run<Sum>(ColumnTotals<T>{sums, out});
}

inline void tree_leaves(Matrix<const float> x, Trees trees, int32_t* out, const Stream& stream) {
  for_each(stream, trees.count * x.rows, WalkTrees{x, trees, out});
}

inline void refine_neighbours(Refinement problem, const Stream& stream) {
  for_each(stream, problem.x.rows, RefineRows{problem});
}

}  // namespace dagefast::cuda
