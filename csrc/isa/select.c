// Chooses the instruction set at run time.
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <strings.h>

#include "isa/isa.h"
#include "nnacl.h"

extern const Kernels nnacl_avx512_kernels, nnacl_avx2_kernels, nnacl_neon_kernels,
    nnacl_portable_kernels;

static const Kernels *_Atomic chosen;

static const Kernels *best_kernels(const char *cap) {
  if (strcasecmp(cap, "portable") == 0) return &nnacl_portable_kernels;
#if defined(__x86_64__)
  // These built-ins also check that the operating system saves the registers.
  __builtin_cpu_init();
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
              strcasecmp(cap, "neon") != 0;
  bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                strcasecmp(cap, "avx2") != 0;
  if (avx2) return avx512 ? &nnacl_avx512_kernels : &nnacl_avx2_kernels;
#elif defined(__aarch64__)
  return &nnacl_neon_kernels;
#endif
  return &nnacl_portable_kernels;
}

void nnacl_cap_isa(const char *cap) { chosen = best_kernels(cap ? cap : ""); }

const Kernels *nnacl_kernels(void) {
  if (!chosen) nnacl_cap_isa(getenv("NNACL_ISA"));
  return chosen;
}

const char *nnacl_isa(void) { return nnacl_kernels()->name; }
