// Seeded property tests of every kernel, without Python: for the sanitizers, and for instruction
// sets that run only under emulation. Usage: kernel_tests [cases [instruction set]]
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <set>
#include <string>

#include "convolution_checks.h"
#include "dage_checks.h"
#include "learner_checks.h"
#include "reference.h"

namespace dagefast::testing {
namespace {

template <class T, class Rows>
void check_feature_kernels(const FeatureKernels<T, Rows, int>& kernels, const Table<T>& x,
                           Rows x_view, const Table<T>& y, Rows y_view, Random& random) {
  std::vector<T> weights(x.cols);
  for (T& weight : weights) weight = T(pick(random, {0, 1, 1, 2, 8})) / 4;

  for (const bool self : {true, false}) {
    const Table<T>& queries = self ? x : y;
    const int64_t k = std::min(pick(random, {1, 2, 7, 10, 40}), x.rows - self);
    std::vector<T> distances(queries.rows * k);
    const auto indices =
        at_any_thread_count<int64_t>(queries.rows * k, [&](auto* out, int threads) {
          kernels.knn(x_view, self ? nullptr : &y_view, weights.data(), {out, distances.data(), k},
                      threads);
        });
    for (int64_t q = 0; q < queries.rows; ++q) {
      const auto want = ranking(x, queries, q, weights, self ? q : -1);
      for (int64_t at = 0; at < k; ++at) {
        EXPECT(indices[q * k + at] == want[at].second);
        EXPECT(close<T>(distances[q * k + at], want[at].first, 0));
      }
    }
  }

  const int64_t count = pick(random, {0, 1, 7, 1500});
  std::vector<int32_t> heads(count), tails(count);
  std::vector<T> grad(count);
  for (int64_t e = 0; e < count; ++e) {
    heads[e] = int32_t(random() % x.rows);
    tails[e] = int32_t(random() % y.rows);
    grad[e] = T(uniform(random));
  }
  const Edges edges{heads.data(), tails.data(), count};
  const auto lengths = at_any_thread_count<T>(count, [&](T* out, int threads) {
    kernels.edge_distances(x_view, y_view, edges, weights.data(), out, threads);
  });
  const auto slopes = at_any_thread_count<T>(x.cols, [&](T* out, int threads) {
    kernels.bandwidth_gradient(x_view, y_view, edges, grad.data(), out, threads);
  });
  std::vector<double> want(x.cols);
  for (int64_t e = 0; e < count; ++e) {
    EXPECT(close<T>(lengths[e], distance(x, heads[e], y, tails[e], weights), 0));
    for (int64_t m = 0; m < x.cols; ++m) {
      const double gap = x.at(heads[e], m) - y.at(tails[e], m);
      want[m] += grad[e] * gap * gap;
    }
  }
  for (int64_t m = 0; m < x.cols; ++m) EXPECT(close<T>(slopes[m], want[m], 0));
}

template <class T>
void check_features(const Kernels<T, int>& kernels, Random& random) {
  const int64_t d = pick(random, {1, 2, 3, 7, 16, 17, 33, 65, 131, 259});
  const int64_t kind = random() % 5;
  const auto draw = [&]() -> double {
    if (kind == 0) return double(random() % 3);                // ties
    if (kind == 1) return 1;                                   // one row, repeated
    if (kind == 2) return random() % 8 ? 0 : uniform(random);  // mostly zeros
    if (kind == 3) return 4'200'000 + double(random() % 16);   // far from the origin
    return uniform(random) - 0.5;
  };
  Table<T> x(pick(random, {2, 3, 11, 24, 25, 49, 97, d < 8 ? 400 : 150}), d, draw);
  const Table<T> y(pick(random, {1, 5, 13, 50}), d, draw);
  if (kind == 3) {  // two groups far apart, so that no centre suits both
    for (int64_t i = 0; i < x.rows; i += 2) x.at(i, 0) *= -1;
  }
  const SparseTable<T> sparse_x(x), sparse_y(y);
  check_feature_kernels(kernels.dense, x, x.view(), y, y.view(), random);
  check_feature_kernels(kernels.sparse, x, sparse_x.view(), y, sparse_y.view(), random);
}

struct Graph {
  std::vector<int64_t> indptr, edge_ids;
  std::vector<int32_t> columns;
};

Graph check_knn_graph(const cpu::InstructionSet& set, Random& random) {
  const int64_t n = pick(random, {1, 2, 9, 257, 600}), k = pick(random, {1, 2, 11});
  const Table<int64_t> lists(n, k, [&] { return random() % n; });  // with loops and repeats
  Graph graph{std::vector<int64_t>(n + 1), std::vector<int64_t>(2 * n * k),
              std::vector<int32_t>(2 * n * k)};
  std::vector<int32_t> heads(n * k), tails(n * k);
  const int64_t edges = set.knn_graph(lists.view(),
                                      {heads.data(), tails.data(), graph.indptr.data(),
                                       graph.columns.data(), graph.edge_ids.data()},
                                      3);

  std::set<std::pair<int64_t, int64_t>> want;
  for (int64_t at = 0; at < n * k; ++at) {
    if (at / k == lists.values[at]) continue;
    want.emplace(at / k, lists.values[at]);
    want.emplace(lists.values[at], at / k);
  }
  EXPECT(graph.indptr[n] == int64_t(want.size()) && 2 * edges == graph.indptr[n]);
  int64_t e = 0;
  for (const auto& [i, j] : want) {
    EXPECT(graph.indptr[i] <= e && e < graph.indptr[i + 1] && graph.columns[e] == j);
    EXPECT(heads[graph.edge_ids[e]] == std::min(i, j) &&
           tails[graph.edge_ids[e]] == std::max(i, j));
    ++e;
  }
  graph.columns = {graph.columns.begin(), graph.columns.begin() + e};
  graph.edge_ids.resize(e);
  return graph;
}

// Returns P's entries.
template <class T>
std::vector<T> check_normalisation(const Kernels<T, int>& kernels, const Graph& graph,
                                   Pattern pattern, Random& random) {
  const int64_t entries = pattern.entries;
  const Table<T> by_edge(entries, 1, [&] { return 0.1 + uniform(random); });
  const Table<T> grad(entries, 1, [&] { return uniform(random); });
  std::vector<T> weights(entries);
  for (int64_t e = 0; e < entries; ++e) weights[e] = by_edge.values[graph.edge_ids[e]];
  const Csr<T> w{pattern, weights.data(), pattern.rows};
  const auto checksums = at_any_thread_count<int64_t>(
      w.rows, [&](int64_t* out, int threads) { kernels.graph_checksum(w, out, threads); });
  EXPECT(std::accumulate(checksums.begin(), checksums.end(), uint64_t{0}) == 0);
  const auto p = at_any_thread_count<T>(
      entries, [&](T* out, int threads) { kernels.normalize_graph(w, out, threads); });
  const auto slopes = at_any_thread_count<T>(entries, [&](T* out, int threads) {
    kernels.normalize_graph_gradient(w, grad.values.data(), out, threads);
  });

  const std::vector<double> g(grad.values.begin(), grad.values.end());
  std::vector<double> wide(weights.begin(), weights.end());
  double total = 0;
  for (int64_t e = 0; e < entries; ++e) total += g[e] * p[e];
  EXPECT(close<T>(total, weighted_normalised_sum(pattern, wide, g)));
  for (int64_t e = 0; e < entries; e += 1 + entries / 5) {
    wide[e] = weights[e] + 1e-4;
    const double above = weighted_normalised_sum(pattern, wide, g);
    wide[e] = weights[e] - 1e-4;
    const double below = weighted_normalised_sum(pattern, wide, g);
    wide[e] = weights[e];
    EXPECT(close<float>(slopes[e], (above - below) / 2e-4));
  }
  return p;
}

template <class T>
void check_propagation(const cpu::InstructionSet& set, const Kernels<T, int>& kernels,
                       Random& random) {
  const Graph graph = check_knn_graph(set, random);
  const int64_t n = int64_t(graph.indptr.size()) - 1, c = pick(random, {1, 2, 5, 10, 16, 33, 67});
  const Pattern pattern{graph.indptr.data(), graph.columns.data(), n, graph.indptr[n]};
  const auto entries = check_normalisation(kernels, graph, pattern, random);
  const Csr<T> p{pattern, entries.data(), n};
  const Table<T> source(n, c, [&] { return random() % 9 == 0; });
  const Table<T> start(n, c, [&] { return uniform(random); });
  const double mu = double(pick(random, {0, 50, 90})) / 100;

  const int64_t steps = pick(random, {0, 1, 4});
  const auto iterate = [&](bool history) {
    return at_any_thread_count<T>(n * c * (history ? steps + 1 : 1), [&](T* out, int threads) {
      kernels.power_iterations(p, {start.view(), source.values.data(), mu, steps, history}, out,
                               threads);
    });
  };
  const auto last = iterate(false), history = iterate(true);
  std::vector<double> want(start.values.begin(), start.values.end());
  for (int64_t t = 0; t <= steps; ++t) {
    if (t > 0) want = spread(p, want, source, mu);
    for (int64_t at = 0; at < n * c; ++at) {
      EXPECT(close<T>(history[(at / c * (steps + 1) + t) * c + at % c], want[at]));
    }
  }
  for (int64_t at = 0; at < n * c; ++at) EXPECT(close<T>(last[at], want[at]));

  const double tolerance = sizeof(T) == 4 ? 1e-5 : 1e-12;
  const T* guess = random() % 2 ? start.values.data() : nullptr;
  const auto solution = at_any_thread_count<T>(n * c, [&](T* out, int threads) {
    double residual = 1;
    kernels.fixed_point(p, {source.view(), guess, mu, tolerance, &residual}, out, threads);
    EXPECT(residual <= tolerance);
  });
  want = spread(p, {solution.begin(), solution.end()}, source, mu);
  for (int64_t at = 0; at < n * c; ++at) EXPECT(close<T>(solution[at], want[at]));

  const auto products = at_any_thread_count<T>(pattern.entries, [&](T* out, int threads) {
    kernels.edge_products(pattern, source.view(), start.view(), out, threads);
  });
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t e = pattern.indptr[i]; e < pattern.indptr[i + 1]; ++e) {
      double dot = 0;
      for (int64_t m = 0; m < c; ++m) dot += source.at(i, m) * start.at(pattern.columns[e], m);
      EXPECT(close<T>(products[e], dot));
    }
  }
}

template <class T>
void check_balancing(const Kernels<T, int>& kernels, Random& random) {
  const int64_t fits = pick(random, {1, 3}), n = pick(random, {1, 7, 70, 1100});
  const int64_t c = pick(random, {1, 2, 9, 67}), iterations = 3;
  const Table<T> scores(fits * n, c, [&] { return 0.01 + uniform(random); });
  const Table<T> priors(fits, c, [&] { return (0.5 + uniform(random)) / double(c); });
  const auto factors = at_any_thread_count<T>(fits * c, [&](T* out, int threads) {
    kernels.balancing_factors(
        {{scores.values.data(), n, c}, false, priors.values.data(), 0.7, iterations, out}, fits,
        threads);
  });
  for (int64_t fit = 0; fit < fits; ++fit) {
    std::vector<double> want(c, 1);
    for (int64_t step = 0; step < iterations; ++step) {
      std::vector<double> sums(c);
      for (int64_t i = fit * n; i < (fit + 1) * n; ++i) {
        double total = 0;
        for (int64_t m = 0; m < c; ++m) total += scores.at(i, m) * want[m];
        for (int64_t m = 0; m < c; ++m) sums[m] += scores.at(i, m) / total;
      }
      for (int64_t m = 0; m < c; ++m)
        want[m] = std::pow(priors.at(fit, m) * double(n) / sums[m], 0.7);
    }
    for (int64_t m = 0; m < c; ++m) EXPECT(close<T>(factors[fit * c + m], want[m]));
  }
}

int run(int cases, const std::string& only) {
  int passed = 0, failed = 0;
  for (const cpu::InstructionSet* set : cpu::instruction_sets()) {
    if (!only.empty() && only != set->name) continue;
    std::printf("testing %s\n", set->name);
    for (int seed = 0; seed < cases; ++seed) {
      Random random(seed);
      try {
        check_features(set->f32, random);
        check_features(set->f64, random);
        check_propagation(*set, set->f32, random);
        check_propagation(*set, set->f64, random);
        check_anchors(set->f32, random);
        check_anchors(set->f64, random);
        check_layers(set->f32, random);
        check_layers(set->f64, random);
        check_balancing(set->f32, random);
        check_balancing(set->f64, random);
        check_convolution(set->convolution_f32, random);
        check_convolution(set->convolution_f64, random);
        check_trees(*set, random);
        check_pairs_of_rows(*set, random);
        check_mixture(*set, random);
        check_stacking(*set, random);
        check_refinement(*set, random);
        check_mlp(*set, random);
        ++passed;
      } catch (const Failure& failure) {
        std::printf("%s, seed %d: %s:%d failed\n", set->name, seed, failure.file, failure.line);
        ++failed;
      }
    }
  }
  std::printf("kernels: %d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}

}  // namespace
}  // namespace dagefast::testing

int main(int argc, char** argv) {
  return dagefast::testing::run(argc > 1 ? std::atoi(argv[1]) : 60, argc > 2 ? argv[2] : "");
}
