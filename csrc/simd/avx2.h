// AVX2 and FMA: 16 registers of 8 floats. simd/portable.h explains the names.
#pragma once

#include <immintrin.h>
#include <stdint.h>

#include "simd/inline.h"

enum { LANES = 8, TILE_VECTORS = 2 };
typedef float vec __attribute__((vector_size(32)));
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));

// Keeps GCC from loading a vector again for each use, and from turning masks into slower blends.
#define PIN_VECTOR(vector) __asm__("" : "+x"(vector))

// In assembly, so that the compiler uses the extension nowhere else. The header tells whether the
// tools are new enough to know it.
#if __has_include(<avxvnniintrin.h>)
#define VNNI_INSTRUCTION(a, b, sum) \
  __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#define DOT_BYTES_INSTRUCTION(a, b, sum) \
  __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
enum { FIRST_BYTES_ARE_UNSIGNED = 1 };
#endif

#define DOT_SHORTS_INSTRUCTION(a, b) _mm256_madd_epi16((__m256i)a, (__m256i)b)

INLINE vec vec_splat(float x) { return _mm256_set1_ps(x); }
INLINE vec vec_load(const float *p) { return _mm256_loadu_ps(p); }
INLINE void vec_store(float *p, vec v) { _mm256_storeu_ps(p, v); }

INLINE vec vec_load_tail(const float *p, size_t n) {
  __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(p, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)n), lanes));
}

// In pieces, because the masked store is microcoded on AMD.
INLINE void vec_store_tail(float *p, vec v, size_t n) {
  __m128 part = _mm256_castps256_ps128(v);
  if (n & 4) {
    _mm_storeu_ps(p, part);
    part = _mm256_extractf128_ps(v, 1);
    p += 4;
  }
  if (n & 2) {
    __builtin_memcpy(p, &part, 2 * sizeof(float));
    part = _mm_movehl_ps(part, part);
    p += 2;
  }
  if (n & 1) _mm_store_ss(p, part);
}

INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vec_sqrt(vec x) { return _mm256_sqrt_ps(x); }
INLINE vec vec_min(vec bound, vec x) { return _mm256_min_ps(bound, x); }
INLINE vec vec_max(vec bound, vec x) { return _mm256_max_ps(bound, x); }

INLINE vec vec_permute(vec v, ivec from) { return _mm256_permutevar8x32_ps(v, (__m256i)from); }

INLINE void vec_transpose(vec rows[LANES]) {
  vec pairs[LANES], quads[LANES];
  UNROLL for (int i = 0; i < LANES; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
  }
  UNROLL for (int i = 0; i < LANES; i += 2) {
    int from = i / 4 * 4 + i / 2 % 2;
    quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
    quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
  }
  UNROLL for (int i = 0; i < 4; i++) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}
