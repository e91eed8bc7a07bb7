// The CUDA kernels' interface. It needs no CUDA header.
//
//   *.cuh       device code, a header for each operation
//   launch/     host code: scratch memory, the grids, and the order of the kernels
//   runtime.h   all that either needs of CUDA's runtime; tests/cuda has an emulation of it
//
// No kernel uses atomics: each output has one owner, and sums run in a fixed order. Only knn and
// fixed_point wait for the device, so a CUDA graph can capture all the others.
#pragma once

#include <functional>
#include <stdexcept>

#include "common/kernels.h"

namespace dagefast::cuda {

struct Stream {
  // From a size in bytes to the address of device memory, aligned for any vector load. The memory
  // stays valid for all the work that this call puts on the stream.
  using Allocator = std::function<std::uintptr_t(int64_t)>;

  int device;
  std::uintptr_t handle;  // a cudaStream_t
  Allocator allocate;

  template <class T>
  T* scratch(int64_t count) const {
    return reinterpret_cast<T*>(allocate(count * int64_t(sizeof(T))));
  }
};

struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// For the calling thread, before any kernel.
void make_current(int device);

const KernelTable<const Stream&>& kernels();

}  // namespace dagefast::cuda
