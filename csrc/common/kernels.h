// The kernels' interface, which every device fills in. Callers check shapes, and own all outputs.
//
// A kernel's last argument says where it runs: on how many threads, or on which GPU stream.
// A result never depends on that: sums run over chunks that the input alone determines, and
// neighbours are defined by a total order.
#pragma once

#include "common/balancing.h"
#include "common/contexts.h"
#include "common/held_out_loss.h"
#include "common/refinement.h"
#include "common/sparse_batch.h"
#include "common/trees.h"
#include "common/views.h"

namespace dagefast {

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
  double* residual;  // out: the largest relative one among the columns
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

// student *= 1 - decay, and then teacher = alpha teacher + (1 - alpha) student.
template <class T>
struct MovingAverage {
  T* student;
  T* teacher;
  int64_t size;
  double decay;
  const double* alpha;  // on the device, so that a captured CUDA graph sees it change
};

// Kernels on rows of features, dense or sparse, under sum_m weights[m] (x_m - y_m)^2.
template <class T, class Rows, class Where>
struct FeatureKernels {
  // With null `queries` the rows are the queries, and none is its own neighbour.
  // The CPU throws std::overflow_error if a distance may not fit in T. A GPU writes infinity.
  void (*knn)(Rows rows, const Rows* queries, const T* weights, Neighbours<T> out, Where);
  // out[e] = the distance from x[heads[e]] to y[tails[e]].
  void (*edge_distances)(Rows x, Rows y, Edges edges, const T* weights, T* out, Where);
  // out[m] = sum_e grad[e] (x[heads[e], m] - y[tails[e], m])^2.
  void (*bandwidth_gradient)(Rows x, Rows y, Edges edges, const T* grad, T* out, Where);
  void (*held_out_loss)(Rows rows, HeldOutLoss<T> problem, Where);
};

// cpu/kernels.cpp and cuda/kernels.cu assign each member by name: some have the same signature, so
// the compiler would not notice a wrong order.
template <class T, class Where>
struct Kernels {
  FeatureKernels<T, Matrix<const T>, Where> dense;
  FeatureKernels<T, Csr<T>, Where> sparse;
  // out[i] = the sum of row i's terms: see common/graph_checksum.h.
  void (*graph_checksum)(Csr<T> w, int64_t* out, Where);
  // The entries of P = D^-1/2 W D^-1/2, where D holds the row sums of W.
  void (*normalize_graph)(Csr<T> w, T* out, Where);
  // The gradient for the entries of a symmetric W, given that for P's.
  void (*normalize_graph_gradient)(Csr<T> w, const T* grad, T* out, Where);
  void (*power_iterations)(Csr<T> p, PowerSeries<T> series, T* out, Where);
  // P is symmetric and mu P has no eigenvalue above mu.
  void (*fixed_point)(Csr<T> p, LinearSystem<T> system, T* out, Where);
  // out[entry (i, j)] = left[i] . right[j].
  void (*edge_products)(Pattern pattern, Matrix<const T> left, Matrix<const T> right, T* out,
                        Where);
  // The CPU stops early once no factor changes by more than rounding.
  void (*balancing_factors)(Balancing<T> batch, int64_t fits, Where);
  // Rows and anchors are scaled to unit length. One that is zero or not finite counts as zero.
  void (*anchor_graph)(Matrix<const T> x, Matrix<const T> anchors, AnchorGraph<T> out, Where);
  void (*sample_contexts)(ContextSampler<T> sampler, Where);
  void (*update_teacher)(MovingAverage<T> average, Where);
  // out = batch weights, and out = batch^T grad.
  void (*sparse_product)(SparseBatch<T> batch, Matrix<const T> weights, T* out, Where);
  void (*sparse_product_gradient)(SparseBatch<T> batch, Matrix<const T> grad, T* out, Where);
};

template <class Where>
struct KernelTable {
  Kernels<float, Where> f32;
  Kernels<double, Where> f64;
  // out[tree, i] = the leaf of row i. Trees are in float32 alone.
  void (*tree_leaves)(Matrix<const float> x, Trees trees, int32_t* out, Where);
  void (*refine_neighbours)(Refinement problem, Where);
};

}  // namespace dagefast
