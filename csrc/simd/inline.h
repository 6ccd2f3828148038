// Kernels are templates: constant arguments and full unrolling turn small arrays into registers.
#pragma once

#include <stddef.h>

#define INLINE static inline __attribute__((always_inline))
#define PRAGMA(text) _Pragma(#text)

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"  // unrolling is a hint
#define UNROLL PRAGMA(unroll)
#else
#define UNROLL PRAGMA(GCC unroll 16)
#endif
