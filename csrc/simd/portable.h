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
#define HAS_PAIRED_TILE
#else
enum { LANES = 4, TILE_VECTORS = 2 };
// These kernels wait for arithmetic, not for loads or loops, so some variants would only add code.
#define FEWER_VARIANTS
#endif
#define HAS_PAIRS_TWIN  // of the bfloat16 instruction, so that tests reach its tile on any CPU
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

// Tails touch 0 < n < LANES floats and no more. The other lanes load as zero. Inlined into every
// unrolled tile, their branches would be a third of these kernels' code.
NOINLINE __attribute__((unused)) vec vec_load_tail(const float *p, size_t n) {
  vec v = {0};
  UNROLL for (size_t i = 0; i < LANES - 1; i++) v[i] = i < n ? p[i] : 0;
  return v;
}

NOINLINE __attribute__((unused)) void vec_store_tail(float *p, vec v, size_t n) {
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

// A NaN in x stays. GCC would take a conditional expression one lane at a time.
INLINE vec vec_min(vec bound, vec x) {
  return (vec)((ivec)x ^ ((bound < x) & ((ivec)x ^ (ivec)bound)));
}

INLINE vec vec_max(vec bound, vec x) {
  return (vec)((ivec)x ^ ((bound > x) & ((ivec)x ^ (ivec)bound)));
}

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

#ifdef HAS_PAIRED_TILE
// Lanes from LANES on are the second vector's.
INLINE vec vec_permute_two(vec first, vec second, ivec from) {
  vec result = first;
  for (int i = 0; i < LANES; i++) result[i] = (from[i] < LANES ? first : second)[from[i] % LANES];
  return result;
}

// Two floats, again and again.
INLINE vec vec_splat_pair(const float *p) {
  vec result = {0};
  for (int i = 0; i < LANES; i++) result[i] = p[i % 2];
  return result;
}
#endif
