// Each kernel as a Python method, written once for every device. Outputs are passed in.
// Feature rows are a list: [values] if dense, and [indptr, columns, values] if sparse.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>

#include "bindings/tensors.h"
#include "common/kernels.h"

namespace dagefast::bindings {

// Raise it, and _INTERFACE in dagefast/ops/dispatch.py, whenever a signature in this folder
// changes.
constexpr int kInterface = 9;

// Python makes one for each call: it says where the kernel runs, and holds the copies of inputs.
template <class Where>
class Call {
 public:
  Call(const KernelTable<Where>& table, Where where, int device)
      : table_(table), where_(where), read_(device) {}

  void knn(List x, List queries, Object weights, int64_t k, Object indices, Object distances) {
    with_rows(x, weights, [&](const auto& kernels, auto zero, auto view) {
      run_knn<decltype(zero)>(kernels.knn, view, x, queries, weights, k, indices, distances);
    });
  }

  void edge_distances(List x, List y, Object heads, Object tails, Object weights, Object out) {
    with_rows(x, weights, [&](const auto& kernels, auto zero, auto view) {
      using T = decltype(zero);
      const auto left = view(x), right = view(y);
      const Edges edges = read_.edges(heads, left.rows, tails, right.rows);
      run(kernels.edge_distances, left, right, edges,
          read_.vector<T>(weights, "weights", left.cols), read_.output<T>(out, {edges.count}));
    });
  }

  void bandwidth_gradient(List x, List y, Object heads, Object tails, Object grad, Object out) {
    with_rows(x, out, [&](const auto& kernels, auto zero, auto view) {
      using T = decltype(zero);
      const auto left = view(x), right = view(y);
      const Edges edges = read_.edges(heads, left.rows, tails, right.rows);
      run(kernels.bandwidth_gradient, left, right, edges,
          read_.vector<T>(grad, "grad", edges.count), read_.output<T>(out, {left.cols}));
    });
  }

  void graph_checksum(List graph, Object out) {
    with_type(graph[2], [&](const auto& kernels, auto zero) {
      const auto w = read_.csr<decltype(zero)>(graph);
      run(kernels.graph_checksum, w, read_.output<int64_t>(out, {w.rows}));
    });
  }

  void normalize_graph(List graph, Object out) {
    with_type(out, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      const auto w = read_.csr<T>(graph);
      run(kernels.normalize_graph, w, read_.output<T>(out, {w.entries}));
    });
  }

  void normalize_graph_gradient(List graph, Object grad, Object out) {
    with_type(out, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      const auto w = read_.csr<T>(graph);
      run(kernels.normalize_graph_gradient, w, read_.vector<T>(grad, "grad", w.entries),
          read_.output<T>(out, {w.entries}));
    });
  }

  void power_iterations(List graph, Object start, Object source, double mu, int64_t iterations,
                        bool history, Object out) {
    require(iterations >= 0, "iterations", "is negative");
    with_type(out, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      const auto p = read_.csr<T>(graph);
      const auto first = read_.matrix<T>(start, "start", p.rows, kAny);
      const T* added = read_.matrix<T>(source, "source", p.rows, first.cols).data;
      T* to = history ? read_.output<T>(out, {p.rows, iterations + 1, first.cols})
                      : read_.output<T>(out, {p.rows, first.cols});
      run(kernels.power_iterations, p, PowerSeries<T>{first, added, mu, iterations, history}, to);
    });
  }

  void fixed_point(List graph, Object source, Object start, double mu, double tolerance, Object out,
                   Object residual) {
    require(mu >= 0 && mu < 1, "mu", "must be in [0, 1)");
    with_type(out, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      const auto p = read_.csr<T>(graph);
      const auto b = read_.matrix<T>(source, "source", p.rows, kAny);
      const T* first =
          start.is_none() ? nullptr : read_.matrix<T>(start, "start", b.rows, b.cols).data;
      run(kernels.fixed_point, p,
          LinearSystem<T>{b, first, mu, tolerance, read_.output<double>(residual, {})},
          read_.output<T>(out, {b.rows, b.cols}));
    });
  }

  void edge_products(Object indptr, Object columns, Object left, Object right, Object out) {
    with_type(out, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      const Pattern pattern = read_.pattern(indptr, columns, kAny);
      const auto a = read_.matrix<T>(left, "left", pattern.rows, kAny);
      run(kernels.edge_products, pattern, a, read_.matrix<T>(right, "right", a.rows, a.cols),
          read_.output<T>(out, {pattern.entries}));
    });
  }

  // scores: (fits, n, c), or (fits, c, n) if `by_class`.
  void balancing_factors(Object scores, bool by_class, Object priors, double strength,
                         int64_t iterations, Object out) {
    with_type(out, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      const auto [x, shape] = read_.array<const T>(scores, "scores", {kAny, kAny, kAny});
      const int64_t fits = shape[0], classes = shape[by_class ? 1 : 2];
      run(kernels.balancing_factors,
          Balancing<T>{{x, shape[by_class ? 2 : 1], classes},
                       by_class,
                       read_.matrix<T>(priors, "priors", fits, classes).data,
                       strength,
                       iterations,
                       read_.output<T>(out, {fits, classes})},
          fits);
    });
  }

  // found: (neighbours, distances). split: (source_counts, nodes, classes, column_weights,
  // negatives).
  void held_out_loss(List x, Object weights, List found, List split, double gamma, double mu,
                     double tolerance, double temperature, bool balance, bool with_gradient,
                     Object out) {
    require(mu >= 0 && mu < 1, "mu", "must be in [0, 1)");
    require(temperature >= 0 && temperature <= kMaxTemperature, "temperature", "is out of range");
    with_rows(x, weights, [&](const auto& kernels, auto zero, auto view) {
      using T = decltype(zero);
      const auto rows = view(x);
      const auto lists = read_.matrix<int64_t>(found[0], "neighbours", rows.rows, kAny);
      const auto [column_weights, shape] =
          read_.array<const T>(split[3], "column_weights", {kAny, kAny, kAny});
      const auto negatives = read_.array<const int64_t>(split[4], "negatives", {kAny});
      const int64_t validating = shape[0], columns = shape[1] * shape[2];
      require(lists.cols > 0 && validating * columns > 0, "the problem", "is empty");
      const int64_t* nodes = read_.vector<int64_t>(split[1], "nodes", validating);
      const int64_t* classes = read_.vector<int64_t>(split[2], "classes", validating);
      read_.require_below(lists.data, lists.rows * lists.cols, rows.rows, "neighbours");
      read_.require_below(nodes, validating, rows.rows, "nodes");
      read_.require_below(classes, validating, shape[2], "classes");
      read_.require_below(negatives.data, negatives.shape[0], validating, "negatives");
      run(kernels.held_out_loss, rows,
          HeldOutLoss<T>{lists,
                         read_.matrix<T>(found[1], "distances", rows.rows, lists.cols).data,
                         read_.vector<T>(weights, "weights", rows.cols),
                         read_.matrix<T>(split[0], "source_counts", rows.rows, columns),
                         nodes,
                         classes,
                         {column_weights, validating, columns},
                         negatives.data,
                         negatives.shape[0],
                         shape[2],
                         gamma,
                         mu,
                         tolerance,
                         temperature,
                         balance,
                         with_gradient,
                         read_.output<T>(out, {2 + (with_gradient ? rows.cols : 0)})});
    });
  }

  void anchor_graph(Object x, Object anchors, int64_t s, int64_t o, double beta, Object nearest,
                    Object weights, Object farthest) {
    with_type(x, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      const auto rows = read_.matrix<T>(x, "x", kAny, kAny);
      const auto u = read_.matrix<T>(anchors, "anchors", kAny, rows.cols);
      require(u.rows > 0 && u.cols > 0, "anchors", "is empty");
      require(0 <= std::min(s, o) && std::max(s, o) <= u.rows, "s or o", "is out of range");
      run(kernels.anchor_graph, rows, u,
          AnchorGraph<T>{read_.output<int64_t>(nearest, {rows.rows, s}),
                         read_.output<T>(weights, {rows.rows, s}),
                         read_.output<int64_t>(farthest, {rows.rows, o}), s, o, beta});
    });
  }

  void sample_contexts(Object nearest, Object weights, Object farthest, Object labels,
                       Object anchor_labels, Object key, double r1, double r2, Object contexts,
                       Object signs) {
    with_type(weights, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      const auto near = read_.matrix<int64_t>(nearest, "nearest", kAny, kAny);
      const auto theirs = read_.array<const int64_t>(anchor_labels, "anchor_labels", {kAny});
      const int64_t n = near.rows;
      run(kernels.sample_contexts,
          ContextSampler<T>{near, read_.matrix<T>(weights, "weights", n, near.cols).data,
                            read_.matrix<int64_t>(farthest, "farthest", n, kAny),
                            read_.vector<int64_t>(labels, "labels", n), theirs.data,
                            theirs.shape[0], r1, r2, read_.vector<int64_t>(key, "key", 2),
                            read_.output<int64_t>(contexts, {n}), read_.output<T>(signs, {n})});
    });
  }

  void update_teacher(List students, List teachers, List decays, Object alpha) {
    const double* kept = read_.array<const double>(alpha, "alpha", {}).data;
    for (size_t at = 0; at < students.size(); ++at) {
      with_type(students[at], [&](const auto& kernels, auto zero) {
        using T = decltype(zero);
        const auto own = read_.array<T>(students[at], "student", {kAny});
        const int64_t size = own.shape[0];
        run(kernels.update_teacher,
            MovingAverage<T>{own.data, read_.output<T>(teachers[at], {size}), size,
                             decays[at].template cast<double>(), kept});
      });
    }
  }

  void sparse_product(List batch, Object weights, Object out) {
    with_type(out, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      const auto w = read_.matrix<T>(weights, "weights", kAny, kAny);
      const auto rows = read_.batch<T>(batch, w.rows);
      run(kernels.sparse_product, rows, w, read_.output<T>(out, {rows.count, w.cols}));
    });
  }

  void sparse_product_gradient(List batch, Object grad, Object out) {
    with_type(out, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      const auto [to, shape] = read_.array<T>(out, "an output", {kAny, kAny});
      const auto rows = read_.batch<T>(batch, shape[0]);
      run(kernels.sparse_product_gradient, rows,
          read_.matrix<T>(grad, "grad", rows.count, shape[1]), to);
    });
  }

  // parts: (roots, feature, threshold, children).
  void tree_leaves(Object x, List parts, int64_t depth, Object out) {
    const auto rows = read_.matrix<float>(x, "x", kAny, kAny);
    const auto [roots, count] = read_.array<const int32_t>(parts[0], "roots", {kAny});
    const auto children = read_.matrix<int32_t>(parts[3], "children", kAny, 2);
    const int64_t nodes = children.rows;
    const Trees trees{roots,
                      read_.vector<int32_t>(parts[1], "feature", nodes),
                      read_.vector<float>(parts[2], "threshold", nodes),
                      children.data,
                      count[0],
                      (nodes + count[0]) / 2,
                      depth};
    read_.require_below(roots, trees.count, nodes, "roots");
    read_.require_below(trees.feature, nodes, rows.cols, "feature");
    read_.require_below(trees.children, 2 * nodes, nodes, "children");
    run(table_.tree_leaves, rows, trees, read_.output<int32_t>(out, {trees.count, rows.rows}));
  }

  void refine_neighbours(Object x, Object weights, Object candidates, bool two_hops, int64_t k,
                         Object indices, Object distances) {
    const auto rows = read_.matrix<float>(x, "x", kAny, kAny);
    const auto lists = read_.matrix<int32_t>(candidates, "candidates", rows.rows, kAny);
    require(k > 0 && lists.cols < 1 << 15, "k or candidates", "is out of range");
    read_.require_below(lists.data, lists.rows * lists.cols, rows.rows, "candidates", -1);
    run(table_.refine_neighbours,
        Refinement{rows,
                   read_.vector<float>(weights, "weights", rows.cols),
                   lists,
                   two_hops,
                   {read_.output<int32_t>(indices, {rows.rows, k}), rows.rows, k},
                   read_.output<float>(distances, {rows.rows, k})});
  }

 protected:
  template <class T, class Kernel, class View>
  void run_knn(Kernel kernel, View view, List x, List queries, Object weights, int64_t k,
               Object indices, Object distances) {
    const bool self = queries.size() == 0;
    const auto rows = view(x), asked = self ? rows : view(queries);
    require(k >= 1 && k <= rows.rows - self, "k", "is out of range");
    const Neighbours<T> out{read_.output<int64_t>(indices, {asked.rows, k}),
                            read_.output<T>(distances, {asked.rows, k}), k};
    run(kernel, rows, self ? nullptr : &asked, read_.vector<T>(weights, "weights", rows.cols), out);
  }

  // out: (heads, tails, indptr, columns, edge_ids), with room for the most edges.
  template <class Kernel>
  void run_knn_graph(Kernel kernel, Object neighbours, List out) {
    const auto lists = read_.matrix<int64_t>(neighbours, "neighbours", kAny, kAny);
    const int64_t room = lists.rows * lists.cols;
    read_.require_below(lists.data, room, lists.rows, "neighbours");
    run(kernel, lists,
        GraphBuffers{read_.output<int32_t>(out[0], {room}), read_.output<int32_t>(out[1], {room}),
                     read_.output<int64_t>(out[2], {lists.rows + 1}),
                     read_.output<int32_t>(out[3], {2 * room}),
                     read_.output<int64_t>(out[4], {2 * room})});
  }

  // Arguments are evaluated, and so checked, before the lock is released.
  template <class Kernel, class... Args>
  auto run(Kernel kernel, Args... args) const {
    const py::gil_scoped_release release;
    return kernel(args..., where_);
  }

  // Calls body(kernels, T{}) for the floating-point type T of the tensor `like`.
  template <class Body>
  auto with_type(Object like, const Body& body) const {
    return holds<double>(like) ? body(table_.f64, double{}) : body(table_.f32, float{});
  }

  // The same for the kernels of x's layout, with view(rows), which reads rows that are laid out so.
  template <class Body>
  void with_rows(List x, Object per_feature, const Body& body) {
    const auto d = int64_t(py::len(per_feature));
    require(d > 0, "x", "has no columns");
    with_type(per_feature, [&](const auto& kernels, auto zero) {
      using T = decltype(zero);
      if (x.size() == 3) {
        body(kernels.sparse, zero, [this, d](List rows) { return read_.csr<T>(rows, d); });
      } else {
        body(kernels.dense, zero,
             [this, d](List rows) { return read_.matrix<T>(rows[0], "x", kAny, d); });
      }
    });
  }

  const KernelTable<Where>& table_;
  const std::decay_t<Where> where_;
  Tensors read_;
};

// Adds a subclass of Call to the module, as `Kernels`.
template <class Device>
py::class_<Device> define_kernels(py::module_& module) {
  torch();
  module.attr("INTERFACE") = kInterface;
  return py::class_<Device>(module, "Kernels", py::module_local())
      .def("knn", &Device::knn)
      .def("knn_graph", &Device::knn_graph)
      .def("edge_distances", &Device::edge_distances)
      .def("bandwidth_gradient", &Device::bandwidth_gradient)
      .def("graph_checksum", &Device::graph_checksum)
      .def("normalize_graph", &Device::normalize_graph)
      .def("normalize_graph_gradient", &Device::normalize_graph_gradient)
      .def("power_iterations", &Device::power_iterations)
      .def("fixed_point", &Device::fixed_point)
      .def("edge_products", &Device::edge_products)
      .def("balancing_factors", &Device::balancing_factors)
      .def("held_out_loss", &Device::held_out_loss)
      .def("anchor_graph", &Device::anchor_graph)
      .def("sample_contexts", &Device::sample_contexts)
      .def("update_teacher", &Device::update_teacher)
      .def("sparse_product", &Device::sparse_product)
      .def("sparse_product_gradient", &Device::sparse_product_gradient)
      .def("tree_leaves", &Device::tree_leaves)
      .def("refine_neighbours", &Device::refine_neighbours);
}

}  // namespace dagefast::bindings
