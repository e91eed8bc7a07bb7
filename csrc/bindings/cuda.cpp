// The module _dagefast_cuda. It imports without a driver.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>

#include "bindings/call.h"
#include "cuda/kernels.h"

namespace dagefast::bindings {
namespace {

struct CudaCall : Call<const cuda::Stream&> {
  CudaCall(int device, std::uintptr_t stream, const cuda::Stream::Allocator& allocate)
      : Call(cuda::kernels(), {device, stream, allocate}, device) {
    cuda::make_current(device);
  }
};

}  // namespace

PYBIND11_MODULE(_dagefast_cuda, module) {
  module.doc() = "dagefast's CUDA kernels. Private: use dagefast.ops.";
  module.attr("ARCHITECTURES") = DAGEFAST_ARCHITECTURES;
  py::register_local_exception<cuda::DeviceError>(module, "DeviceError", PyExc_RuntimeError);
  define_kernels<CudaCall>(module).def(
      py::init<int, std::uintptr_t, const cuda::Stream::Allocator&>());
}

}  // namespace dagefast::bindings
