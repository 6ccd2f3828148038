// NEON: 32 registers of 4 floats on aarch64, and 16 on 32-bit Arm, which needs VFPv4 for its fused
// multiply-add. simd/portable.h explains the names.
#pragma once

#include <arm_neon.h>
#include <math.h>

#include "simd/inline.h"

enum { LANES = 4 };
typedef float32x4_t vec;
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));

#ifdef __aarch64__
enum { TILE_VECTORS = 4 };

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

INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vec_sqrt(vec x) { return vsqrtq_f32(x); }

INLINE vec vec_permute(vec v, ivec from) {
  return (vec)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)((from & 3) * 0x04040404 + 0x03020100));
}
#else
enum { TILE_VECTORS = 2 };
#define FEWER_VARIANTS

INLINE vec vec_fma(vec a, vec b, vec c) {
#ifdef __ARM_FEATURE_FMA
  return vfmaq_f32(c, a, b);
#else  // zig has one CPU for the whole program, and takes no -mfpu
  __asm__(".fpu neon-vfpv4\n\tvfma.f32 %q0, %q1, %q2" : "+w"(c) : "w"(a), "w"(b));
  return c;
#endif
}

// Its vectors have only an estimate of the root.
INLINE vec vec_sqrt(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

INLINE vec vec_permute(vec v, ivec from) {
  return (vec){v[from[0] & 3], v[from[1] & 3], v[from[2] & 3], v[from[3] & 3]};
}
#endif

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

INLINE vec vec_min(vec bound, vec x) { return vminq_f32(bound, x); }
INLINE vec vec_max(vec bound, vec x) { return vmaxq_f32(bound, x); }

INLINE void vec_transpose(vec rows[LANES]) {
  float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
  UNROLL for (int i = 0; i < 2; i++) {
    const float32x4x2_t pair = vzipq_f32(even.val[i], odd.val[i]);
    rows[2 * i] = pair.val[0], rows[2 * i + 1] = pair.val[1];
  }
}
