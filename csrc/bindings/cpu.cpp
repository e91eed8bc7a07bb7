// The module _dagefast_cpu.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/call.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace dagefast::bindings {
namespace {

class CpuCall : public Call<int> {
 public:
  CpuCall(const cpu::InstructionSet& set, int threads) : Call(set, threads, -1), set_(set) {
    read_.before_writing = cpu::prefer_huge_pages;
  }

  void knn_graph(Object neighbours, List out) { run_knn_graph(set_.knn_graph, neighbours, out); }

  // `choices` is None without pooling.
  void convolve(Object x, Object weights, Object out, Object choices) {
    with_convolution(x, [&](const auto& kernels, auto input, auto zero) {
      using T = decltype(zero);
      const auto w = read_.array<const T>(weights, "weights", {3, 3, input.channels, kAny});
      const bool pools = !choices.is_none();
      run(kernels.convolve,
          Convolution<T>{
              input, w.data, result<T>(out, "an output", input, w.shape[3], pools),
              pools ? result<T>(choices, "choices", input, w.shape[3], true).data : nullptr});
    });
  }

  // `x_grad` may be None too.
  void convolve_gradient(Object x, Object transposed_weights, Object grad, Object choices,
                         Object x_grad, Object weights_grad) {
    with_convolution(x, [&](const auto& kernels, auto input, auto zero) {
      using T = decltype(zero);
      const auto w =
          read_.array<const T>(transposed_weights, "weights", {3, 3, kAny, input.channels});
      const int64_t c = input.channels, k = w.shape[2];
      const bool pools = !choices.is_none();
      run(kernels.convolve_gradient,
          ConvolutionGradient<T>{
              input, w.data, result<const T>(grad, "grad", input, k, pools),
              pools ? result<const T>(choices, "choices", input, k, true).data : nullptr,
              x_grad.is_none() ? nullptr : result<T>(x_grad, "an output", input, c, false).data,
              read_.output<T>(weights_grad, {3, 3, c, k})});
    });
  }

  // out: (roots, feature, threshold, children), with room for the most nodes. Returns the number of
  // leaves.
  int64_t grow_trees(Object x, Object classes, Object weights, Object key, int64_t tries,
                     bool at_random, int64_t max_leaves, int64_t max_depth, List out) {
    constexpr int64_t kMaxWeight = 1 << 16;
    const auto rows = read_.matrix<float>(x, "x", kAny, kAny);
    const auto seen = read_.matrix<int32_t>(weights, "weights", kAny, rows.rows);
    const int64_t* codes = read_.vector<int64_t>(classes, "classes", rows.rows);
    require(rows.rows * rows.cols * seen.rows > 0, "x or weights", "is empty");
    require(std::is_sorted(codes, codes + rows.rows), "classes", "must ascend");
    require(max_leaves > 0 && max_leaves <= kMaxExtent / 2 / seen.rows, "max_leaves",
            "is out of range");
    read_.require_below(seen.data, seen.rows * seen.cols, kMaxWeight, "weights");
    const int64_t room = seen.rows * (2 * max_leaves - 1);
    int64_t leaves = 0;
    run(set_.learners.grow_trees,
        TreeTraining{rows, codes, seen, read_.vector<int64_t>(key, "key", 2), tries, at_random,
                     max_leaves, max_depth},
        GrownTrees{read_.output<int32_t>(out[0], {seen.rows}),
                   read_.output<int32_t>(out[1], {room}), read_.output<float>(out[2], {room}),
                   read_.output<int32_t>(out[3], {room, 2}), &leaves});
    return leaves;
  }

  void mean_over_leaves(Object leaves, int64_t groups, Object values, Object out) {
    const auto of_leaves = read_.matrix<float>(values, "values", kAny, kAny);
    const auto found = grouped_leaves(leaves, groups, of_leaves.rows);
    run(set_.learners.mean_over_leaves, found, groups, of_leaves,
        read_.output<float>(out, {groups, found.cols, of_leaves.cols}));
  }

  void mean_within_leaves(Object leaves, int64_t count, Object values, Object out) {
    const auto [of_rows, shape] = read_.array<const float>(values, "values", {kAny, kAny, kAny});
    const auto found = grouped_leaves(leaves, shape[0], count);
    require(shape[1] == found.cols, "values", "has the wrong shape");
    run(set_.learners.mean_within_leaves, found, shape[0], of_rows,
        Matrix<float>{read_.output<float>(out, {count, shape[2]}), count, shape[2]});
  }

  void dense_product(Object left, bool is_transposed, Object right, Object out) {
    const auto call = [&](auto kernel, auto zero) {
      using T = decltype(zero);
      const auto a = read_.matrix<T>(left, "left", kAny, kAny);
      const auto b = read_.matrix<T>(right, "right", is_transposed ? a.rows : a.cols, kAny);
      const int64_t rows = is_transposed ? a.cols : a.rows;
      T* to = read_.output<T>(out, {rows, b.cols});
      if (b.cols > 0) run(kernel, DenseProduct<T>{a.data, rows, is_transposed, b, to});
    };
    holds<double>(out) ? call(set_.dense_product_f64, double{})
                       : call(set_.dense_product_f32, float{});
  }

  void laplacian_kernel(Object x, Object y, Object out) {
    const auto left = read_.matrix<float>(x, "x", kAny, kAny);
    const auto right = read_.matrix<float>(y, "y", kAny, left.cols);
    run(set_.learners.laplacian_kernel, left, right,
        read_.output<float>(out, {left.rows, right.rows}));
  }

  // `start` may be None. out: (proba, coef, intercept).
  void mixture_em(Object z, Object covariance, Object nodes, Object given, Object start,
                  Object priors, int64_t rounds, double balance, double label_weight, double margin,
                  int64_t balancing_steps, List out) {
    const auto rows = read_.matrix<float>(z, "z", kAny, kAny);
    const auto [counts, shape] = read_.array<const float>(given, "given", {kAny, kAny, kAny});
    const int64_t n = rows.rows, d = rows.cols, fits = shape[0], c = shape[1];
    const int64_t* labeled = read_.vector<int64_t>(nodes, "nodes", shape[2]);
    require(n * d * c > 0 && rounds > 0, "the problem", "is empty");
    read_.require_below(labeled, shape[2], n, "nodes");
    run(set_.learners.mixture_em,
        MixtureEm{
            rows, read_.matrix<float>(covariance, "covariance", d, d).data, labeled, counts,
            start.is_none() ? nullptr : read_.array<const float>(start, "proba", {fits, c, n}).data,
            read_.vector<float>(priors, "priors", c), fits, c, shape[2], rounds, balancing_steps,
            balance, label_weight, margin, read_.output<float>(out[0], {fits, c, n}),
            read_.output<float>(out[1], {fits, c, d}), read_.output<float>(out[2], {fits, c})});
  }

  void stacking_weights(Object gaps, Object label_weights, Object prior, double penalty,
                        Object out) {
    const auto [logits, shape] = read_.array<const float>(gaps, "gaps", {kAny, kAny, kAny});
    const auto of_fits = read_.matrix<float>(label_weights, "label_weights", kAny, shape[2]);
    run(set_.learners.stacking_weights,
        StackingWeights{logits, of_fits, read_.vector<float>(prior, "prior", shape[0]), shape[0],
                        shape[1], penalty, read_.output<float>(out, {of_fits.rows, shape[0]})});
  }

  void mlp_logits(List x, List layers, Object out) {
    const auto mlp = read_mlp(layers);
    const MlpRows rows = mlp_rows(x, mlp);
    run(set_.learners.mlp_logits, rows, mlp,
        read_.output<float>(out, {rows.rows(), mlp.layers[mlp.depth - 1].cols}));
  }

  void train_mlp(List x, Object targets, List layers, Object batches, Object rates,
                 double weight_decay, List out) {
    const auto start = read_mlp(layers);
    const MlpRows rows = mlp_rows(x, start);
    const auto steps = read_.matrix<int64_t>(batches, "batches", kAny, kAny);
    require(steps.cols > 0 && steps.cols <= kMaxExtent, "batches", "has the wrong shape");
    read_.require_below(steps.data, steps.rows * steps.cols, rows.rows(), "batches");
    Mlp<float> trained{{}, start.depth};
    for (int l = 0; l < start.depth; ++l) {
      const Matrix<const float> own = start.layers[l];
      trained.layers[l] = {read_.output<float>(out[l], {own.rows, own.cols}), own.rows, own.cols};
    }
    const int64_t outputs = start.layers[start.depth - 1].cols;
    run(set_.learners.train_mlp,
        MlpTraining{rows, read_.matrix<float>(targets, "targets", rows.rows(), outputs), steps,
                    read_.vector<float>(rates, "rates", steps.rows), weight_decay, start, trained});
  }

 private:
  Mlp<const float> read_mlp(List layers) {
    require(layers.size() > 0 && layers.size() <= size_t(kMaxLayers), "layers",
            "are too many or none");
    Mlp<const float> mlp{{}, int(layers.size())};
    for (int l = 0; l < mlp.depth; ++l) {
      const int64_t rows = l == 0 ? kAny : mlp.layers[l - 1].cols + 1;
      mlp.layers[l] = read_.matrix<float>(layers[l], "a layer", rows, kAny);
      require(mlp.layers[l].rows > 1 && mlp.layers[l].cols > 0, "a layer", "is empty");
    }
    return mlp;
  }

  MlpRows mlp_rows(List x, const Mlp<const float>& mlp) {
    const int64_t d = mlp.layers[0].rows - 1;
    if (x.size() == 3) return {true, {}, read_.csr<float>(x, d)};
    return {false, read_.matrix<float>(x[0], "x", kAny, d), {}};
  }

  Matrix<const int32_t> grouped_leaves(Object leaves, int64_t groups, int64_t count) {
    const auto found = read_.matrix<int32_t>(leaves, "leaves", kAny, kAny);
    require(groups > 0 && found.rows % groups == 0, "groups", "must divide the trees");
    read_.require_below(found.data, found.rows * found.cols, count, "leaves");
    return found;
  }

  // Calls body(kernels, the maps of x, T{}) for the floating-point type T of x.
  template <class Body>
  void with_convolution(Object x, const Body& body) {
    const auto call = [&](const auto& kernels, auto zero) {
      using T = const decltype(zero);
      const auto [data, shape] = read_.array<T>(x, "x", {kAny, kAny, kAny, kAny});
      require(shape[0] * shape[1] * shape[2] * shape[3] > 0, "x", "is empty");
      body(kernels, Maps<T>{data, shape[0], shape[1], shape[2], shape[3]}, zero);
    };
    holds<double>(x) ? call(set_.convolution_f64, double{}) : call(set_.convolution_f32, float{});
  }

  // Reads a tensor that is shaped as a convolution of `x` into so many channels.
  template <class T, class Input>
  Maps<T> result(Object tensor, const char* name, Input x, int64_t channels, bool is_pooled) {
    const int64_t side = is_pooled ? 2 : 1;
    const int64_t height = ceil_div(x.height, side), width = ceil_div(x.width, side);
    T* data = read_.array<T>(tensor, name, {x.count, height, width, channels}).data;
    return {data, x.count, height, width, channels};
  }

  const cpu::InstructionSet& set_;
};

}  // namespace

PYBIND11_MODULE(_dagefast_cpu, module) {
  module.doc() = "dagefast's CPU kernels. Private: use dagefast.ops.";
  py::class_<cpu::InstructionSet>(module, "InstructionSet")
      .def_readonly("name", &cpu::InstructionSet::name);
  module.def("instruction_sets", cpu::instruction_sets, py::return_value_policy::reference);
  define_kernels<CpuCall>(module)
      .def(py::init<const cpu::InstructionSet&, int>())
      .def("convolve", &CpuCall::convolve)
      .def("convolve_gradient", &CpuCall::convolve_gradient)
      .def("grow_trees", &CpuCall::grow_trees)
      .def("mean_over_leaves", &CpuCall::mean_over_leaves)
      .def("mean_within_leaves", &CpuCall::mean_within_leaves)
      .def("dense_product", &CpuCall::dense_product)
      .def("laplacian_kernel", &CpuCall::laplacian_kernel)
      .def("mixture_em", &CpuCall::mixture_em)
      .def("stacking_weights", &CpuCall::stacking_weights)
      .def("mlp_logits", &CpuCall::mlp_logits)
      .def("train_mlp", &CpuCall::train_mlp);
}

}  // namespace dagefast::bindings
