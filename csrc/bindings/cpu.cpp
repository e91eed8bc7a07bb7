// The module _dagefast_cpu.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/call.h"
#include "cpu/kernels.h"

namespace dagefast::bindings {
namespace {

class CpuCall : public Call<int> {
 public:
  CpuCall(const cpu::InstructionSet& set, int threads) : Call(set, threads, -1), set_(set) {}

  int64_t knn_graph(Object neighbours, Object heads, Object tails, Object indptr, Object columns,
                    Object edge_ids) {
    const auto lists = read_.matrix<int64_t>(neighbours, "neighbours", kAny, kAny);
    const int64_t room = lists.rows * lists.cols;
    read_.require_below(lists.data, room, lists.rows, "neighbours");
    return run(set_.knn_graph, lists,
               cpu::GraphBuffers{read_.output<int32_t>(heads, {room}),
                                 read_.output<int32_t>(tails, {room}),
                                 read_.output<int64_t>(indptr, {lists.rows + 1}),
                                 read_.output<int32_t>(columns, {2 * room}),
                                 read_.output<int64_t>(edge_ids, {2 * room})});
  }

 private:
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
      .def("knn_graph", &CpuCall::knn_graph);
}

}  // namespace dagefast::bindings
