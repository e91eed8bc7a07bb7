// The module _dagefast_cpu: each kernel as a method of an instruction set.
// Feature rows are a 2-D array or a tuple (indptr, columns, values). Outputs are passed in.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/arrays.h"
#include "cpu/kernels.h"

namespace dagefast::bindings {
namespace {

using cpu::InstructionSet;
using Object = py::handle;

// Raise it with dagefast/ops/_backend.py's, whenever a signature below changes.
constexpr int kInterface = 2;

// Calls body(kernels, T{}) for the floating-point type T of the array `like`.
template <class Body>
auto with_type(const InstructionSet& set, Object like, const Body& body) {
  return py::isinstance<Array<double>>(like) ? body(set.f64, double{}) : body(set.f32, float{});
}

// Calls body(kernels, T{}, view), where view(rows) reads rows laid out like `x`, with `d` columns.
template <class Body>
void with_rows(const InstructionSet& set, Object x, const py::array& per_feature,
               const Body& body) {
  const int64_t d = per_feature.size();
  require(d > 0, "x", "has no columns");
  with_type(set, per_feature, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    if (py::isinstance<py::tuple>(x)) {
      body(kernels.sparse, zero, [d](Object rows) {
        const auto parts = rows.cast<py::tuple>();
        return csr_of<T>(parts[0], parts[1], parts[2], d);
      });
    } else {
      body(kernels.dense, zero, [d](Object rows) { return matrix_of<T>(rows, "x", kAny, d); });
    }
  });
}

template <class T>
T* output(Object out, std::initializer_list<int64_t> shape) {
  return checked<T>(out, "an output", shape).mutable_data();
}

// Arguments are evaluated, and so checked, before the lock is released.
template <class Kernel, class... Args>
auto without_gil(Kernel kernel, Args... args) {
  const py::gil_scoped_release release;
  return kernel(args...);
}

void knn(const InstructionSet& set, Object x, Object queries, const py::array& weights, int64_t k,
         Object indices, Object distances, int threads) {
  with_rows(set, x, weights, [&](const auto& kernels, auto zero, auto view) {
    using T = decltype(zero);
    const bool self = queries.is_none();
    const auto rows = view(x), asked = self ? rows : view(queries);
    require(k >= 1 && k <= rows.rows - self, "k", "is out of range");
    const cpu::Neighbours<T> out{output<int64_t>(indices, {asked.rows, k}),
                                 output<T>(distances, {asked.rows, k}), k};
    without_gil(kernels.knn, rows, self ? nullptr : &asked,
                vector_of<T>(weights, "weights", rows.cols), out, threads);
  });
}

void edge_distances(const InstructionSet& set, Object x, Object y, Object heads, Object tails,
                    const py::array& weights, Object out, int threads) {
  with_rows(set, x, weights, [&](const auto& kernels, auto zero, auto view) {
    using T = decltype(zero);
    const auto left = view(x), right = view(y);
    const Edges edges = edges_of(heads, left.rows, tails, right.rows);
    without_gil(kernels.edge_distances, left, right, edges,
                vector_of<T>(weights, "weights", left.cols), output<T>(out, {edges.count}),
                threads);
  });
}

void bandwidth_gradient(const InstructionSet& set, Object x, Object y, Object heads, Object tails,
                        Object grad, const py::array& out, int threads) {
  with_rows(set, x, out, [&](const auto& kernels, auto zero, auto view) {
    using T = decltype(zero);
    const auto left = view(x), right = view(y);
    const Edges edges = edges_of(heads, left.rows, tails, right.rows);
    without_gil(kernels.bandwidth_gradient, left, right, edges,
                vector_of<T>(grad, "grad", edges.count), output<T>(out, {left.cols}), threads);
  });
}

int64_t knn_graph(const InstructionSet& set, Object neighbours, Object heads, Object tails,
                  Object indptr, Object columns, Object edge_ids, int threads) {
  const auto lists = matrix_of<int64_t>(neighbours, "neighbours", kAny, kAny);
  const int64_t room = lists.rows * lists.cols;
  require_below(lists.data, room, lists.rows, "neighbours");
  const cpu::GraphBuffers out{output<int32_t>(heads, {room}), output<int32_t>(tails, {room}),
                              output<int64_t>(indptr, {lists.rows + 1}),
                              output<int32_t>(columns, {2 * room}),
                              output<int64_t>(edge_ids, {2 * room})};
  return without_gil(set.knn_graph, lists, out, threads);
}

void normalize_graph(const InstructionSet& set, Object indptr, Object columns, Object values,
                     Object out, int threads) {
  with_type(set, values, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    const auto w = csr_of<T>(indptr, columns, values, kAny);
    without_gil(kernels.normalize_graph, w, output<T>(out, {w.entries()}), threads);
  });
}

void normalize_graph_gradient(const InstructionSet& set, Object indptr, Object columns,
                              Object values, Object grad, Object out, int threads) {
  with_type(set, values, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    const auto w = csr_of<T>(indptr, columns, values, kAny);
    without_gil(kernels.normalize_graph_gradient, w, vector_of<T>(grad, "grad", w.entries()),
                output<T>(out, {w.entries()}), threads);
  });
}

void power_iterations(const InstructionSet& set, Object indptr, Object columns, Object values,
                      Object start, Object source, double mu, int64_t iterations, bool history,
                      Object out, int threads) {
  require(iterations >= 0, "iterations", "is negative");
  with_type(set, values, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    const auto p = csr_of<T>(indptr, columns, values, kAny);
    const auto first = matrix_of<T>(start, "start", p.rows, kAny);
    const cpu::PowerSeries<T> series{first, matrix_of<T>(source, "source", p.rows, first.cols).data,
                                     mu, iterations, history};
    T* to = history ? output<T>(out, {p.rows, iterations + 1, first.cols})
                    : output<T>(out, {p.rows, first.cols});
    without_gil(kernels.power_iterations, p, series, to, threads);
  });
}

double fixed_point(const InstructionSet& set, Object indptr, Object columns, Object values,
                   Object source, Object start, double mu, double tolerance, Object out,
                   int threads) {
  require(mu >= 0 && mu < 1, "mu", "must be in [0, 1)");
  return with_type(set, values, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    const auto p = csr_of<T>(indptr, columns, values, kAny);
    const auto b = matrix_of<T>(source, "source", p.rows, kAny);
    const T* first = start.is_none() ? nullptr : matrix_of<T>(start, "start", b.rows, b.cols).data;
    return without_gil(kernels.fixed_point, p, cpu::LinearSystem<T>{b, first, mu, tolerance},
                       output<T>(out, {b.rows, b.cols}), threads);
  });
}

void edge_products(const InstructionSet& set, Object indptr, Object columns, Object left,
                   Object right, Object out, int threads) {
  with_type(set, left, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    const Pattern pattern = pattern_of(indptr, columns, kAny);
    const auto a = matrix_of<T>(left, "left", pattern.rows, kAny);
    without_gil(kernels.edge_products, pattern, a, matrix_of<T>(right, "right", a.rows, a.cols),
                output<T>(out, {pattern.entries()}), threads);
  });
}

void anchor_graph(const InstructionSet& set, Object x, Object anchors, int64_t s, int64_t o,
                  double beta, Object nearest, Object weights, Object farthest, int threads) {
  with_type(set, x, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    const auto rows = matrix_of<T>(x, "x", kAny, kAny);
    const auto u = matrix_of<T>(anchors, "anchors", kAny, rows.cols);
    require(u.rows > 0 && u.cols > 0, "anchors", "is empty");
    require(0 <= std::min(s, o) && std::max(s, o) <= u.rows, "s or o", "is out of range");
    const cpu::AnchorGraph<T> out{output<int64_t>(nearest, {rows.rows, s}),
                                  output<T>(weights, {rows.rows, s}),
                                  output<int64_t>(farthest, {rows.rows, o}),
                                  s,
                                  o,
                                  beta};
    without_gil(kernels.anchor_graph, rows, u, out, threads);
  });
}

void sample_contexts(const InstructionSet& set, Object nearest, Object weights, Object farthest,
                     Object labels, const py::array& anchor_labels, Object key, double r1,
                     double r2, Object contexts, Object signs, int threads) {
  with_type(set, weights, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    const auto near = matrix_of<int64_t>(nearest, "nearest", kAny, kAny);
    const int64_t n = near.rows, m = anchor_labels.size();
    const ContextSampler<T> sampler{near,
                                    matrix_of<T>(weights, "weights", n, near.cols).data,
                                    matrix_of<int64_t>(farthest, "farthest", n, kAny),
                                    vector_of<int64_t>(labels, "labels", n),
                                    vector_of<int64_t>(anchor_labels, "anchor_labels", m),
                                    m,
                                    r1,
                                    r2,
                                    vector_of<int64_t>(key, "key", 2),
                                    output<int64_t>(contexts, {n}),
                                    output<T>(signs, {n})};
    without_gil(kernels.sample_contexts, sampler, threads);
  });
}

void update_teacher(const InstructionSet& set, const py::array& student, Object teacher,
                    double decay, double alpha, int threads) {
  with_type(set, student, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    const int64_t size = student.size();
    without_gil(kernels.update_teacher, output<T>(student, {size}), output<T>(teacher, {size}),
                size, decay, alpha, threads);
  });
}

// A batch is (indptr, columns, values, ids, key, dropout).
void sparse_product(const InstructionSet& set, const py::tuple& batch, Object weights, Object out,
                    int threads) {
  with_type(set, weights, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    const auto w = matrix_of<T>(weights, "weights", kAny, kAny);
    const auto rows = batch_of<T>(batch, w.rows);
    without_gil(kernels.sparse_product, rows, w, output<T>(out, {rows.count, w.cols}), threads);
  });
}

void sparse_product_gradient(const InstructionSet& set, const py::tuple& batch, Object grad,
                             const py::array& out) {
  with_type(set, grad, [&](const auto& kernels, auto zero) {
    using T = decltype(zero);
    const auto rows = batch_of<T>(batch, out.shape(0));
    const auto g = matrix_of<T>(grad, "grad", rows.count, kAny);
    without_gil(kernels.sparse_product_gradient, rows, g, output<T>(out, {rows.x.cols, g.cols}));
  });
}

}  // namespace

PYBIND11_MODULE(_dagefast_cpu, module) {
  module.doc() = "dagefast's CPU kernels. Private: use dagefast.ops.";
  module.attr("INTERFACE") = kInterface;
  py::class_<InstructionSet>(module, "InstructionSet")
      .def_readonly("name", &InstructionSet::name)
      .def("knn", knn)
      .def("edge_distances", edge_distances)
      .def("bandwidth_gradient", bandwidth_gradient)
      .def("knn_graph", knn_graph)
      .def("normalize_graph", normalize_graph)
      .def("normalize_graph_gradient", normalize_graph_gradient)
      .def("power_iterations", power_iterations)
      .def("fixed_point", fixed_point)
      .def("edge_products", edge_products)
      .def("anchor_graph", anchor_graph)
      .def("sample_contexts", sample_contexts)
      .def("update_teacher", update_teacher)
      .def("sparse_product", sparse_product)
      .def("sparse_product_gradient", sparse_product_gradient);
  module.def("instruction_sets", cpu::instruction_sets, py::return_value_policy::reference);
}

}  // namespace dagefast::bindings
