#include "cpu/memory.h"

#include <cstdlib>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace dagefast::cpu {

constexpr int64_t kHugePage = 2 << 20;

void* allocate(int64_t bytes) {
  const bool is_large = bytes >= kHugePage;
#ifndef __SANITIZE_ADDRESS__  // the padding would hide an overrun
  if (is_large) bytes = ceil_div(bytes, kHugePage) * kHugePage;
#endif
  void* memory = nullptr;
  if (posix_memalign(&memory, is_large ? kHugePage : 64, bytes) != 0) throw std::bad_alloc();
  prefer_huge_pages(memory, bytes);
  return memory;
}

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  const int64_t skipped = -reinterpret_cast<std::uintptr_t>(memory) % kHugePage;
  if (bytes - skipped >= kHugePage) {
    const int64_t whole_pages = (bytes - skipped) / kHugePage * kHugePage;
    madvise(static_cast<char*>(memory) + skipped, whole_pages, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace dagefast::cpu
