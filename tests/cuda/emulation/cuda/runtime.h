// Stands in for csrc/cuda/runtime.h, so that a C++ compiler builds the CUDA kernels and their
// launchers unchanged, and fibers.cpp runs them.
#pragma once

#include <math.h>

#include <cstring>

#include "cuda/kernels.h"
#include "fibers.h"

#define __global__
#define __device__
#define __launch_bounds__(...)
#define threadIdx (::emulation::place().thread)
#define blockIdx (::emulation::place().block)
#define gridDim (::emulation::place().grid)

inline void __syncthreads() { emulation::sync_block(); }
inline void __syncwarp() { emulation::sync_warp(); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(int(bits)); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulation::shuffle(mask, bits, lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  return __shfl_sync(mask, value, int(threadIdx.x % 32) ^ step);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) { return emulation::ballot(mask, vote); }
inline bool __any_sync(unsigned mask, bool vote) { return emulation::ballot(mask, vote) != 0; }

namespace dagefast::cuda::runtime {

template <class Layout>
Layout& shared() {
  static char identity;
  return *static_cast<Layout*>(emulation::shared_memory(&identity, sizeof(Layout)));
}

inline void set_device(int) {}
inline int multiprocessors(const Stream&) { return 2; }

template <class... Args>
void start(const Stream&, void (*kernel)(Args...), unsigned blocks, unsigned threads,
           Args... args) {
  static_assert((sizeof(Args) + ... + 0) <= 4096, "CUDA's limit on a kernel's parameters");
  const auto body = [&] { kernel(args...); };
  const auto call = [](const void* context) { (*static_cast<decltype(&body)>(context))(); };
  if (const char* error = emulation::run_grid(blocks, threads, call, &body)) {
    throw DeviceError(error);
  }
}

inline void copy_to_host(const Stream&, void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
}

}  // namespace dagefast::cuda::runtime
