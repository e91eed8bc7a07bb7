// The leaf that each row reaches in each tree.
//
// A walk is a chain of dependent loads, and gathers speed it up little. A small tree is quicker to
// sweep: every split in turn moves those of a tile's rows that have arrived at it, by comparisons
// of whole vectors and with no load that depends on a row.
#pragma once

#include <algorithm>

#include "common/trees.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

class TreeWalker {
 public:
  static constexpr int kVectors = 4, kTileRows = kVectors * kLanes<float>;

  TreeWalker(const Trees& trees, Matrix<const float> x)
      : trees_(trees),
        x_(x),
        // Few rows do not repay listing the splits, nor wide ones their transposition.
        sweeps_(x.rows >= kTileRows && x.cols < 16 * trees.count),
        splits_(sweeps_ ? trees.count * kMostSplits : 0),
        counts_(trees.count, kTooLarge) {
    for (int64_t tree = 0; tree < trees.count && sweeps_; ++tree) counts_[tree] = list_splits(tree);
  }

  // out: (trees, rows).
  void visit(int64_t begin, int64_t end, int32_t* out) const {
    const int64_t tiles = sweeps_ ? ceil_div(end - begin, kTileRows) : 0;
    const Buffer<float> by_column(tiles * x_.cols * kTileRows);  // (tiles, columns, kTileRows)
    for (int64_t i = 0; i < tiles * kTileRows; ++i) {
      const float* row = x_.row(std::min(begin + i, end - 1));
      float* to = &by_column[i / kTileRows * x_.cols * kTileRows + i % kTileRows];
      for (int64_t m = 0; m < x_.cols; ++m) to[m * kTileRows] = row[m];
    }
    for (int64_t tree = 0; tree < trees_.count; ++tree, out += x_.rows) {
      if (counts_[tree] == kTooLarge) {
        for (int64_t i = begin; i < end; i += kWalks) walk(tree, i, end, out);
        continue;
      }
      for (int64_t i = begin; i < end; i += kTileRows) {
        sweep(tree, &by_column[(i - begin) * x_.cols], end - i, out + i);
      }
    }
  }

 private:
  static constexpr int kMostSplits = 24 * kLanes<float>;  // where a sweep takes as long as a walk
  static constexpr int kTooLarge = -1;
  static constexpr int kWalks = 8;  // side by side, to hide each other's latency

  struct Split {
    int32_t node, depth, feature;
    float threshold;
    int32_t children[2];
  };

  // Breadth first, so that each comes after its parent. Returns their number.
  int list_splits(int64_t tree) const {
    Split* splits = &splits_[tree * kMostSplits];
    int count = 0;
    const auto add = [&](int32_t node, int32_t depth) {
      if (node < trees_.leaves || depth == trees_.depth) return true;
      if (count == kMostSplits) return false;
      const int32_t* children = trees_.children + 2 * int64_t{node};
      splits[count++] = {
          node, depth, trees_.feature[node], trees_.threshold[node], {children[0], children[1]}};
      return true;
    };
    add(trees_.roots[tree], 0);
    for (int at = 0; at < count; ++at) {
      for (const int32_t child : splits[at].children) {
        if (!add(child, splits[at].depth + 1)) return kTooLarge;
      }
    }
    return count;
  }

  void sweep(int64_t tree, const float* tile, int64_t rows, int32_t* out) const {
    constexpr int kStep = kLanes<float>;
    Vec<int32_t> nodes[kVectors];
    for (Vec<int32_t>& part : nodes) part = splat(trees_.roots[tree]);
    const Split* split = &splits_[tree * kMostSplits];
    for (const Split* const last = split + counts_[tree]; split != last; ++split) {
      const float* values = tile + int64_t{split->feature} * kTileRows;
      const Vec<int32_t> first = splat(split->children[0]), second = splat(split->children[1]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Vec<int32_t> next = load(values + v * kStep) > split->threshold ? second : first;
        nodes[v] = nodes[v] == split->node ? next : nodes[v];
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      if (rows > v * kStep) store_some(out + v * kStep, rows - v * kStep, nodes[v]);
    }
  }

  void walk(int64_t tree, int64_t begin, int64_t end, int32_t* out) const {
    const Trees trees = trees_;
    const int64_t count = std::min<int64_t>(kWalks, end - begin);
    int32_t nodes[kWalks];
    for (int32_t& node : nodes) node = trees.roots[tree];
    int32_t highest = nodes[0];
    for (int64_t depth = 0; depth < trees.depth && highest >= trees.leaves; ++depth) {
      highest = 0;
#pragma GCC unroll 8
      for (int r = 0; r < kWalks; ++r) {
        if (r == count) break;
        nodes[r] = trees.step(nodes[r], x_.row(begin + r));
        highest = std::max(highest, nodes[r]);
      }
    }
    for (int64_t r = 0; r < count; ++r) out[begin + r] = nodes[r];
  }

  const Trees trees_;
  const Matrix<const float> x_;
  const bool sweeps_;
  const Buffer<Split> splits_;  // (trees, kMostSplits)
  const Buffer<int> counts_;    // of each tree's splits
};

inline void tree_leaves(Matrix<const float> x, Trees trees, int32_t* out, int threads) {
  const TreeWalker walker(trees, x);
  parallel_chunks(x.rows, 256, threads_for(x.rows * trees.count * 8, threads), Schedule::kDynamic,
                  [&](int64_t begin, int64_t end) { walker.visit(begin, end, out); });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
