// Sinkhorn's iteration, with all steps in one launch.
#pragma once

#include "common/balancing.h"
#include "cuda/grid.cuh"

namespace dagefast::cuda {

template <class T>
struct Sinkhorn : Balancing<T> {
  T* inverse_totals;  // (n) of the rows, under the factors so far

  __device__ void operator()(Grid& grid) const {
    const Matrix<const T>& x = this->scores;
    grid.for_each(x.cols, [&](int64_t c) { this->factors[c] = 1; });
    for (int64_t step = 0; step < this->iterations; ++step) {
      x.cols <= 2 * kTeam ? measure_rows<1>(grid) : measure_rows<kTeam>(grid);
      for (int64_t first = 0; first < x.cols; first += Grid::kMostColumns) {
        const int cols =
            int(x.cols - first < Grid::kMostColumns ? x.cols - first : Grid::kMostColumns);
        const int64_t c = first + Grid::own_column(cols);
        const double total = grid.reduce_columns<Sum>(
            x.rows, cols, [&](int64_t i) { return this->score(i, c) * inverse_totals[i]; });
        if (Grid::thread() >= cols) continue;
        const double wanted = this->priors[c] * double(x.rows);
        this->factors[c] = T(exp(
            this->strength * log(fmax(wanted, 1e-300) / Largest{}(total, double(kMinColumnSum)))));
      }
      Grid::sync();
    }
  }

  template <int kLanes>
  __device__ void measure_rows(Grid& grid) const {
    const Matrix<const T>& x = this->scores;
    grid.team_sums<kLanes>(
        x.rows,
        [&](int64_t i, int member) {
          T total = 0;
          for (int64_t c = member; c < x.cols; c += kLanes)
            total += this->score(i, c) * this->factors[c];
          return total;
        },
        [&](int64_t i, T total) { inverse_totals[i] = 1 / Largest{}(total, T(kMinRowSum)); });
  }
};

}  // namespace dagefast::cuda
