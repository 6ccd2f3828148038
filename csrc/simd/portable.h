// The names that every instruction set defines, here without intrinsics. Arithmetic and
// comparisons use C's operators, which GCC and Clang apply lane by lane.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "simd/inline.h"

// TILE_VECTORS is the width of the matrix tile, whose six rows of sums must fit in registers.
#ifdef NNACL_PORTABLE_WIDE  // lets tests run AVX-512's geometry on any CPU
enum { LANES = 16, TILE_VECTORS = 4 };
#else
enum { LANES = 4, TILE_VECTORS = 2 };
#endif
typedef float vec __attribute__((vector_size(LANES * sizeof(float))));

// Also a comparison's result: all ones in the lanes where it holds.
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));

INLINE vec vec_splat(float x) { return x - (vec){0}; }

// Loads and stores need no alignment.
INLINE vec vec_load(const float *p) {
  vec v;
  memcpy(&v, p, sizeof v);
  return v;
}

INLINE void vec_store(float *p, vec v) { memcpy(p, &v, sizeof v); }

// Tails touch 0 < n < LANES floats and no more. The other lanes load as zero.
INLINE vec vec_load_tail(const float *p, size_t n) {
  vec v = {0};
  UNROLL for (size_t i = 0; i < LANES - 1; i++) v[i] = i < n ? p[i] : 0;
  return v;
}

INLINE void vec_store_tail(float *p, vec v, size_t n) {
  UNROLL for (size_t i = 0; i < LANES - 1; i++) {
    if (i < n) p[i] = v[i];
  }
}

// Rounded once where the CPU has the instruction.
INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }

INLINE vec vec_sqrt(vec x) {
  UNROLL for (int i = 0; i < LANES; i++) x[i] = sqrtf(x[i]);
  return x;
}

// A NaN in x stays.
INLINE vec vec_min(vec bound, vec x) {
  UNROLL for (int i = 0; i < LANES; i++) x[i] = bound[i] < x[i] ? bound[i] : x[i];
  return x;
}

INLINE vec vec_max(vec bound, vec x) { return -vec_min(-bound, -x); }

// Lane i gets lane from[i], modulo LANES.
INLINE vec vec_permute(vec v, ivec from) {
  vec result = v;
  UNROLL for (int i = 0; i < LANES; i++) result[i] = v[from[i] & (LANES - 1)];
  return result;
}

INLINE void vec_transpose(vec rows[LANES]) {
  for (int i = 0; i < LANES; i++) {
    for (int j = 0; j < i; j++) {
      float below = rows[i][j];
      rows[i][j] = rows[j][i];
      rows[j][i] = below;
    }
  }
}
