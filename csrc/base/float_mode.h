// Kernels round to nearest and flush denormals, whatever mode the caller is in. Decayed Adam
// moments turn denormal after about 800 steps, and would slow a step many times over.
#pragma once

#include <stdint.h>

typedef uint64_t FloatMode;

#if defined(__x86_64__)
#define KERNEL_FLOAT_MODE 0x9fc0  // MXCSR: flush to zero, denormals are zero, no traps

static inline FloatMode swap_float_mode(FloatMode mode) {
  uint32_t before, after = (uint32_t)mode;
  __asm__ volatile("stmxcsr %0" : "=m"(before));
  __asm__ volatile("ldmxcsr %0" : : "m"(after) : "memory");
  return before;
}
#elif defined(__aarch64__)
#define KERNEL_FLOAT_MODE (1 << 24)  // FPCR: flush to zero

static inline FloatMode swap_float_mode(FloatMode mode) {
  FloatMode before;
  __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(mode) : "memory");
  return before;
}
#elif defined(__arm__) && defined(__ARM_FP)
#define KERNEL_FLOAT_MODE (1 << 24)  // FPSCR: scalars flush to zero, as NEON always does

static inline FloatMode swap_float_mode(FloatMode mode) {
  uint32_t before, after = (uint32_t)mode;
  __asm__ volatile("vmrs %0, fpscr\n\tvmsr fpscr, %1" : "=&r"(before) : "r"(after) : "memory");
  return before;
}
#else
#define KERNEL_FLOAT_MODE 0

static inline FloatMode swap_float_mode(FloatMode mode) { return mode; }
#endif
