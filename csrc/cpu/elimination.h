// Solves a small positive definite system by Gaussian elimination, which needs no pivoting there.
#pragma once

#include "cpu/simd.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// `system` is [A | B], in which both parts are padded to whole vectors and B begins at the column
// `right`. B becomes A^-1 B. Of A, only the upper triangle is used.
template <class T>
void eliminate(Matrix<T> system, int64_t right) {
  const auto subtract = [cols = system.cols](T* to, T factor, const T* from, int64_t first) {
    for (int64_t j = first; j < cols; j += kLanes<T>)
      store(to + j, load(to + j) - factor * load(from + j));
  };
  for (int64_t i = 0; i < system.rows; ++i) {
    const T* pivot = system.row(i);
    const T inverse = 1 / pivot[i];
    for (int64_t k = i + 1; k < system.rows; ++k) {
      subtract(system.row(k), pivot[k] * inverse, pivot, k / kLanes<T> * kLanes<T>);
    }
  }
  for (int64_t i = system.rows - 1; i >= 0; --i) {
    T* pivot = system.row(i);
    const T inverse = 1 / pivot[i];
    for (int64_t j = right; j < system.cols; ++j) pivot[j] *= inverse;
    for (int64_t k = 0; k < i; ++k) subtract(system.row(k), system.row(k)[i], pivot, right);
  }
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
