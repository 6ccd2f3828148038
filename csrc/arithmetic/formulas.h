// What elementwise operations do to a vector. Integers travel as the floats that have their bits.
#pragma once

#include "arithmetic/kernels.h"
#include "simd/math.h"

INLINE vec float_binary(const BinaryKind kind, vec a, vec b) {
  switch (kind) {
    case BINARY_ADD:
      return a + b;
    case BINARY_SUBTRACT:
      return a - b;
    case BINARY_MULTIPLY:
      return a * b;
    case BINARY_DIVIDE:
      return a / b;
    case BINARY_POWER:
      return vec_power(a, b);
    case BINARY_MAXIMUM:
      return vec_maximum(a, b);
    default:
      return vec_minimum(a, b);
  }
}

// Doubles divide exactly enough. Dividing by 0 or -1 could overflow, and is the same as
// multiplying.
INLINE vec integer_quotient(ivec a, ivec b) {
  ivec special = (b == 0) | (b == -1);
  ivec quotient = CONVERT(ivec, CONVERT(dvec, a) / CONVERT(dvec, (b & ~special) - special));
  return vec_select(special, (vec)(-(uvec)a & (uvec)b), (vec)quotient);
}

// Only 1 and -1 have negative powers that do not truncate to 0.
INLINE vec integer_power(ivec a, ivec b) {
  ivec negative = b < 0, vanishes = negative & (a != 1) & (a != -1);
  uvec power = (uvec){0} + 1, square = (uvec)a;
  for (ivec bits = b & (~negative | 1); vec_any(bits); bits >>= 1, square *= square)
    power = (uvec)vec_select((bits & 1) != 0, (vec)(power * square), (vec)power);
  return vec_drop(vanishes, (vec)power);
}

// Unsigned arithmetic wraps.
INLINE vec integer_binary(const BinaryKind kind, vec a, vec b) {
  switch (kind) {
    case BINARY_ADD:
      return (vec)((uvec)a + (uvec)b);
    case BINARY_SUBTRACT:
      return (vec)((uvec)a - (uvec)b);
    case BINARY_MULTIPLY:
      return (vec)((uvec)a * (uvec)b);
    case BINARY_DIVIDE:
      return integer_quotient((ivec)a, (ivec)b);
    case BINARY_POWER:
      return integer_power((ivec)a, (ivec)b);
    case BINARY_MAXIMUM:
      return vec_select((ivec)a > (ivec)b, a, b);
    default:
      return vec_select((ivec)a < (ivec)b, a, b);
  }
}

INLINE ivec compare(const Comparison kind, const bool integers, vec a, vec b) {
  switch (kind) {
    case COMPARE_LESS:
      return integers ? (ivec)a < (ivec)b : a < b;
    case COMPARE_LESS_EQUAL:
      return integers ? (ivec)a <= (ivec)b : a <= b;
    case COMPARE_EQUAL:
      return integers ? (ivec)a == (ivec)b : a == b;
    default:
      return integers ? (ivec)a != (ivec)b : a != b;
  }
}

// Instruction sets disagree on NaN and on what is out of range, so neither gets to the conversion.
INLINE ivec saturated_integers(vec x) {
  vec inside = vec_keep(x == x, vec_clamp(x, -0x1p31f, 0x1.fffffep30f));
  return CONVERT(ivec, inside) | ((x >= 0x1p31f) & INT32_MAX);
}

INLINE vec apply_formula(const Formula f, const vec x[MAX_OPERANDS]) {
  switch (f.form) {
    case FORM_BINARY:
      return f.integers ? integer_binary(f.kind, x[0], x[1])
                        : vec_clamp(float_binary(f.kind, x[0], x[1]), f.clamp.low, f.clamp.high);
    case FORM_COMPARE:
      return (vec)(compare(f.kind, f.integers, x[0], x[1]) & 1);
    case FORM_SELECT:
      return vec_select((ivec)x[0] != 0, x[1], x[2]);
    default:
      return f.integers ? CONVERT(vec, (ivec)x[0]) : (vec)saturated_integers(x[0]);
  }
}
