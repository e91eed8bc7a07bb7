// Launchers for the operations on graphs.
#pragma once

#include "cuda/edge_products.cuh"
#include "cuda/fixed_point.cuh"
#include "cuda/graph_checksum.cuh"
#include "cuda/launch/grids.h"
#include "cuda/normalize_graph.cuh"
#include "cuda/power_iterations.cuh"

namespace dagefast::cuda {

template <class T>
void graph_checksum(Csr<T> w, int64_t* out, const Stream& stream) {
  team_sums(stream, w.rows, RowChecksums<T>{w, out});
}

template <class T>
void normalize_graph(Csr<T> w, T* out, const Stream& stream) {
  double* scale = stream.scratch<double>(w.rows);
  team_sums(stream, w.rows, InverseRootDegrees<T>{w, scale});
  for_each(stream, w.entries, NormalizedEntries<T>{w, scale, out});
}

template <class T>
void normalize_graph_gradient(Csr<T> w, const T* grad, T* out, const Stream& stream) {
  double *scale = stream.scratch<double>(w.rows), *through_degree = stream.scratch<double>(w.rows);
  team_sums(stream, w.rows, InverseRootDegrees<T>{w, scale});
  team_sums(stream, w.rows, ThroughDegrees<T>{w, scale, grad, through_degree});
  for_each(stream, w.entries, EntryGradients<T>{w, scale, through_degree, grad, out});
}

template <class T>
void edge_products(Pattern pattern, Matrix<const T> left, Matrix<const T> right, T* out,
                   const Stream& stream) {
  team_sums(stream, pattern.entries, EdgeProducts<T>{pattern, left, right, out});
}

// With the widest packs, of at most N values, that the columns and the addresses allow.
template <class T, int N = Pack<T>::kSize>
void power_iterations(Csr<T> p, PowerSeries<T> series, T* out, const Stream& stream) {
  const int64_t n = p.rows, c = series.start.cols, last = series.iterations;
  if constexpr (N > 1) {
    const auto addresses =
        std::uintptr_t(series.start.data) | std::uintptr_t(series.source) | std::uintptr_t(out);
    if (c % N != 0 || addresses % sizeof(Pack<T, N>) != 0) {
      return power_iterations<T, N / 2>(p, series, out, stream);
    }
  }
  T* spare = series.history || last < 2 ? nullptr : stream.scratch<T>(n * c);
  const auto place_of = [&](int64_t t) -> Scores<T> {
    if (series.history) return {out + t * c, (last + 1) * c};
    return {(last - t) % 2 ? spare : out, c};
  };
  if (series.history || last == 0)
    for_each(stream, n * c, CopyScores<T>{series.start, place_of(0)});
  Scores<const T> previous{series.start.data, c};
  for (int64_t t = 1; t <= last; ++t) {
    const Scores<T> next = place_of(t);
    for_each(stream, n * c / N,
             PowerStep<T, N>{p, T(series.mu), {series.source, n, c}, previous, next});
    previous = {next.data, next.stride};
  }
}

template <class T>
double fixed_point(Csr<T> p, LinearSystem<T> system, T* out, const Stream& stream) {
  constexpr int kStepsBetweenLooks = 8;  // each look waits for the device
  const int64_t n = p.rows, c = system.source.cols;
  const auto vectors = [&] { return Matrix<double>{stream.scratch<double>(n * c), n, c}; };
  const Solver<T> solver{
      p, system, vectors(), vectors(), vectors(), vectors(), stream.scratch<ColumnState>(c)};
  const ColumnReducer reducer(stream, n, c);
  reducer.run<Largest>(MeasureSource<T>{solver});
  reducer.run<Sum>(LoadStart<T>{solver});
  reducer.run<Sum>(TrueResidual<T>{solver});

  // Twice the steps in which the textbook bound reaches a double's precision, and never endless.
  const double patience = std::min(53 * std::sqrt((1 + system.mu) / (1 - system.mu)), 1e6);
  for (int steps = 1; steps < patience; ++steps) {
    reducer.run<Sum>(ChooseStep<T>{solver});
    reducer.run<Sum>(TakeStep<T>{solver});
    for_each(stream, n * c, Turn<T>{solver});
    if (steps % kStepsBetweenLooks != 0) continue;
    const auto columns = fetch(stream, solver.columns, c);
    const auto goes_on = [](const ColumnState& column) { return column.momentum > 0; };
    if (std::none_of(columns.begin(), columns.end(), goes_on)) break;
  }

  for_each(stream, n * c, WriteSolution<T>{solver, out});
  reducer.run<Sum>(TrueResidual<T>{solver});
  double worst = 0;
  for (const ColumnState& column : fetch(stream, solver.columns, c)) {
    const double error = column.size == 0 ? 0 : std::sqrt(column.norm / column.source_norm);
    if (error > worst || error != error) worst = error;
  }
  return worst;
}

}  // namespace dagefast::cuda
