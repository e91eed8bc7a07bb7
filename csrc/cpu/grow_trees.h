// Grows decision trees, one to a task. dagefast/ops/kernels/grow_trees.py defines the result.
//
// Weights and entropies are integers, so that no order of summation can change a split. A node's
// labels stay in the order of their classes, so its cost does not grow with the absent classes.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "common/random.h"
#include "common/trees.h"
#include "cpu/best_rows.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// What all trees share.
struct TreeColumns {
  TreeColumns(const TreeTraining& training, int threads)
      : labels(training.x.rows),
        values(labels * training.x.cols),
        ranks(training.at_random ? 0 : labels * training.x.cols),
        terms(entropy_terms(training.weights)) {
    parallel_chunks(training.x.cols, 16, threads, Schedule::kDynamic,
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = 0; i < labels; ++i) {
                        for (int64_t m = begin; m < end; ++m)
                          values[m * labels + i] = training.x.row(i)[m];
                      }
                      for (int64_t m = begin; m < end && !training.at_random; ++m) rank(m);
                    });
  }

  const int64_t labels;
  const Buffer<float> values;   // (d, labels)
  const Buffer<int32_t> ranks;  // (d, labels) all distinct, where best cuts are sought
  const Buffer<int64_t> terms;  // w log w, for each weight that a node can have

 private:
  static Buffer<int64_t> entropy_terms(Matrix<const int32_t> weights) {
    constexpr double kUnits = 1024;  // of a nat
    int64_t most = 0;
    for (int64_t tree = 0; tree < weights.rows; ++tree) {
      int64_t total = 0;
      for (int64_t i = 0; i < weights.cols; ++i) total += weights.row(tree)[i];
      most = std::max(most, total);
    }
    Buffer<int64_t> found(most + 1, 0);
    for (int64_t w = 2; w <= most; ++w)
      found[w] = int64_t(kUnits * double(w) * std::log(double(w)));
    return found;
  }

  void rank(int64_t column) const {
    const Buffer<Candidate<float>> sorted(labels);
    for (int32_t i = 0; i < labels; ++i) {
      const float value = values[column * labels + i];
      sorted[i] = {value == value ? value : 0, i};  // NaN cannot be sorted
    }
    std::sort(sorted.data(), sorted.data() + labels, ByKey{});
    for (int32_t at = 0; at < labels; ++at) ranks[column * labels + sorted[at].row] = at;
  }
};

// Within a tree the nodes are numbered breadth first, so split j has the children 2j + 1 and 2j
// + 2.
struct TreeNode {
  static constexpr int32_t kLeaf = -1;

  int32_t feature;
  float threshold;
};

class TreeGrower {
 public:
  TreeGrower(const TreeTraining& training, const TreeColumns& columns, int64_t tree)
      : training_(training),
        columns_(columns),
        tree_(tree),
        random_(training.key),
        weights_(training.weights.row(tree)),
        labels_(columns.labels),
        spare_(columns.labels),
        own_weights_(columns.labels),
        own_values_(columns.labels),
        own_class_(columns.labels),
        classes_(columns.labels),
        by_rank_(columns.labels),
        has_rank_(ceil_div(columns.labels, 64), 0) {}

  // Returns the number of nodes.
  int64_t grow(TreeNode* nodes) {
    const int64_t room = 2 * training_.max_leaves - 1;
    int32_t seen = 0;
    for (int32_t i = 0; i < columns_.labels; ++i) {
      labels_[seen] = i;
      seen += weights_[i] > 0;
    }
    const Buffer<Span> spans(room);
    spans[0] = {0, seen, 0};
    int64_t count = 1;
    for (int64_t node = 0; node < count; ++node) {
      const Span span = spans[node];
      nodes[node] = {TreeNode::kLeaf, 0};
      if (count == room || span.depth == training_.max_depth || !select(span)) continue;
      nodes[node] = best_split((tree_ * room + node) * training_.tries * 2);
      if (nodes[node].feature == TreeNode::kLeaf) continue;
      const int32_t middle = span.begin + partition(nodes[node]);
      spans[count++] = {span.begin, middle, span.depth + 1};
      spans[count++] = {middle, span.end, span.depth + 1};
    }
    return count;
  }

 private:
  static constexpr int64_t kNoCut = std::numeric_limits<int64_t>::max();

  struct Span {
    int32_t begin, end;  // in labels_
    int32_t depth;
  };

  // One of the classes that the selected node holds.
  struct Class {
    int32_t end;  // of its labels
    int64_t weight;
    int64_t left;   // its weight below the cut that is being tried
    int64_t terms;  // of its two sides
  };

  struct Cut {
    int64_t cost;  // the two sides' entropies, each times its weight
    float threshold;
  };

  // Makes this the node that the other methods work on. Returns whether it has several classes.
  bool select(Span span) {
    own_ = &labels_[span.begin];
    size_ = span.end - span.begin;
    const int64_t* classes = training_.classes;
    if (size_ == 0 || classes[own_[0]] == classes[own_[size_ - 1]]) return false;
    class_count_ = 0;
    weight_ = 0;
    for (int32_t at = 0; at < size_;) {
      int64_t weight = 0;
      for (const int64_t code = classes[own_[at]]; at < size_ && classes[own_[at]] == code; ++at) {
        weight += own_weights_[at] = weights_[own_[at]];
        own_class_[at] = class_count_;
      }
      classes_[class_count_++] = {at, weight, 0, 0};
      weight_ += weight;
    }
    return true;
  }

  // Each try takes two random numbers, from `counter` on.
  TreeNode best_split(int64_t counter) {
    const int64_t visit = counter + 1;  // differs for each node
    TreeNode best{TreeNode::kLeaf, 0};
    int64_t least = kNoCut;
    // No cut costs less than 0, and a column's best cut cannot beat itself.
    for (int64_t attempt = 0; attempt < training_.tries && least > 0; ++attempt, counter += 2) {
      auto column = int64_t(random_.uniform(counter) * double(training_.x.cols));
      if (attempt == 0 && (column = next_varying(column)) < 0) break;
      if (!training_.at_random && std::exchange(last_tried_[column], visit) == visit) continue;
      const double fraction = double(int32_t(random_.uniform(counter + 1) * 0x1p16)) * 0x1p-16;
      const Cut cut =
          training_.at_random ? drawn_cut(column, fraction) : best_cut(column, fraction);
      if (cut.cost >= least) continue;
      least = cut.cost;
      best = {int32_t(column), cut.threshold};
    }
    return best;
  }

  const float* values_of(int64_t column) const {
    return &columns_.values[column * columns_.labels];
  }

  // Returns -1 if the node's rows are all the same.
  int64_t next_varying(int64_t column) const {
    for (int64_t left = training_.x.cols; left > 0; --left) {
      const float* values = values_of(column);
      for (int32_t at = 1; at < size_; ++at) {
        if (values[own_[at]] != values[own_[0]]) return column;
      }
      if (++column == training_.x.cols) column = 0;
    }
    return -1;
  }

  // At least `low`, and below `high`.
  static float between(float low, float high, double fraction) {
    const auto threshold = float(low + fraction * (double(high) - low));
    return threshold < high ? threshold : low;
  }

  Cut drawn_cut(int64_t column, double fraction) const {
    const float* values = values_of(column);
    float* __restrict own_values = own_values_.data();
    float low = values[own_[0]], high = low;
    for (int32_t at = 0; at < size_; ++at) {
      const float value = own_values[at] = values[own_[at]];
      low = value < low ? value : low;
      high = value > high ? value : high;
    }
    if (!(low < high)) return {kNoCut, 0};
    const float threshold = between(low, high, fraction);
    const int64_t* terms = columns_.terms.data();
    int64_t cost = 0, left = 0;
    for (int32_t k = 0, at = 0; k < class_count_; ++k) {
      int64_t below = 0;
      for (; at < classes_[k].end; ++at)
        below += own_weights_[at] & -int32_t{own_values[at] <= threshold};
      cost -= terms[below] + terms[classes_[k].weight - below];
      left += below;
    }
    return {cost + terms[left] + terms[weight_ - left], threshold};
  }

  // The labels are sorted by setting a bit for each one's rank, and reading the bits in order.
  Cut best_cut(int64_t column, double fraction) const {
    const float* values = values_of(column);
    const int32_t* ranks = &columns_.ranks[column * columns_.labels];
    const int64_t* terms = columns_.terms.data();
    for (int32_t at = 0; at < size_; ++at) {
      const auto rank = uint32_t(ranks[own_[at]]);
      by_rank_[rank] = at;
      has_rank_[rank / 64] |= uint64_t{1} << rank % 64;
    }
    int64_t of_classes = 0;  // the sum of their terms, on both sides
    for (int32_t k = 0; k < class_count_; ++k) {
      classes_[k].left = 0;
      of_classes += classes_[k].terms = terms[classes_[k].weight];
    }
    int64_t left = 0, least = kNoCut;
    int32_t previous = 0, below = 0, above = 0;  // labels
    float previous_value = std::numeric_limits<float>::infinity();
    for (int64_t word = 0, words = ceil_div(columns_.labels, 64); word < words; ++word) {
      for (uint64_t bits = has_rank_[word]; bits != 0; bits &= bits - 1) {
        const int32_t at = by_rank_[word * 64 + __builtin_ctzll(bits)], label = own_[at];
        const int64_t cost = terms[left] + terms[weight_ - left] - of_classes;
        const bool is_better = (values[label] > previous_value) & (cost < least);
        least = is_better ? cost : least;
        below = is_better ? previous : below;
        above = is_better ? label : above;

        Class& own = classes_[own_class_[at]];
        own.left += own_weights_[at];
        const int64_t own_terms = terms[own.left] + terms[own.weight - own.left];
        of_classes += own_terms - std::exchange(own.terms, own_terms);
        left += own_weights_[at];
        previous = label;
        previous_value = values[label];
      }
      has_rank_[word] = 0;
    }
    return {least, between(values[below], values[above], fraction)};
  }

  // Moves the first child's labels to the front, each side in its order. Returns their number.
  int32_t partition(TreeNode split) const {
    const float* values = values_of(split.feature);
    int32_t first = 0, second = 0;
    for (int32_t at = 0; at < size_; ++at) {
      const int32_t label = own_[at];
      const bool is_above = values[label] > split.threshold;
      own_[first] = spare_[second] = label;
      first += !is_above;
      second += is_above;
    }
    for (int32_t at = 0; at < second; ++at) own_[first + at] = spare_[at];
    return first;
  }

  const TreeTraining training_;
  const TreeColumns& columns_;
  const int64_t tree_;
  const RandomStream random_;
  const int32_t* const weights_;
  const Buffer<int32_t> labels_, spare_;  // those that the tree sees; each node's lie together

  // The selected node.
  int32_t* own_ = nullptr;  // its labels
  int32_t size_ = 0, class_count_ = 0;
  int64_t weight_ = 0;
  const Buffer<int32_t> own_weights_;
  const Buffer<float> own_values_;
  const Buffer<int32_t> own_class_;  // a place in classes_
  const Buffer<Class> classes_;
  const Buffer<int32_t> by_rank_;  // a place in own_
  const Buffer<uint64_t> has_rank_;
  const Buffer<int64_t> last_tried_{training_.x.cols, 0};
};

// Gives the nodes of all trees the numbers that `Trees` describes.
inline void number_together(Matrix<const TreeNode> nodes, const int64_t* counts, GrownTrees out) {
  int64_t leaves = 0;
  for (int64_t tree = 0; tree < nodes.rows; ++tree) leaves += (counts[tree] + 1) / 2;
  *out.leaves = leaves;
  const Buffer<int32_t> numbers(nodes.cols);
  int32_t next_leaf = 0, next_split = int32_t(leaves);
  for (int64_t tree = 0; tree < nodes.rows; ++tree) {
    const TreeNode* own = nodes.row(tree);
    for (int64_t node = 0; node < counts[tree]; ++node) {
      numbers[node] = own[node].feature == TreeNode::kLeaf ? next_leaf++ : next_split++;
    }
    out.roots[tree] = numbers[0];
    for (int64_t node = 0, child = 1; node < counts[tree]; ++node) {
      const int64_t number = numbers[node];
      const bool is_leaf = number < leaves;
      out.feature[number] = is_leaf ? 0 : own[node].feature;
      out.threshold[number] = own[node].threshold;
      for (int side = 0; side < 2; ++side)
        out.children[2 * number + side] = numbers[is_leaf ? node : child++];
    }
  }
}

inline void grow_trees(TreeTraining training, GrownTrees out, int threads) {
  const int64_t trees = training.weights.rows, room = 2 * training.max_leaves - 1;
  threads = threads_for(trees * training.x.rows * training.tries * 16, threads);
  const TreeColumns columns(training, threads);
  const Buffer<TreeNode> nodes(trees * room);
  const Buffer<int64_t> counts(trees);
  parallel_for(trees, threads, Schedule::kDynamic, [&](int64_t tree) {
    counts[tree] = TreeGrower(training, columns, tree).grow(&nodes[tree * room]);
  });
  number_together({nodes.data(), trees, room}, counts.data(), out);
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
