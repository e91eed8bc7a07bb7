// Checks of DAGE's kernels, for kernel_tests.cpp.
#pragma once

#include "reference.h"

namespace dagefast::testing {

template <class T>
void check_sampler(const Kernels<T, int>& kernels, const AnchorGraph<T>& graph, int64_t n,
                   int64_t m, Random& random) {
  const Table<int64_t> own(n, 1, [&] { return pick(random, {-1, 0, 1}); });
  const Table<int64_t> theirs(m, 1, [&] { return pick(random, {-1, 0, 1}); });
  const int64_t key[2] = {int64_t(random() % 100), 3};
  const bool by_graph = random() % 2;
  std::vector<T> signs(n);
  const auto contexts = at_any_thread_count<int64_t>(n, [&](int64_t* out, int threads) {
    kernels.sample_contexts({{graph.nearest, n, graph.s},
                             graph.weights,
                             {graph.farthest, n, graph.o},
                             own.values.data(),
                             theirs.values.data(),
                             m,
                             0.5,
                             double(by_graph),
                             key,
                             out,
                             signs.data()},
                            threads);
  });
  for (int64_t i = 0; i < n; ++i) {
    const auto is_in = [&](const int64_t* lists, int64_t size) {
      return std::count(lists + i * size, lists + (i + 1) * size, contexts[i]) == 1;
    };
    EXPECT(0 <= contexts[i] && contexts[i] < m);
    if (signs[i] == 0) continue;
    if (!by_graph) {
      EXPECT((own.values[i] == theirs.values[contexts[i]]) == (signs[i] > 0));
    } else if (signs[i] < 0 && graph.o > 0) {
      EXPECT(is_in(graph.farthest, graph.o));
    } else {
      EXPECT(is_in(graph.nearest, graph.s) == (signs[i] > 0));
    }
  }
}

template <class T>
void check_anchors(const Kernels<T, int>& kernels, Random& random) {
  const int64_t n = pick(random, {1, 7, 9, 150}), m = pick(random, {1, 2, 15, 49, 64, 200});
  const int64_t d = pick(random, {1, 3, 16, 33}), has_ties = random() % 2;
  const auto draw = [&] { return has_ties ? double(random() % 3) - 1 : uniform(random) - 0.5; };
  const Table<T> x(n, d, draw), anchors(m, d, draw);
  const int64_t s = std::min(pick(random, {1, 5, 40}), m);
  const int64_t o = std::min(pick(random, {0, 1, 100}), m);
  std::vector<int64_t> nearest(n * s), farthest(n * o);
  auto weights = at_any_thread_count<T>(n * s, [&](T* out, int threads) {
    kernels.anchor_graph(x.view(), anchors.view(),
                         {nearest.data(), out, farthest.data(), s, o, 0.5}, threads);
  });
  for (int64_t i = 0; i < n; ++i) {
    std::vector<double> distances(m);
    for (int64_t j = 0; j < m; ++j) distances[j] = unit_distance(x, i, anchors, j);
    std::vector<double> sorted = distances;
    std::sort(sorted.begin(), sorted.end());
    double total = 0;
    for (int64_t at = 0; at < s; ++at) total += std::exp(-2 * sorted[at]);
    for (int64_t at = 0; at < s; ++at) {
      EXPECT(close<T>(distances[nearest[i * s + at]], sorted[at]));
      EXPECT(std::count(&nearest[i * s], &nearest[i * s] + s, nearest[i * s + at]) == 1);
      EXPECT(close<T>(weights[i * s + at], std::exp(-2 * sorted[at]) / total));
    }
    for (int64_t at = i * o; at < (i + 1) * o; ++at) {
      EXPECT(distances[farthest[at]] > sorted[m - o] - 1e-5);
      EXPECT(at == i * o || farthest[at - 1] < farthest[at]);
    }
  }
  check_sampler(kernels, {nearest.data(), weights.data(), farthest.data(), s, o, 0.5}, n, m,
                random);
}

template <class T>
void check_layers(const Kernels<T, int>& kernels, Random& random) {
  const int64_t d = pick(random, {1, 9, 70}), width = pick(random, {1, 7, 16, 26});
  const Table<T> x(20, d, [&] { return random() % 4 ? 0 : uniform(random); });
  const SparseTable<T> sparse(x);
  const Table<int64_t> ids(pick(random, {1, 33, 100}), 1, [&] { return random() % 20; });
  const auto draw = [&] { return uniform(random); };
  const Table<T> weights(d, width, draw), grad(ids.rows, width, draw);
  const int64_t key[2] = {1, 2};
  const SparseBatch<T> batch{sparse.view(), ids.values.data(), ids.rows, 0, key};
  const auto product = at_any_thread_count<T>(ids.rows * width, [&](T* out, int threads) {
    kernels.sparse_product(batch, weights.view(), out, threads);
  });
  std::vector<T> slopes(d * width);
  kernels.sparse_product_gradient(batch, grad.view(), slopes.data(), 1);
  std::vector<double> want_product(product.size()), want_slopes(slopes.size());
  for (int64_t slot = 0; slot < ids.rows; ++slot) {
    for (int64_t at = 0; at < d * width; ++at) {
      const double value = x.at(ids.values[slot], at / width);
      want_product[slot * width + at % width] += value * weights.values[at];
      want_slopes[at] += value * grad.at(slot, at % width);
    }
  }
  for (size_t at = 0; at < product.size(); ++at) EXPECT(close<T>(product[at], want_product[at]));
  for (size_t at = 0; at < slopes.size(); ++at) EXPECT(close<T>(slopes[at], want_slopes[at]));

  std::vector<T> student = weights.values, teacher = slopes;
  const double alpha = 0.9;
  kernels.update_teacher({student.data(), teacher.data(), d * width, 0.25, &alpha}, 3);
  for (int64_t at = 0; at < d * width; ++at) {
    EXPECT(close<T>(student[at], 0.75 * weights.values[at]));
    EXPECT(close<T>(teacher[at], 0.9 * slopes[at] + 0.1 * student[at]));
  }
}

}  // namespace dagefast::testing
