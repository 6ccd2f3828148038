// Kernels are templates: constant arguments and full unrolling turn small arrays into registers.
#pragma once

#include <stddef.h>

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#define PRAGMA(text) _Pragma(#text)

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"  // unrolling is a hint
#define UNROLL PRAGMA(unroll)
#else
#define UNROLL PRAGMA(GCC unroll 16)
#endif

// GCC for Arm would hoist all of a tile's loads to the top, and then spill its sums.
#if defined(__aarch64__) && !defined(__clang__)
#define KEEP_ORDER() __asm__ volatile("")
#else
#define KEEP_ORDER() (void)0
#endif

// Hides where a pointer or an offset came from, so that GCC neither precomputes addresses from it
// nor loads through it early. Either takes registers from an inner loop.
#define PIN_POINTER(pointer) __asm__ volatile("" : "+r"(pointer))

// GCC for x86 would emit long independent chains one after the other, which the CPU cannot overlap.
#if defined(__x86_64__) && !defined(__clang__)
#define INTERLEAVED __attribute__((optimize("schedule-insns", "sched-pressure", "fp-contract=off")))
#else
#define INTERLEAVED
#endif
