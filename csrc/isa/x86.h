// Asks the CPU itself. __builtin_cpu_supports needs the compiler's runtime, and zig's always says
// no.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#include <stdbool.h>

typedef struct {
  bool avx2;    // with FMA
  bool avx512;  // F, DQ, VL and BW
} X86Features;

static inline bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static inline X86Features x86_features(void) {
  enum { AVX_REGISTERS = 0x06, AVX512_REGISTERS = 0xe6 };
  unsigned a, b, c, d, saved;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA) ||
      !__get_cpuid_count(7, 0, &a, &b, &c, &d))
    return (X86Features){0};
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));  // what the system saves
  return (X86Features){
      .avx2 = has_all(saved, AVX_REGISTERS) && has_all(b, bit_AVX2),
      .avx512 = has_all(saved, AVX512_REGISTERS) &&
                has_all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW)};
}

// For a CPU that has AVX-512.
static inline bool x86_has_bfloat16(void) {
  enum { AVX512_BF16 = 1 << 5 };
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && has_all(a, AVX512_BF16);
}

// For a CPU that has AVX-512.
static inline bool x86_has_avx512_vnni(void) {
  enum { AVX512_VNNI = 1 << 11 };
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && has_all(c, AVX512_VNNI);
}

// For a CPU that has AVX2.
static inline bool x86_has_avx_vnni(void) {
  enum { AVX_VNNI = 1 << 4 };
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && has_all(a, AVX_VNNI);
}

static inline bool x86_is_zen3_or_later(void) {
  enum { ZEN3_FAMILY = 25 };
  unsigned a, b, c, d;
  return __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx &&
         __get_cpuid(1, &a, &b, &c, &d) && (a >> 8 & 15) + (a >> 20 & 255) >= ZEN3_FAMILY;
}
#endif
