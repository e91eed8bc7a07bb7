#include "cpu/kernels.h"

namespace dagefast::cpu {

// The tables are constants, so that no code of an instruction set runs before it is chosen.
extern const InstructionSet table_baseline, table_avx2, table_avx512, table_neon, table_wide;

std::vector<const InstructionSet*> instruction_sets() {
  std::vector<const InstructionSet*> sets;
#ifdef DAGEFAST_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    sets.push_back(&table_avx512);
  }
#endif
#ifdef DAGEFAST_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(&table_avx2);
#endif
#ifdef DAGEFAST_HAS_NEON
  sets.push_back(&table_neon);  // part of every AArch64 processor
#endif
  sets.push_back(&table_baseline);
#ifdef DAGEFAST_HAS_WIDE
  sets.push_back(&table_wide);
#endif
  return sets;
}

}  // namespace dagefast::cpu
