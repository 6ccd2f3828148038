// Which ways of multiplying bfloat16 values a CPU has, and which pays.
#include <stdatomic.h>

#include "matmul/gemm.h"

typedef enum { UNKNOWN, ABSENT, SLOW, FAST } PairExtension;

#if defined(__x86_64__)
#include <cpuid.h>

// The instruction does twice the FMA's work on AMD's CPUs, but half of it on Intel's.
static PairExtension ask_cpu(void) {
  enum { AVX512_BF16 = 1 << 5 };
  unsigned a, b, c, d;
  if (!__get_cpuid_count(7, 1, &a, &b, &c, &d) || !(a & AVX512_BF16)) return ABSENT;
  return __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx ? FAST : SLOW;
}
#else
static PairExtension ask_cpu(void) { return ABSENT; }
#endif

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
