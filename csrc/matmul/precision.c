// Which ways of multiplying bfloat16 values a CPU has, and which pays.
#include <stdatomic.h>

#include "isa/x86.h"
#include "matmul/gemm.h"

typedef enum { UNKNOWN, ABSENT, SLOW, FAST } PairExtension;

// The instruction does twice the FMA's work on AMD's CPUs, but half of it on Intel's.
static PairExtension ask_cpu(void) {
#if defined(__x86_64__)
  if (x86_has_bfloat16()) return x86_is_amd() ? FAST : SLOW;
#endif
  return ABSENT;
}

static PairExtension pair_extension(void) {
  static _Atomic PairExtension known;  // asking takes a virtual machine many microseconds
  if (known == UNKNOWN) known = ask_cpu();
  return known;
}

bool nnacl_has_precision(const Kernels *kernels, Precision precision) {
  return precision != PRECISION_PAIRS || !kernels->gemm->pairs_need_extension ||
         pair_extension() != ABSENT;
}

Precision nnacl_bfloat16_precision(void) {
  return nnacl_kernels()->gemm->pairs_need_extension && pair_extension() == FAST
             ? PRECISION_PAIRS
             : PRECISION_ROUNDED;
}
