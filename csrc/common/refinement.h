// The arguments of refine_neighbours, and the list that both devices keep for a row.
#pragma once

#include <limits>

#include "common/views.h"

namespace dagefast {

struct Refinement {
  Matrix<const float> x;
  const float* weights;              // (d)
  Matrix<const int32_t> candidates;  // (n, m) rows of x, or -1 for none
  bool two_hops;                     // whether the candidates' candidates count too
  Matrix<int32_t> indices;           // (n, k) out
  float* distances;                  // (n, k) out

  // Calls visit(row) for each candidate of row i, repeats and all.
  template <class Visit>
  DAGEFAST_INLINE void for_each_candidate(int64_t i, const Visit& visit) const {
    for (int64_t slot = 0; slot < candidates.cols; ++slot) {
      const int32_t j = candidates.row(i)[slot];
      if (j < 0) continue;
      if (j != i) visit(j);
      for (int64_t next = 0; two_hops && next < candidates.cols; ++next) {
        const int32_t far = candidates.row(j)[next];
        if (far >= 0 && far != i) visit(far);
      }
    }
  }

  DAGEFAST_INLINE void clear(int64_t i) const {
    for (int64_t at = 0; at < indices.cols; ++at) {
      indices.row(i)[at] = -1;
      distances[i * indices.cols + at] = kInfinity;
    }
  }

  // Inserts a row by (distance, index), unless the list has it or has k nearer ones.
  DAGEFAST_INLINE void offer(int64_t i, int32_t row, float distance) const {
    int32_t* rows = indices.row(i);
    float* keys = distances + i * indices.cols;
    int64_t to = indices.cols;
    while (to > 0 && (distance < keys[to - 1] || (distance == keys[to - 1] && row < rows[to - 1])))
      --to;
    if (to == indices.cols || (to > 0 && rows[to - 1] == row)) return;
    for (int64_t at = indices.cols - 1; at > to; --at) {
      rows[at] = rows[at - 1];
      keys[at] = keys[at - 1];
    }
    rows[to] = row;
    keys[to] = distance;
  }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
};

}  // namespace dagefast
