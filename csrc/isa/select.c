// Chooses the instruction set at run time.
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <strings.h>

#include "isa/isa.h"
#include "isa/x86.h"
#include "nnacl.h"
#include "system/system.h"

extern const Kernels nnacl_avx512_kernels, nnacl_avx2_kernels, nnacl_neon_kernels,
    nnacl_neon32_kernels, nnacl_portable_kernels;

static const Kernels *_Atomic chosen;

static const Kernels *best_kernels(const char *cap) {
  if (strcasecmp(cap, "portable") == 0) return &nnacl_portable_kernels;
#ifdef HAS_avx2  // the build says which sets it has compiled
  const X86Features has = x86_features();
  if (has.avx2 && strcasecmp(cap, "neon") != 0) {
#ifdef HAS_avx512
    if (has.avx512 && strcasecmp(cap, "avx2") != 0) return &nnacl_avx512_kernels;
#endif
    return &nnacl_avx2_kernels;
  }
#elif defined(HAS_neon)
  return &nnacl_neon_kernels;
#elif defined(HAS_neon32)
  if (nnacl_arm_features().neon) return &nnacl_neon32_kernels;
#endif
  return &nnacl_portable_kernels;
}

void nnacl_cap_isa(const char *cap) { chosen = best_kernels(cap ? cap : ""); }

const Kernels *nnacl_kernels(void) {
  if (!chosen) nnacl_cap_isa(getenv("NNACL_ISA"));
  return chosen;
}

const char *nnacl_isa(void) { return nnacl_kernels()->name; }
