// Elementary functions to a few units in the last place. NaN goes through all of them.
#pragma once

#include "simd/vector.h"

#define VEC_POLYNOMIAL(x, ...) \
  vec_horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

// Coefficients run from the highest power down.
INLINE vec vec_horner(vec x, const float *coefficients, size_t count) {
  vec sum = vec_splat(coefficients[0]);
  UNROLL for (size_t i = 1; i < count; i++) sum = vec_fma(sum, x, vec_splat(coefficients[i]));
  return sum;
}

// Splits e^x, for x < 88, into power * (1 + the result). The power is zero below e^-87.7.
INLINE vec vec_exp_parts(vec x, vec *power) {
  const float rounder = 0x1.8p23f + 127;  // leaves the biased exponent in the low bits
  x = vec_max(vec_splat(-88), x);
  vec shifted = vec_fma(x, vec_splat(1.44269504f), vec_splat(rounder));
  vec n = shifted - rounder;
  *power = (vec)((uvec)shifted << 23);
  // ln 2 in two parts; the first is short enough for an exact product.
  vec r = vec_fma(n, vec_splat(-1.42860682e-6f), vec_fma(n, vec_splat(-0x1.62e4p-1f), x));
  vec series = VEC_POLYNOMIAL(r, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2);
  return vec_fma(series, r * r, r);
}

INLINE vec vec_exp(vec x) {
  vec power, rest = vec_exp_parts(x, &power);
  return (rest + 1) * power;
}

INLINE vec vec_expm1(vec x) {
  vec power, rest = vec_exp_parts(x, &power);
  return vec_fma(rest, power, power - 1);
}

INLINE vec vec_sigmoid(vec x) {
  vec e = vec_exp(-vec_abs(x));
  return vec_select(x > 0, vec_splat(1), e) / (e + 1);
}

INLINE vec vec_tanh(vec x) {
  vec e = vec_expm1(vec_abs(x) * -2);
  return (vec)((ivec)vec_abs(e / (e + 2)) | ((ivec)x & INT32_MIN));
}

// max(x, 0) + log(1 + e), where e = e^-|x| and the logarithm is 2 atanh(e / (e + 2)).
INLINE vec vec_softplus(vec x) {
  vec e = vec_exp(-vec_abs(x)), s = e / (e + 2);
  vec series = VEC_POLYNOMIAL(s * s, 2.f / 13, 2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2);
  return vec_fma(s, series, vec_max(vec_zero(), x));
}

// The standard normal distribution function, (1 + erf(x / sqrt 2)) / 2, and its density. The tail
// is a least-squares fit on [0, 13], with a relative error under 5e-7.
INLINE vec vec_normal_cdf(vec x, vec *density) {
  vec bell = vec_exp(x * x * -0.5f);
  vec t = 1 / vec_fma(vec_abs(x), vec_splat(0.3f), vec_splat(1));
  vec tail = bell * t *
             VEC_POLYNOMIAL(t, 0.0372405574f, -0.163664669f, 0.217385963f, -0.0637529418f,
                            0.133849725f, 0.0983204767f, 0.121008173f, 0.119612746f);
  *density = bell * 0.398942280f;
  return vec_select(x > 0, 1 - tail, tail);
}
