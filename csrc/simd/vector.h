// Vectors of the instruction set that the Makefile names in ISA.
#pragma once

#include <stdint.h>

#include "base/epilogue.h"
#include "simd/inline.h"

#define QUOTE(text) #text
#define QUOTE_EXPANDED(text) QUOTE(text)
#include QUOTE_EXPANDED(ISA.h)
#ifndef ISA_NAME
#define ISA_NAME QUOTE_EXPANDED(ISA)
#endif

#define JOIN_SYMBOL(isa, name) nnacl_##isa##_##name
#define JOIN_EXPANDED(isa, name) JOIN_SYMBOL(isa, name)
#define ISA_SYMBOL(name) JOIN_EXPANDED(ISA, name)
#define DEFINE_KERNELS(family) const struct family##_kernels ISA_SYMBOL(family)

enum { PANEL = TILE_VECTORS * LANES };

typedef uint32_t uvec __attribute__((vector_size(sizeof(vec))));

// Fills two registers, so no function takes or returns one.
typedef double dvec __attribute__((vector_size(2 * sizeof(vec))));

// Converts the values, where a cast keeps the bits.
#define CONVERT(Type, vector) __builtin_convertvector(vector, Type)

#ifndef PIN_VECTOR
#define PIN_VECTOR(vector) (void)0
#endif

INLINE vec vec_zero(void) { return vec_splat(0); }
INLINE vec vec_load_n(const float *p, size_t n) {
  return n == LANES ? vec_load(p) : vec_load_tail(p, n);
}

INLINE void vec_store_n(float *p, vec v, size_t n) {
  if (n == LANES) {
    vec_store(p, v);
  } else {
    vec_store_tail(p, v, n);
  }
}

// Keeps the bits, which vec_splat may not do for an integer that looks like a denormal or a NaN.
INLINE vec vec_splat_word(const float *p) {
  uint32_t word;
  __builtin_memcpy(&word, p, sizeof word);
  return (vec)((uvec){0} + word);
}

INLINE vec vec_select(ivec mask, vec yes, vec no) {
  return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}
INLINE vec vec_keep(ivec mask, vec v) {
  PIN_VECTOR(mask);
  return (vec)(mask & (ivec)v);
}
INLINE vec vec_drop(ivec mask, vec v) {
  PIN_VECTOR(mask);
  return (vec)(~mask & (ivec)v);
}
INLINE vec vec_abs(vec x) { return (vec)((ivec)x & INT32_MAX); }
INLINE vec vec_times_sign(vec v, vec sign) { return (vec)((ivec)v ^ ((ivec)sign & INT32_MIN)); }

// A NaN on either side gives NaN.
INLINE vec vec_maximum(vec a, vec b) { return (vec)((ivec)vec_max(a, b) | (a != a)); }
INLINE vec vec_minimum(vec a, vec b) { return (vec)((ivec)vec_min(a, b) | (a != a)); }

INLINE vec vec_clamp(vec x, float low, float high) {
  return vec_min(vec_splat(high), vec_max(vec_splat(low), x));
}

// The epilogue of one vector of sums, from this channel and this place in the result on.
INLINE vec vec_finish(vec sum, const Epilogue *e, size_t channel, size_t at, size_t n) {
  if (e->bias) sum += vec_load_n(e->bias + channel, n);
  if (e->addend) sum += vec_load_n(e->addend + at, n);
  return vec_clamp(sum, e->clamp.low, e->clamp.high);
}

#ifndef KEEP_BETWEEN
#define KEEP_BETWEEN(low, y, high, v) vec_keep(y > low, vec_drop(y >= high, v))
#endif

// dy where a clamp's input or output, y, lies strictly inside it. Nothing is at or above NaN, so
// ReLU passes the gradient at +inf too.
INLINE vec clamp_grad(Clamp clamp, vec dy, vec y) {
  const vec low = vec_splat(clamp.low), high = vec_splat(clamp.high < INFINITY ? clamp.high : NAN);
  return KEEP_BETWEEN(low, y, high, dy);
}

INLINE ivec vec_lane_numbers(void) {
  ivec numbers = {0};
  UNROLL for (int i = 0; i < LANES; i++) numbers[i] = i;
  return numbers;
}

INLINE ivec vec_first_lanes(size_t n) { return vec_lane_numbers() < (int32_t)n; }

INLINE bool vec_any(ivec v) {
  int32_t bits = 0;
  UNROLL for (int i = 0; i < LANES; i++) bits |= v[i];
  return bits != 0;
}

INLINE float vec_sum(vec v) {
  float pairs[LANES / 2], sum = 0;
  UNROLL for (int i = 0; i < LANES / 2; i++) pairs[i] = v[i] + v[i + LANES / 2];
  UNROLL for (int i = 0; i < LANES / 2; i++) sum += pairs[i];
  return sum;
}

// Runs the statements for each vector of [0, length): `i` is its offset and `n` its lane count.
// Body and tail are the same source, so they give the same bits.
#define EACH_VECTOR(i, n, length, ...)         \
  do {                                         \
    const size_t end_##i = (length);           \
    size_t i = 0;                              \
    for (; i + LANES <= end_##i; i += LANES) { \
      const size_t n = LANES;                  \
      __VA_ARGS__;                             \
    }                                          \
    if (end_##i % LANES) {                     \
      const size_t n = end_##i % LANES;        \
      __VA_ARGS__;                             \
    }                                          \
  } while (0)

INLINE float sum_row(const float *x, size_t length) {
  vec sum = vec_zero();
  EACH_VECTOR(i, n, length, sum += vec_load_n(x + i, n));
  return vec_sum(sum);
}

INLINE float largest_in_row(const float *x, size_t length) {
  vec maxima = vec_splat(-INFINITY);
  EACH_VECTOR(
      i, n, length,
      maxima = vec_max(maxima, vec_select(vec_first_lanes(n), vec_load_n(x + i, n), maxima)));
  float maximum = maxima[0];
  UNROLL for (int i = 1; i < LANES; i++) maximum = maxima[i] > maximum ? maxima[i] : maximum;
  return maximum;
}
