// A word of shorts is two 16-bit integers, the first below. Vectors of words have the type of
// floats, whose loads and shuffles they share.
#pragma once

#include "simd/vector.h"

// Replaces some bytes of each word, from byte `at` on, with the lowest of another.
INLINE vec vec_insert(vec words, const unsigned at, const unsigned bytes, vec low) {
#ifdef INSERT_INSTRUCTION
  return (vec)INSERT_INSTRUCTION(words, at, bytes, low);
#else
  const uint32_t mask = ((1u << 8 * bytes) - 1) << 8 * at;
  return (vec)(((uvec)words & ~mask) | ((uvec)low << 8 * at & mask));
#endif
}

// To the nearest, ties to even. Adding 1.5 * 2^23 leaves the integer in a float's low bits.
INLINE vec vec_round_shorts(vec first, vec second) {
  return vec_insert(first + 0x1.8p23f, 2, 2, second + 0x1.8p23f);
}

// sum + the products of the two halves of each word. It wraps around.
INLINE ivec vec_dot_shorts(vec a, vec b, ivec sum) {
#ifdef DOT_SHORTS_INSTRUCTION
  sum = (ivec)((uvec)sum + (uvec)DOT_SHORTS_INSTRUCTION(a, b));
  PIN_VECTOR(sum);  // integer sums may be regrouped, and GCC would run out of registers for it
  return sum;
#else
  const ivec low = ((ivec)((uvec)a << 16) >> 16) * ((ivec)((uvec)b << 16) >> 16);
  return (ivec)((uvec)sum + (uvec)low + (uvec)(((ivec)a >> 16) * ((ivec)b >> 16)));
#endif
}
