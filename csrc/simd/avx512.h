// AVX-512: 32 registers of 16 floats. simd/portable.h explains the names.
#pragma once

#include <immintrin.h>
#include <stdint.h>

#include "simd/inline.h"

enum { LANES = 16, TILE_VECTORS = 4 };
typedef float vec __attribute__((vector_size(64)));
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));

// Keeps GCC from loading a vector again for each use.
#define PIN_VECTOR(vector) __asm__("" : "+v"(vector))

// In assembly, so that the compiler uses the extension nowhere else.
#define DOT_PAIRS_INSTRUCTION(a, b, sum) \
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define VNNI_INSTRUCTION(a, b, sum) __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define DOT_BYTES_INSTRUCTION(a, b, sum) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
enum { FIRST_BYTES_ARE_UNSIGNED = 1 };

#define INSERT_INSTRUCTION(words, at, bytes, low)                                           \
  _mm512_mask_shuffle_epi8((__m512i)words, 0x1111111111111111u * ((1u << bytes) - 1) << at, \
                           (__m512i)low,                                                    \
                           _mm512_set4_epi32(0x0f0e0d0cu << 8 * at, 0x0b0a0908u << 8 * at,  \
                                             0x07060504u << 8 * at, 0x03020100u << 8 * at))
#define LARGER_SIZE(size, x) _mm512_range_ps(size, x, 11)
#define KEEP_BETWEEN(low, y, high, v) \
  _mm512_maskz_mov_ps(                \
      _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(y, low, _CMP_GT_OQ), y, high, _CMP_NGE_UQ), v)
#define DOT_SHORTS_INSTRUCTION(a, b) _mm512_madd_epi16((__m512i)a, (__m512i)b)

INLINE vec vec_splat(float x) { return _mm512_set1_ps(x); }
INLINE vec vec_load(const float *p) { return _mm512_loadu_ps(p); }
INLINE void vec_store(float *p, vec v) { _mm512_storeu_ps(p, v); }

INLINE vec vec_load_tail(const float *p, size_t n) {
  return _mm512_maskz_loadu_ps((__mmask16)((1u << n) - 1), p);
}

INLINE void vec_store_tail(float *p, vec v, size_t n) {
  _mm512_mask_storeu_ps(p, (__mmask16)((1u << n) - 1), v);
}

INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec vec_sqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE vec vec_min(vec bound, vec x) { return _mm512_min_ps(bound, x); }
INLINE vec vec_max(vec bound, vec x) { return _mm512_max_ps(bound, x); }

INLINE vec vec_permute(vec v, ivec from) { return _mm512_permutexvar_ps((__m512i)from, v); }

#define HAS_PAIRED_TILE

INLINE vec vec_permute_two(vec first, vec second, ivec from) {
  return _mm512_permutex2var_ps(first, (__m512i)from, second);
}

INLINE vec vec_splat_pair(const float *p) {
  double pair;
  __builtin_memcpy(&pair, p, sizeof pair);
  return (vec)_mm512_set1_pd(pair);
}

// Four perfect shuffles of the 256 values.
INLINE void vec_transpose(vec rows[LANES]) {
  __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
  UNROLL for (int round = 0; round < 4; round++) {
    vec mixed[LANES];
    UNROLL for (int i = 0; i < 8; i++) {
      mixed[2 * i] = _mm512_permutex2var_ps(rows[i], low, rows[i + 8]);
      mixed[2 * i + 1] = _mm512_permutex2var_ps(rows[i], high, rows[i + 8]);
    }
    UNROLL for (int i = 0; i < LANES; i++) rows[i] = mixed[i];
  }
}
