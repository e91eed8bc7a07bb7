// Launchers for the operations on rows of features.
#pragma once

#include <numeric>

#include "cuda/edge_distances.cuh"
#include "cuda/knn.cuh"
#include "cuda/launch/grids.h"

namespace dagefast::cuda {

template <class T>
double largest_coordinate(const Stream& stream, const CentredRows<T>& rows) {
  double* reach = stream.scratch<double>(rows.x.cols);
  ColumnReducer(stream, rows.x.rows, rows.x.cols).run<Largest>(ColumnReach<T>{rows, reach});
  const std::vector<double> found = fetch(stream, reach, rows.x.cols);
  return *std::max_element(found.begin(), found.end());
}

template <class T>
void dense_knn(Matrix<const T> rows, const Matrix<const T>* queries, const T* weights,
               Neighbours<T> out, const Stream& stream) {
  using Tile = ProductTile<float>;
  const Matrix<const T> asked = queries ? *queries : rows;
  double *centre = stream.scratch<double>(2 * rows.cols), *roots = centre + rows.cols;
  for_each(stream, rows.cols, ChooseCentre<T>{rows, weights, centre, roots});
  const auto reach = [&](const Matrix<const T>& x) {
    return largest_coordinate(stream, CentredRows<T>{x, centre, roots, 1});
  };
  const BoundUnits<T> units(std::max(reach(rows), queries ? reach(asked) : 0), rows.cols,
                            rows.cols);

  const auto pack = [&](const Matrix<const T>& x, int side) {
    const CentredRows<T> scaled{x, centre, roots, units.scale()};
    const Panel<float> panel = allocate_panel<float>(stream, x.rows, x.cols, side);
    fill_panel(stream, scaled, panel);
    team_sums(stream, panel.rows, HalfNorms<T>{scaled, units, panel.half_norms});
    return panel;
  };
  const Panel<float> row_panel = pack(rows, Tile::kColumns);
  const Panel<float> query_panel = queries ? pack(asked, Tile::kRows) : row_panel;
  const int64_t tiles = row_panel.rows / Tile::kColumns;
  int64_t jump = tiles * 5 / 8 + 1;
  while (std::gcd(jump, tiles) != 1) ++jump;
  launch(
      stream, dense_knn_kernel<T>, ceil_div(asked.rows, Tile::kRows),
      DenseSearch<T>{{rows, asked, !queries, weights, out}, row_panel, query_panel, units, jump});
}

template <class T>
void sparse_knn(Csr<T> rows, const Csr<T>* queries, const T* weights, Neighbours<T> out,
                const Stream& stream) {
  const Csr<T> asked = queries ? *queries : rows;
  launch(stream, sparse_knn_kernel<T>, ceil_div(asked.rows, kWarps),
         Search<T, Csr<T>>{rows, asked, !queries, weights, out});
  double* largest = stream.scratch<double>(1);
  ColumnReducer(stream, asked.rows * out.k, 1)
      .run<Largest>(LargestValue<T>{out.distances, largest});
  if (!std::isfinite(fetch(stream, largest, 1)[0])) {
    throw std::overflow_error("the squared distances are too large for their type");
  }
}

template <class T>
void dense_edge_distances(Matrix<const T> x, Matrix<const T> y, Edges edges, const T* weights,
                          T* out, const Stream& stream) {
  team_sums(stream, edges.count, DenseDistances<T>{{x, y, edges}, weights, out});
}

template <class T>
void sparse_edge_distances(Csr<T> x, Csr<T> y, Edges edges, const T* weights, T* out,
                           const Stream& stream) {
  for_each(stream, edges.count, SparseDistances<T>{{x, y, edges}, weights, out});
}

template <class T>
void dense_bandwidth_gradient(Matrix<const T> x, Matrix<const T> y, Edges edges, const T* grad,
                              T* out, const Stream& stream) {
  ColumnReducer(stream, edges.count, x.cols).run<Sum>(SquaredGaps<T>{{x, y, edges}, grad, out});
}

template <class T>
void sparse_bandwidth_gradient(Csr<T> x, Csr<T> y, Edges edges, const T* grad, T* out,
                               const Stream& stream) {
  constexpr int64_t kMostSums = 1 << 24, kEdgesOfWarp = 64;
  const int64_t warps =
      std::max<int64_t>(1, std::min(edges.count / kEdgesOfWarp, kMostSums / x.cols));
  const Matrix<T> sums{stream.scratch<T>(warps * x.cols), warps, x.cols};
  launch(stream, sparse_gaps_kernel<T>, ceil_div(warps, kWarps), RowPairs<Csr<T>>{x, y, edges},
         grad, sums);
  ColumnReducer(stream, warps, x.cols).run<Sum>(ColumnTotals<T>{sums, out});
}

}  // namespace dagefast::cuda
