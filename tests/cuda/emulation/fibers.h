// A GPU's blocks, warps, barriers, shuffles and shared memory, on fibers.
//
// Blocks run one after another, and a warp runs as far as it can before the next one starts. With
// DAGEFAST_EMULATE_ORDER=reverse, blocks, warps and lanes all go backwards.
#pragma once

#include <cstddef>
#include <cstdint>

namespace emulation {

struct Place {
  struct {
    unsigned x;
  } thread, block, grid;
};

// Returns null, or what went wrong.
const char* run_grid(unsigned blocks, unsigned threads, void (*body)(const void*),
                     const void* context);

// For the threads of that grid.
Place place();
void sync_block();
void sync_warp();
std::uint64_t shuffle(unsigned mask, std::uint64_t value, int lane);
unsigned ballot(unsigned mask, bool vote);
// The same memory for all of a block's calls with one identity. It starts as NaN, or -1.
void* shared_memory(const void* identity, std::size_t bytes);

}  // namespace emulation
