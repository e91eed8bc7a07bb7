// Non-owning views of arrays: all that crosses the kernels' boundary.
#pragma once

#include <cstdint>

// Code outside an instruction set's namespace must not be emitted by that set's object: the linker
// keeps one copy of an inline function, and could keep the one that needs AVX-512.
#ifdef __CUDACC__
#define DAGEFAST_INLINE __host__ __device__ __forceinline__
#else
#define DAGEFAST_INLINE [[gnu::always_inline]] inline
#endif

namespace dagefast {

using std::int32_t;
using std::int64_t;
using std::uint64_t;

DAGEFAST_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A row-major matrix without padding.
template <class T>
struct Matrix {
  T* data;
  int64_t rows;
  int64_t cols;

  DAGEFAST_INLINE T* row(int64_t i) const { return data + i * cols; }
};

// Where a CSR matrix has entries. Columns ascend within a row and do not repeat.
struct Pattern {
  const int64_t* indptr;   // (rows + 1)
  const int32_t* columns;  // (entries)
  int64_t rows;
  int64_t entries;
};

template <class T>
struct Csr : Pattern {
  const T* values;  // (entries)
  int64_t cols;
};

// Pairs of rows: heads[e] of one matrix and tails[e] of another, or of the same one.
struct Edges {
  const int32_t* heads;
  const int32_t* tails;
  int64_t count;
};

}  // namespace dagefast
