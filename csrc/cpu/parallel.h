// Loops over independent tasks. OpenMP itself appears in parallel.cpp alone.
#pragma once

#include "common/views.h"

namespace dagefast::cpu {

enum class Schedule {
  kStatic,   // a thread keeps its share from call to call, and so its cache
  kDynamic,  // for tasks of uneven cost
};

// Calls task(context, i) for each i in [0, count). An exception in a task reaches the caller.
void run_tasks(int64_t count, int threads, Schedule schedule, void (*task)(const void*, int64_t),
               const void* context);

template <class Task>
void parallel_for(int64_t count, int threads, Schedule schedule, const Task& task) {
  const auto call = [](const void* context, int64_t i) { (*static_cast<const Task*>(context))(i); };
  run_tasks(count, threads, schedule, call, &task);
}

// Calls body(begin, end) on consecutive ranges of `chunk` items.
template <class Body>
void parallel_chunks(int64_t count, int64_t chunk, int threads, Schedule schedule,
                     const Body& body) {
  parallel_for(ceil_div(count, chunk), threads, schedule, [&](int64_t i) {
    const int64_t begin = i * chunk;
    body(begin, begin + chunk < count ? begin + chunk : count);
  });
}

// One thread, where the work (in multiply-adds) is over before a second one would wake.
DAGEFAST_INLINE int threads_for(int64_t work, int threads) { return work < 100'000 ? 1 : threads; }

}  // namespace dagefast::cpu
