#include "cpu/parallel.h"

#include <exception>

namespace dagefast::cpu {

void run_tasks(int64_t count, [[maybe_unused]] int threads, [[maybe_unused]] Schedule schedule,
               void (*task)(const void*, int64_t), const void* context) {
#ifdef _OPENMP
  // One thread stays clear of the OpenMP runtime, which hangs in a forked child.
  if (threads > 1 && count > 1) {
    std::exception_ptr error;
    const auto guarded = [&](int64_t i) {
      try {
        task(context, i);
      } catch (...) {
#pragma omp critical(dagefast_error)
        error = std::current_exception();
      }
    };
    if (schedule == Schedule::kStatic) {
#pragma omp parallel for num_threads(threads) schedule(static)
      for (int64_t i = 0; i < count; ++i) guarded(i);
    } else {
#pragma omp parallel for num_threads(threads) schedule(dynamic)
      for (int64_t i = 0; i < count; ++i) guarded(i);
    }
    if (error) std::rethrow_exception(error);
    return;
  }
#endif
  for (int64_t i = 0; i < count; ++i) task(context, i);
}

}  // namespace dagefast::cpu
