// Chooses the instruction set at run time.
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <strings.h>

#include "isa/isa.h"
#include "isa/x86.h"
#include "nnacl.h"

extern const Kernels nnacl_avx512_kernels, nnacl_avx2_kernels, nnacl_neon_kernels,
    nnacl_portable_kernels;

static const Kernels *_Atomic chosen;

static const Kernels *best_kernels(const char *cap) {
  if (strcasecmp(cap, "portable") == 0) return &nnacl_portable_kernels;
#if defined(__x86_64__)
  const X86Features has = x86_features();
  bool avx2 = has.avx2 && strcasecmp(cap, "neon") != 0;
  bool avx512 = has.avx512 && strcasecmp(cap, "avx2") != 0;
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
