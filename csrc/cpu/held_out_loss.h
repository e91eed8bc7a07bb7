// One step of PG-Learn: weigh the graph, spread the labels, rank the held-out rows, and go back
// through the adjoint system to the gradient for the feature weights.
#pragma once

#include <cmath>

#include "cpu/fixed_point.h"
#include "cpu/ranking_loss.h"
#include "cpu/rbf_graph.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// out[e] = mu (adjoint[i] . spread[j] + adjoint[j] . spread[i]) for the edge e = (i, j).
template <class T>
void gradient_for_edges(Edges edges, Matrix<const T> adjoint, Matrix<const T> spread, T mu, T* out,
                        int threads) {
  threads = threads_for(edges.count * spread.cols, threads);
  parallel_chunks(edges.count, 1024, threads, Schedule::kStatic, [=](int64_t begin, int64_t end) {
    const FlushSubnormals flush;
    for (int64_t e = begin; e < end; ++e) {
      const int32_t i = edges.heads[e], j = edges.tails[e];
      Vec<T> forth{}, back{};
      for_each_vector<T>(spread.cols, [&](int64_t c, auto read) {
        forth += read(adjoint.row(i) + c) * read(spread.row(j) + c);
        back += read(adjoint.row(j) + c) * read(spread.row(i) + c);
      });
      out[e] = mu * lane_sum<T>(forth + back);
    }
  });
}

template <class T, class Rows>
void held_out_loss(Rows rows, HeldOutLoss<T> problem, int threads) {
  const Matrix<const T> counts = problem.source_counts;
  const int64_t n = counts.rows, columns = counts.cols;
  const RbfGraph<T, Rows> graph(rows, problem, threads);
  const FixedPointSolver<T> solver(graph.matrix(), problem.mu, threads);

  double mean_degree = 0;
  for (int64_t i = 0; i < n; ++i) mean_degree += graph.degrees()[i];
  mean_degree = mean_degree / double(n) + kTiny;
  const Buffer<T> strengths(n, 1), source(n * columns), spread(n * columns);
  for (int64_t i = 0; problem.balance && i < n; ++i) {
    strengths[i] = 1 / std::sqrt(T(graph.degrees()[i] / mean_degree + kDegreeOffset));
  }
  for (int64_t i = 0; i < n; ++i) {
    for_each_vector<T>(columns, [&](int64_t c, auto read) {
      store_some(&source[i * columns + c], columns - c, strengths[i] * read(counts.row(i) + c));
    });
  }
  const LinearSystem<T> system{
      {source.data(), n, columns}, nullptr, problem.mu, problem.tolerance, nullptr};
  solver.solve(system, spread.data());

  const RankingLoss<T> ranking(problem, spread.data());
  problem.out[0] = T(ranking.loss());
  problem.out[1] = T(ranking.right());
  if (!problem.with_gradient) return;

  // The system is symmetric, and so its own adjoint.
  const Buffer<T> adjoint(n * columns), for_edges(graph.edges().count);
  std::memset(source.data(), 0, n * columns * sizeof(T));
  ranking.add_gradient(source.data());
  solver.solve(system, adjoint.data());
  gradient_for_edges<T>(graph.edges(), {adjoint.data(), n, columns}, {spread.data(), n, columns},
                        T(problem.mu), for_edges.data(), threads);

  const Buffer<double> for_degrees(n, 0);  // through the strengths
  for (int64_t i = 0; problem.balance && i < n; ++i) {
    Vec<T> for_strength{};
    for_each_vector<T>(columns, [&](int64_t c, auto read) {
      for_strength += read(counts.row(i) + c) * read(&adjoint[i * columns + c]);
    });
    const double strength = strengths[i];
    for_degrees[i] = lane_sum<T>(for_strength) * strength * strength * strength / -2 / mean_degree;
  }
  graph.differentiate(for_edges.data(), for_degrees.data(), problem.out + 2);
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
