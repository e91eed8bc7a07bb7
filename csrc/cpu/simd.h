// Vectors as wide as the instruction set's registers, and the few operations that the compiler's
// vector extensions lack. Nothing else in the kernels depends on the instruction set.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>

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
  // For loads and stores. Through memcpy, GCC would keep AVX-512's vectors on the stack.
  typedef T unaligned __attribute__((vector_size(N * sizeof(T)), aligned(sizeof(T)), may_alias));
};

template <class T, int N = kLanes<T>>
using Vec = typename VectorOf<T, N>::type;

template <class T>
DAGEFAST_INLINE Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, kLanes<T>>::unaligned*>(from);
}

// Loads as many values as a vector of Wide holds, and converts them.
template <class Wide, class T>
DAGEFAST_INLINE Vec<Wide> load_as(const T* from) {
  // GCC 12 would convert the two halves apart.
#if DAGEFAST_VECTOR_BYTES == 64 && defined(__AVX512F__)
  if constexpr (sizeof(Wide) > sizeof(T)) return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif DAGEFAST_VECTOR_BYTES == 32 && defined(__AVX__)
  if constexpr (sizeof(Wide) > sizeof(T)) return _mm256_cvtps_pd(_mm_loadu_ps(from));
#endif
  using Narrow = typename VectorOf<T, kLanes<Wide>>::unaligned;
  return __builtin_convertvector(*reinterpret_cast<const Narrow*>(from), Vec<Wide>);
}

template <class T>
DAGEFAST_INLINE void store(T* to, Vec<T> v) {
  *reinterpret_cast<typename VectorOf<T, kLanes<T>>::unaligned*>(to) = v;
}

// The first `count` lanes, or all of them; the others are zero.
template <class T>
DAGEFAST_INLINE Vec<T> load_some(const T* from, int64_t count) {
  if (count >= kLanes<T>) return load(from);
#if DAGEFAST_VECTOR_BYTES == 64 && defined(__AVX512F__)
  return Vec<T>(_mm512_maskz_loadu_epi32(__mmask16((1 << count * sizeof(T) / 4) - 1), from));
#elif DAGEFAST_VECTOR_BYTES == 32 && defined(__AVX2__)
  const auto wanted = Vec<int32_t>{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count * sizeof(T) / 4);
  return Vec<T>(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), __m256i(wanted)));
#else
  Vec<T> v{};
  for (int l = 0; l < kLanes<T> - 1; ++l) v[l] = l < count ? from[l] : 0;
  return v;
#endif
}

template <class T>
DAGEFAST_INLINE void store_some(T* to, int64_t count, Vec<T> v) {
  if (count >= kLanes<T>) return store(to, v);
#if DAGEFAST_VECTOR_BYTES == 64 && defined(__AVX512F__)
  _mm512_mask_storeu_epi32(to, __mmask16((1 << count * sizeof(T) / 4) - 1), __m512i(v));
#else
  // In halves, quarters and so on: a call of memcpy for each row would cost more than its sum.
  char* bytes = reinterpret_cast<char*>(to);
  const char* from = reinterpret_cast<const char*>(&v);
#pragma GCC unroll 4
  for (int size = kVectorBytes / 2; size >= int(sizeof(T)); size /= 2) {
    if (!(count * sizeof(T) & size)) continue;
    std::memcpy(bytes, from, size);
    bytes += size;
    from += size;
  }
#endif
}

// Calls body(at, read) for each vector of `count` values. read(pointer) loads that many lanes.
template <class T, class Body>
DAGEFAST_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t at = 0;
  for (; at + kLanes<T> <= count; at += kLanes<T>)
    body(at, [](const T* from) { return load(from); });
  if (at < count) body(at, [rest = count - at](const T* from) { return load_some(from, rest); });
}

template <class T>
DAGEFAST_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // unlike adding zero, this compiles to the broadcast alone
}

// Folds the upper half of the lanes onto the lower, until one is left.
template <class T, int N, class Combine>
DAGEFAST_INLINE T fold_lanes(Vec<T, N> v, const Combine& combine) {
  if constexpr (N == 2) {
    return combine(v[0], v[1]);
  } else {
    const union {
      Vec<T, N> whole;
      Vec<T, N / 2> halves[2];
    } parts{v};
    return fold_lanes<T, N / 2>(combine(parts.halves[0], parts.halves[1]), combine);
  }
}

template <class T>
DAGEFAST_INLINE T lane_sum(Vec<T> v) {
  return fold_lanes<T, kLanes<T>>(v, [](auto a, auto b) { return a + b; });
}

template <class T>
DAGEFAST_INLINE T lane_max(Vec<T> v) {
  return fold_lanes<T, kLanes<T>>(v, [](auto a, auto b) { return a > b ? a : b; });
}

DAGEFAST_INLINE Vec<float> square_root(Vec<float> v) {
#if DAGEFAST_VECTOR_BYTES == 64 && defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, v);
#else
  for (int l = 0; l < kLanes<float>; ++l)
    v[l] = __builtin_sqrtf(v[l]);  // compiles to one instruction
  return v;
#endif
}

// exp(x) for x <= 0, to a few units of rounding. Below -60 it is exp(-60), so that no product of it
// with an ordinary number is subnormal. NaN stays NaN.
DAGEFAST_INLINE Vec<float> exp_of_negative(Vec<float> x) {
  x = x < -60 ? splat(-60.f) : x;
  const Vec<float> shifted = x * 1.44269504f + 0x1.8p23f;  // its low bits are round(x / log 2)
  const Vec<float> whole = shifted - 0x1.8p23f;
  const Vec<float> rest = x - whole * 0.693359375f + whole * 2.12194440e-4f;  // log 2, in two parts
  Vec<float> series = splat(1.f / 720);
  for (const float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f})
    series = series * rest + term;
  return series * Vec<float>((Vec<uint32_t>(shifted) + 127) << 23);
}

// Whether this processor multiplies pairs and adds them in one instruction.
inline bool has_vnni() {
#ifdef __AVX512BW__
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

// Each lane of a and b holds two int16. Adds a.low b.low + a.high b.high to the lane of `sums`.
template <bool kVnni>
DAGEFAST_INLINE Vec<int32_t> add_pair_products(Vec<int32_t> sums, Vec<int32_t> a, Vec<int32_t> b) {
  using Ints = Vec<int32_t>;
#if DAGEFAST_VECTOR_BYTES == 64 && defined(__AVX512BW__)
  if constexpr (kVnni) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
  return sums + Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif DAGEFAST_VECTOR_BYTES == 32 && defined(__AVX2__)
  return sums + Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif DAGEFAST_VECTOR_BYTES == 16 && defined(__x86_64__)
  return sums + Ints(_mm_madd_epi16(__m128i(a), __m128i(b)));
#elif DAGEFAST_VECTOR_BYTES == 16 && defined(__aarch64__)
  const Ints low = vmlal_s16(sums, vmovn_s32(a), vmovn_s32(b));
  return vmlal_s16(low, vshrn_n_s32(a, 16), vshrn_n_s32(b, 16));
#else
  const auto low = [](const Ints& v) { return ((v & 0xffff) ^ 0x8000) - 0x8000; };
  return sums + low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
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

// Adds 1 to each lane of `counts` where a < b.
template <class T, class Counts>
DAGEFAST_INLINE Counts count_lanes_below(Counts counts, Vec<T> a, Vec<T> b) {
  if constexpr (kVectorBytes == 64) return a < b ? counts + 1 : counts;  // one masked addition
  return counts - (a < b);
}

template <class Visit>
DAGEFAST_INLINE void for_each_bit(uint64_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

// Treats subnormal numbers as zero on this thread, while in scope. Scores far from any label
// decay into that range, where x86 arithmetic can be a hundred times slower.
class [[maybe_unused]] FlushSubnormals {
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
