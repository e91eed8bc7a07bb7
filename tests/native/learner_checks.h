// AutoLabeler's kernels. tests/ops compares them with their twins; these checks take them to every
// instruction set and through the sanitizers, by plain loops or by what their results must satisfy.
#pragma once

#include <algorithm>
#include <set>

#include "reference.h"

namespace dagefast::testing {

// Trees without limits give each label that they have seen a leaf of its own class.
inline void check_trees(const cpu::InstructionSet& set, Random& random) {
  const int64_t n = pick(random, {1, 5, 70, 900}), d = pick(random, {1, 3, 20}), count = 4;
  const int64_t c = pick(random, {1, 2, 19, 70}), room = count * (2 * n - 1), key[] = {7, 1};
  const Table<float> x(n, d, [&] { return uniform(random); });
  const Matrix<const float> rows{x.values.data(), n, d};
  std::vector<int64_t> classes(n);
  for (int64_t i = 0; i < n; ++i) classes[i] = i * c / n;
  std::vector<int32_t> weights(count * n), roots(count), feature(room), children(2 * room);
  for (int32_t& weight : weights) weight = int32_t(random() % 4);
  std::vector<float> threshold(room);
  const TreeTraining training{
      rows, classes.data(), {weights.data(), count, n}, key, 2, random() % 2 == 0, n, n};
  int64_t n_leaves = 0;
  const auto leaves = at_any_thread_count<int32_t>(count * n, [&](int32_t* out, int threads) {
    set.learners.grow_trees(
        training, {roots.data(), feature.data(), threshold.data(), children.data(), &n_leaves},
        threads);
    set.tree_leaves(
        rows, {roots.data(), feature.data(), threshold.data(), children.data(), count, n_leaves, n},
        out, threads);
  });
  std::vector<int64_t> first_label(n_leaves, -1);
  for (int64_t at = 0; at < count * n; ++at) {
    EXPECT(leaves[at] < n_leaves);
    if (weights[at] == 0) continue;
    int64_t& first = first_label[leaves[at]];
    if (first < 0) first = at % n;
    EXPECT(classes[first] == classes[at % n] ||
           std::equal(rows.row(first), rows.row(first) + d, rows.row(at % n)));
  }

  const Table<float> values(n, c, [&] { return uniform(random); });
  const Matrix<const int32_t> found{leaves.data(), count, n};
  const auto within = at_any_thread_count<float>(n_leaves * c, [&](float* out, int threads) {
    set.learners.mean_within_leaves(found, 1, values.values.data(), {out, n_leaves, c}, threads);
  });
  const auto over = at_any_thread_count<float>(n * c, [&](float* out, int threads) {
    set.learners.mean_over_leaves(found, 1, {within.data(), n_leaves, c}, out, threads);
  });
  std::vector<double> sums(n_leaves * c), sizes(n_leaves), want(n * c);
  for (int64_t at = 0; at < count * n; ++at) {
    ++sizes[leaves[at]];
    for (int64_t k = 0; k < c; ++k) sums[leaves[at] * c + k] += values.at(at % n, k);
  }
  for (int64_t at = 0; at < count * n; ++at) {
    for (int64_t k = 0; k < c; ++k)
      want[at % n * c + k] += sums[leaves[at] * c + k] / sizes[leaves[at]] / count;
  }
  for (int64_t at = 0; at < n * c; ++at) EXPECT(close<float>(over[at], want[at]));
}

inline void check_pairs_of_rows(const cpu::InstructionSet& set, Random& random) {
  const int64_t m = pick(random, {1, 7, 110}), n = pick(random, {1, 33, 70}),
                d = pick(random, {1, 9, 200});
  const Table<float> x(m, d, [&] { return uniform(random); }),
      y(n, d, [&] { return uniform(random); });
  const auto kernel = at_any_thread_count<float>(m * n, [&](float* out, int threads) {
    set.learners.laplacian_kernel({x.values.data(), m, d}, {y.values.data(), n, d}, out, threads);
  });
  const bool is_transposed = random() % 2;
  const auto product = at_any_thread_count<float>(m * n, [&](float* out, int threads) {
    set.dense_product_f32({x.values.data(), m, is_transposed, {y.values.data(), d, n}, out},
                          threads);
  });
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      EXPECT(close<float>(kernel[i * n + j],
                          std::exp(-std::sqrt(distance(x, i, y, j, std::vector<float>(d, 1))))));
      double sum = 0;
      for (int64_t k = 0; k < d; ++k)
        sum += x.values[is_transposed ? k * m + i : i * d + k] * y.values[k * n + j];
      EXPECT(close<float>(product[i * n + j], sum));
    }
  }
}

// The responsibilities are the softmax of the linear function that is returned with them.
inline void check_mixture(const cpu::InstructionSet& set, Random& random) {
  const int64_t n = pick(random, {2, 45, 300}), d = pick(random, {1, 5, 37}),
                c = pick(random, {2, 35}), fits = 2;
  const Table<float> z(n, d, [&] { return uniform(random) - 0.5; });
  const Table<float> given(fits * c, 2, [&] { return 1 + random() % 3; });
  const Table<float> start(fits * c, n, [&] { return uniform(random); });
  std::vector<float> covariance(d * d), priors(c, 1.f / float(c)), coef(fits * c * d),
      intercept(fits * c);
  for (int64_t m = 0; m < d; ++m) covariance[m * d + m] = 10;
  const int64_t nodes[] = {0, n - 1};
  const float* first = random() % 2 ? start.values.data() : nullptr;
  const auto proba = at_any_thread_count<float>(fits * c * n, [&](float* out, int threads) {
    set.learners.mixture_em({{z.values.data(), n, d},
                             covariance.data(),
                             nodes,
                             given.values.data(),
                             first,
                             priors.data(),
                             fits,
                             c,
                             2,
                             2,
                             4,
                             0.7,
                             3,
                             3,
                             out,
                             coef.data(),
                             intercept.data()},
                            threads);
  });
  for (int64_t fit = 0; fit < fits; ++fit) {
    for (int64_t i = 0; i < n; ++i) {
      std::vector<double> terms(c);
      double total = 0;
      for (int64_t k = 0; k < c; ++k) {
        double logit = intercept[fit * c + k];
        for (int64_t m = 0; m < d; ++m) logit += coef[(fit * c + k) * d + m] * z.at(i, m);
        total += terms[k] = std::exp(logit);
      }
      for (int64_t k = 0; k < c; ++k)
        EXPECT(close<float>(proba[(fit * c + k) * n + i], terms[k] / total));
    }
  }
}

// A learner that is always right gains weight, and one that is always wrong loses it.
inline void check_stacking(const cpu::InstructionSet& set, Random& random) {
  const int64_t labels = pick(random, {5, 37}), c = pick(random, {2, 9}),
                count = pick(random, {2, 19});
  std::vector<float> gaps(count * c * labels), ones(2 * labels, 1), prior(count, 0.3f);
  for (int64_t at = 0; at < int64_t(gaps.size()); ++at) {
    const int64_t learner = at / (c * labels), k = at / labels % c;
    gaps[at] = k == 0 ? 0 : float(0.5 + uniform(random)) * (learner % 2 ? 1 : -1);
  }
  const auto weights = at_any_thread_count<float>(2 * count, [&](float* out, int threads) {
    set.learners.stacking_weights(
        {gaps.data(), {ones.data(), 2, labels}, prior.data(), count, c, 1, out}, threads);
  });
  for (int64_t at = 0; at < 2 * count; ++at) EXPECT((weights[at] > 0.3f) == (at % count % 2 == 0));
}

// On whole numbers the distances are exact, so the lists are those of a sorted set.
inline void check_refinement(const cpu::InstructionSet& set, Random& random) {
  const int64_t n = pick(random, {1, 6, 1500}), d = pick(random, {1, 19, 70}), m = 4, k = 5;
  const Table<float> x(n, d, [&] { return random() % 3; });
  const std::vector<float> weights(d, 2);
  std::vector<int32_t> candidates(n * m);
  for (int32_t& row : candidates) row = int32_t(random() % (n + 1)) - 1;
  std::vector<float> distances(n * k);
  const bool two_hops = random() % 2;
  Refinement problem{x.view(), weights.data(),  {candidates.data(), n, m}, two_hops,
                     {},       distances.data()};
  const auto found = at_any_thread_count<int32_t>(n * k, [&](int32_t* out, int threads) {
    problem.indices = {out, n, k};
    set.refine_neighbours(problem, threads);
  });
  for (int64_t i = 0; i < n; ++i) {
    std::set<std::pair<double, int32_t>> want;
    problem.for_each_candidate(i,
                               [&](int32_t j) { want.emplace(distance(x, i, x, j, weights), j); });
    auto next = want.begin();
    for (int64_t at = 0; at < k; ++at)
      EXPECT(found[i * k + at] == (next == want.end() ? -1 : next++->second));
  }
}

// Dense and sparse rows give a plain loop's logits, and training brings a row near its target.
inline void check_mlp(const cpu::InstructionSet& set, Random& random) {
  const int64_t n = pick(random, {1, 50}), d = pick(random, {1, 9, 200}),
                width = pick(random, {5, 32}), c = pick(random, {2, 35}), steps = 12, batch = 33;
  const Table<float> x(n, d, [&] { return random() % 2 * uniform(random); });
  const Table<float> first(d + 1, width, [&] { return (uniform(random) - 0.5) / double(d); }),
      second(width + 1, c, [&] { return uniform(random) - 0.5; });
  const SparseTable<float> sparse(x);
  const MlpRows rows{random() % 2 == 0, x.view(), sparse.view()};
  const auto logits_of = [&](Mlp<const float> mlp) {
    return at_any_thread_count<float>(
        n * c, [&](float* out, int threads) { set.learners.mlp_logits(rows, mlp, out, threads); });
  };
  const Mlp<const float> start{{first.view(), second.view()}, 2};
  const auto before = logits_of(start);
  for (int64_t i = 0; i < n; ++i) {
    std::vector<double> want(second.values.end() - c, second.values.end());
    for (int64_t h = 0; h < width; ++h) {
      double hidden = first.at(d, h);
      for (int64_t m = 0; m < d; ++m) hidden += x.at(i, m) * first.at(m, h);
      for (int64_t k = 0; k < c; ++k) want[k] += std::max(hidden, 0.0) * second.at(h, k);
    }
    for (int64_t k = 0; k < c; ++k) EXPECT(close<float>(before[i * c + k], want[k]));
  }

  std::vector<float> targets(n * c), rates(steps, 0.01f);
  for (int64_t i = 0; i < n; ++i) targets[i * c] = 1;
  std::vector<int64_t> batches(steps * batch);
  for (int64_t& row : batches) row = int64_t(random() % n);
  const int64_t split = (d + 1) * width;
  const auto trained =
      at_any_thread_count<float>(split + (width + 1) * c, [&](float* out, int threads) {
        set.learners.train_mlp({rows,
                                {targets.data(), n, c},
                                {batches.data(), steps, batch},
                                rates.data(),
                                0.1,
                                start,
                                {{{out, d + 1, width}, {out + split, width + 1, c}}, 2}},
                               threads);
      });
  const auto after =
      logits_of({{{trained.data(), d + 1, width}, {trained.data() + split, width + 1, c}}, 2});
  EXPECT(after[0] - after[1] > before[0] - before[1] + 0.1);
}

}  // namespace dagefast::testing
