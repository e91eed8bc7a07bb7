#pragma once

#include "common/views.h"

namespace dagefast::cpu {

// Aligned to a cache line. Throws std::bad_alloc. Release it with std::free.
void* allocate(int64_t bytes);

// For memory that is about to be written for the first time. Huge pages spare it most page faults,
// and spare scattered reads their misses in the TLB.
void prefer_huge_pages(void* memory, int64_t bytes);

}  // namespace dagefast::cpu
