// Vectors as wide as the instruction set's registers, and the few operations that the compiler's
// vector extensions lack. Nothing else in the kernels depends on the instruction set.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "common/views.h"

namespace dagefast::cpu::DAGEFAST_ISA {

constexpr int kVectorBytes = DAGEFAST_VECTOR_BYTES;

#if DAGEFAST_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = kLanes<T>>
using Vec = typename VectorOf<T, N>::type;

template <class T>
DAGEFAST_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

// Loads as many values as a vector of Wide holds, and converts them.
template <class Wide, class T>
DAGEFAST_INLINE Vec<Wide> load_as(const T* from) {
#if DAGEFAST_VECTOR_BYTES == 32 && defined(__AVX__)
  // GCC 12 would convert the two halves apart.
  if constexpr (sizeof(Wide) > sizeof(T)) return _mm256_cvtps_pd(_mm_loadu_ps(from));
#endif
  Vec<T, kLanes<Wide>> v;
  std::memcpy(&v, from, sizeof v);
  return __builtin_convertvector(v, Vec<Wide>);
}

template <class T>
DAGEFAST_INLINE void store(T* to, Vec<T> v) {
  std::memcpy(to, &v, sizeof v);
}

template <class T>
DAGEFAST_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // unlike adding zero, this compiles to the broadcast alone
}

template <class T, int N = kLanes<T>>
DAGEFAST_INLINE T lane_sum(Vec<T, N> v) {
  if constexpr (N == 2) {
    return v[0] + v[1];
  } else {
    Vec<T, N / 2> halves[2];
    std::memcpy(halves, &v, sizeof v);
    return lane_sum<T, N / 2>(halves[0] + halves[1]);
  }
}

// Bit l is set where a[l] < b[l].
DAGEFAST_INLINE uint64_t lanes_below(Vec<float> a, Vec<float> b) {
#if DAGEFAST_VECTOR_BYTES == 64 && defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
#elif DAGEFAST_VECTOR_BYTES == 32 && defined(__AVX__)
  return static_cast<unsigned>(_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ)));
#elif DAGEFAST_VECTOR_BYTES == 16 && defined(__x86_64__)
  return static_cast<unsigned>(_mm_movemask_ps(_mm_cmplt_ps(a, b)));
#elif DAGEFAST_VECTOR_BYTES == 16 && defined(__aarch64__)
  return vaddvq_u32(vandq_u32(vcltq_f32(a, b), uint32x4_t{1, 2, 4, 8}));
#else
  uint64_t bits = 0;
  for (int l = 0; l < kLanes<float>; ++l) bits |= uint64_t{a[l] < b[l]} << l;
  return bits;
#endif
}

DAGEFAST_INLINE uint64_t lanes_below(Vec<double> a, Vec<double> b) {
  uint64_t bits = 0;
  for (int l = 0; l < kLanes<double>; ++l) bits |= uint64_t{a[l] < b[l]} << l;
  return bits;
}

template <class Visit>
DAGEFAST_INLINE void for_each_bit(uint64_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

// Treats subnormal numbers as zero on this thread, while in scope. Scores far from any label
// decay into that range, where x86 arithmetic can be a hundred times slower.
class FlushSubnormals {
#if defined(__x86_64__)
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | kFlushOutputs | kFlushInputs); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushOutputs = 0x8000, kFlushInputs = 0x40;
  const unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
