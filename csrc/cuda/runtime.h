// All that the kernels and their launchers need of CUDA's runtime.
#pragma once

#include <cuda_runtime.h>

#include "cuda/kernels.h"

namespace dagefast::cuda::runtime {

// The block's shared memory, one object for each type.
template <class Layout>
__device__ Layout& shared() {
  __shared__ Layout memory;
  return memory;
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw DeviceError(cudaGetErrorString(status));
}

inline void set_device(int device) { check(cudaSetDevice(device)); }

inline int multiprocessors(const Stream& stream) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, stream.device));
  return count;
}

template <class... Args>
void start(const Stream& stream, void (*kernel)(Args...), unsigned blocks, unsigned threads,
           Args... args) {
  kernel<<<blocks, threads, 0, reinterpret_cast<cudaStream_t>(stream.handle)>>>(args...);
  check(cudaGetLastError());
}

// Waits for the stream.
inline void copy_to_host(const Stream& stream, void* to, const void* from, size_t bytes) {
  const auto handle = reinterpret_cast<cudaStream_t>(stream.handle);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, handle));
  check(cudaStreamSynchronize(handle));
}

}  // namespace dagefast::cuda::runtime
