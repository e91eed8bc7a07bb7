// The CPU kernels' interface.
//
// kernels.cpp is compiled once for each instruction set and fills these tables; dispatch.cpp says
// which of them this processor can run. Callers check shapes and indices, and own all outputs.
//
// A result never depends on `threads`: sums run over chunks that the input alone determines, and
// neighbours are defined by a total order.
#pragma once

#include <vector>

#include "common/contexts.h"
#include "common/sparse_batch.h"
#include "common/views.h"

namespace dagefast::cpu {

// Row q lists query q's neighbours by (distance, index).
template <class T>
struct Neighbours {
  int64_t* indices;  // (queries, k)
  T* distances;      // (queries, k)
  int64_t k;
};

// Room for the union of n × k directed edges: n k edges and 2 n k entries at the most.
struct GraphBuffers {
  int32_t* heads;  // (edges) sorted by (head, tail), with head < tail
  int32_t* tails;
  int64_t* indptr;    // (n + 1)
  int32_t* columns;   // (entries)
  int64_t* edge_ids;  // (entries) the edge that each entry stands for
};

// F <- mu P F + source, `iterations` times from F = start.
template <class T>
struct PowerSeries {
  Matrix<const T> start;  // (n, c)
  const T* source;        // (n, c)
  double mu;
  int64_t iterations;
  bool history;  // write every iterate, the start too, as (n, iterations + 1, c)
};

// (I - mu P) F = source, to a relative residual of `tolerance` in each column.
template <class T>
struct LinearSystem {
  Matrix<const T> source;  // (n, c)
  const T* start;          // (n, c), or null for zeros
  double mu;
  double tolerance;
};

// Either count may be 0.
template <class T>
struct AnchorGraph {
  int64_t* nearest;   // (n, s) by (distance, index)
  T* weights;         // (n, s) exp(-distance^2 / (2 beta^2)), over the row's sum
  int64_t* farthest;  // (n, o) in ascending order of index
  int64_t s;
  int64_t o;
  double beta;
};

// Kernels on rows of features, dense or sparse, under sum_m weights[m] (x_m - y_m)^2.
template <class T, class Rows>
struct FeatureKernels {
  // With null `queries` the rows are the queries, and none is its own neighbour.
  // Throws std::overflow_error if a distance may not fit in T.
  void (*knn)(Rows rows, const Rows* queries, const T* weights, Neighbours<T> out, int threads);
  // out[e] = the distance from x[heads[e]] to y[tails[e]].
  void (*edge_distances)(Rows x, Rows y, Edges edges, const T* weights, T* out, int threads);
  // out[m] = sum_e grad[e] (x[heads[e], m] - y[tails[e], m])^2.
  void (*bandwidth_gradient)(Rows x, Rows y, Edges edges, const T* grad, T* out, int threads);
};

template <class T>
struct Kernels {
  FeatureKernels<T, Matrix<const T>> dense;
  FeatureKernels<T, Csr<T>> sparse;
  // The entries of P = D^-1/2 W D^-1/2, where D holds the row sums of W.
  void (*normalize_graph)(Csr<T> w, T* out, int threads);
  // The gradient for W's entries, given that for P's.
  void (*normalize_graph_gradient)(Csr<T> w, const T* grad, T* out, int threads);
  void (*power_iterations)(Csr<T> p, PowerSeries<T> series, T* out, int threads);
  // P is symmetric and mu P has no eigenvalue above mu. Returns the largest relative residual.
  double (*fixed_point)(Csr<T> p, LinearSystem<T> system, T* out, int threads);
  // out[entry (i, j)] = left[i] . right[j].
  void (*edge_products)(Pattern pattern, Matrix<const T> left, Matrix<const T> right, T* out,
                        int threads);
  // Rows and anchors are scaled to unit length. One that is zero or not finite counts as zero.
  void (*anchor_graph)(Matrix<const T> x, Matrix<const T> anchors, AnchorGraph<T> out, int threads);
  void (*sample_contexts)(ContextSampler<T> sampler, int threads);
  // student *= 1 - decay, and then teacher = alpha teacher + (1 - alpha) student.
  void (*update_teacher)(T* student, T* teacher, int64_t size, double decay, double alpha,
                         int threads);
  // out = batch weights, and out = batch^T grad.
  void (*sparse_product)(SparseBatch<T> batch, Matrix<const T> weights, T* out, int threads);
  void (*sparse_product_gradient)(SparseBatch<T> batch, Matrix<const T> grad, T* out);
};

struct InstructionSet {
  const char* name;
  Kernels<float> f32;
  Kernels<double> f64;
  // The union of the edges (i, neighbours[i, :]), without self-loops. Returns the number of edges.
  int64_t (*knn_graph)(Matrix<const int64_t> neighbours, GraphBuffers out, int threads);
};

// The instruction sets that are built in and that this processor runs, fastest first.
std::vector<const InstructionSet*> instruction_sets();

}  // namespace dagefast::cpu
