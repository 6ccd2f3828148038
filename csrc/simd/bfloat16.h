// A bfloat16 is the upper half of a float. A pair is two of them in one word. The first is above,
// as x86 adds that product first, so pairs give the same bits as one step after the other.
#pragma once

#include "simd/vector.h"

// To the nearest, ties to even. NaN stays NaN.
INLINE vec vec_round_bfloat16(vec x) {
  PIN_VECTOR(x);
  const uvec bits = (uvec)x, nearest = bits + 0x7fff + (bits >> 16 & 1);
  ivec is_nan = x != x;
  PIN_VECTOR(is_nan);
  return (vec)((nearest | (uvec)is_nan) & 0xffff0000);
}

INLINE vec vec_pair_up(vec first, vec second) {
  return (vec)((uvec)vec_round_bfloat16(first) | (uvec)vec_round_bfloat16(second) >> 16);
}

// sum + the products of the two halves of each pair. An instruction set that defines
// DOT_PAIRS_INSTRUCTION has this only on some CPUs.
INLINE vec vec_dot_pairs(vec a, vec b, vec sum) {
#ifdef DOT_PAIRS_INSTRUCTION
  DOT_PAIRS_INSTRUCTION(a, b, sum);
  return sum;
#else
  sum = vec_fma((vec)((uvec)a & 0xffff0000), (vec)((uvec)b & 0xffff0000), sum);
  return vec_fma((vec)((uvec)a << 16), (vec)((uvec)b << 16), sum);
#endif
}
