// A thread walks one row down one tree. A warp has one tree, whose upper nodes its threads share.
#pragma once

#include "common/trees.h"
#include "cuda/loops.cuh"

namespace dagefast::cuda {

struct WalkTrees {
  Matrix<const float> x;
  Trees trees;
  int32_t* out;  // (trees, rows)

  __device__ void operator()(int64_t pair) const {
    const float* row = x.row(pair % x.rows);
    int32_t node = trees.roots[pair / x.rows];
    for (int64_t depth = 0; depth < trees.depth && node >= trees.leaves; ++depth) {
      node = trees.step(node, row);
    }
    out[pair] = node;
  }
};

}  // namespace dagefast::cuda
