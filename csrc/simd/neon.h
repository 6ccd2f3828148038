// NEON on aarch64: 32 registers of 4 floats. simd/portable.h explains the names.
#pragma once

#include <arm_neon.h>

#include "simd/inline.h"

enum { LANES = 4, TILE_VECTORS = 4 };
typedef float32x4_t vec;
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));

// In assembly, so that the compiler uses the extensions nowhere else. sdot's a is one word in all
// lanes, so it takes the first.
#ifdef __ARM_FEATURE_DOTPROD
#define WITH_SDOT
#else
#define WITH_SDOT ".arch armv8.2-a+dotprod\n\t"
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
#define WITH_I8MM
#else
#define WITH_I8MM ".arch armv8.2-a+dotprod+i8mm\n\t"
#endif
#define DOT_BYTES_INSTRUCTION(a, b, sum) \
  __asm__(WITH_SDOT "sdot %0.4s, %2.16b, %1.4b[0]" : "+w"(sum) : "w"((a)[0]), "w"(b))
#define BYTE_SQUARES_INSTRUCTION(a, b, sum) \
  __asm__(WITH_I8MM "smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b))
enum { FIRST_BYTES_ARE_UNSIGNED = 0 };

INLINE vec vec_splat(float x) { return vdupq_n_f32(x); }
INLINE vec vec_load(const float *p) { return vld1q_f32(p); }
INLINE void vec_store(float *p, vec v) { vst1q_f32(p, v); }

INLINE vec vec_load_tail(const float *p, size_t n) {
  vec v = vld1q_lane_f32(p, vdupq_n_f32(0), 0);
  if (n > 1) v = vld1q_lane_f32(p + 1, v, 1);
  if (n > 2) v = vld1q_lane_f32(p + 2, v, 2);
  return v;
}

INLINE void vec_store_tail(float *p, vec v, size_t n) {
  vst1q_lane_f32(p, v, 0);
  if (n > 1) vst1q_lane_f32(p + 1, v, 1);
  if (n > 2) vst1q_lane_f32(p + 2, v, 2);
}

INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vec_sqrt(vec x) { return vsqrtq_f32(x); }
INLINE vec vec_min(vec bound, vec x) { return vminq_f32(bound, x); }
INLINE vec vec_max(vec bound, vec x) { return vmaxq_f32(bound, x); }

INLINE vec vec_permute(vec v, ivec from) {
  return (vec)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)((from & 3) * 0x04040404 + 0x03020100));
}

INLINE void vec_transpose(vec rows[LANES]) {
  float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
  UNROLL for (int i = 0; i < 2; i++) {
    rows[2 * i] = vzip1q_f32(even.val[i], odd.val[i]);
    rows[2 * i + 1] = vzip2q_f32(even.val[i], odd.val[i]);
  }
}
