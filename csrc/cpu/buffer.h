#pragma once

#include <cstdlib>
#include <memory>

#include "cpu/memory.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// Scratch memory for plain values, aligned to a cache line. Unlike std::vector<float>, its code
// belongs to one instruction set (see DAGEFAST_INLINE).
template <class T>
class Buffer {
 public:
  // Leaves the values unset.
  explicit Buffer(int64_t size) : data_(static_cast<T*>(allocate(size * sizeof(T)))) {}

  Buffer(int64_t size, T value) : Buffer(size) {
    for (int64_t i = 0; i < size; ++i) data()[i] = value;
  }

  T* data() const { return data_.get(); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  struct Free {
    void operator()(T* data) const { std::free(data); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace dagefast::cpu::DAGEFAST_ISA
