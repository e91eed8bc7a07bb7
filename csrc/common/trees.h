// Decision trees as arrays, and what they are grown from.
#pragma once

#include "common/views.h"

namespace dagefast {

// Binary trees whose nodes are numbered together, the leaves first. A leaf is its own child.
struct Trees {
  const int32_t* roots;     // (count)
  const int32_t* feature;   // (nodes)
  const float* threshold;   // (nodes) a larger value goes to the second child
  const int32_t* children;  // (nodes, 2)
  int64_t count;
  int64_t leaves;
  int64_t depth;  // a walk takes no more steps

  DAGEFAST_INLINE int32_t step(int32_t node, const float* row) const {
    return children[2 * int64_t{node} + (row[feature[node]] > threshold[node])];
  }
};

// dagefast/ops/kernels/grow_trees.py defines how they are grown.
struct TreeTraining {
  Matrix<const float> x;          // (labels, d)
  const int64_t* classes;         // (labels) ascending
  Matrix<const int32_t> weights;  // (trees, labels) 0 where a tree does not see a label
  const int64_t* key;             // of the random numbers
  int64_t tries;                  // columns, for each split
  bool at_random;                 // a column's cut is drawn, and is not its best one
  int64_t max_leaves;
  int64_t max_depth;
};

// The arrays of `Trees`, with room for trees × (2 max_leaves - 1) nodes.
struct GrownTrees {
  int32_t* roots;
  int32_t* feature;
  float* threshold;
  int32_t* children;
  int64_t* leaves;  // out: their number
};

}  // namespace dagefast
