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

// Splits e^x, for x < 89, into power * (1 + the result). The power is zero below e^-87.7, and
// infinite above e^88.3.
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

// For x < 88.
INLINE vec vec_exp(vec x) {
  vec power, rest = vec_exp_parts(x, &power);
  return (rest + 1) * power;
}

// For any x. Large powers are halved first, because the last one is not a float.
INLINE vec vec_exp_anywhere(vec x) {
  vec power, rest = vec_exp_parts(vec_min(vec_splat(89), x), &power);
  uvec halving = (uvec)(x > 1) & (1u << 23);
  return (vec)((uvec)(rest + 1) + halving) * (vec)((uvec)power - halving);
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
  return vec_times_sign(vec_abs(e / (e + 2)), x);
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

// Near 0, where the normal distribution's tail would cancel, it is a least-squares fit.
INLINE vec vec_erf(vec x) {
  vec density, size = vec_abs(x);
  vec far = 1 - 2 * vec_normal_cdf(size * -1.41421356f, &density);
  vec near = x * VEC_POLYNOMIAL(x * x, 7.84701804e-05f, -0.000800811593f, 0.00518809033f,
                                -0.0268536863f, 0.112835821f, -0.376126256f, 1.12837917f);
  return vec_select(size < 1, near, vec_times_sign(far, x));
}

INLINE vec vec_floor(vec x) {
  vec size = vec_abs(x), nearest = vec_times_sign(size + 0x1p23f - 0x1p23f, x);
  return vec_select(size < 0x1p23f, nearest - vec_keep(nearest > x, vec_splat(1)), x);
}

// Splits x into 2^exponent * the result, which lies between sqrt(1/2) and sqrt(2). Zero, infinity,
// NaN and negative numbers show in the exponent alone.
INLINE vec vec_log_parts(vec x, vec *exponent) {
  ivec whole = (ivec)((uvec)x - 0x3f3504f3) >> 23;
  vec special = vec_select(x > 1, x, vec_select(x >= 0, vec_splat(-INFINITY), vec_splat(NAN)));
  *exponent = vec_select((x >= 0x1p-126f) & (x < INFINITY), CONVERT(vec, whole), special);
  return (vec)((uvec)x - ((uvec)whole << 23));
}

// log m = 2 atanh((m - 1) / (m + 1)).
INLINE vec vec_log(vec x) {
  vec exponent, m = vec_log_parts(x, &exponent), s = (m - 1) / (m + 1), square = s * s;
  vec series = VEC_POLYNOMIAL(square, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3);
  return vec_fma(exponent, vec_splat(0.693147181f), vec_fma(s * square, series, s + s));
}

// x^y for x >= 0. It works in doubles, since the exponential magnifies the logarithm's error up to
// 88 times, and so that a result that is a float comes out exactly. The series go in pairs of
// terms, which do not wait for each other.
INLINE vec vec_positive_power(vec x, vec y) {
  vec exponent;
  dvec m = CONVERT(dvec, vec_log_parts(x, &exponent)), s = (m - 1) / (m + 1), q = s * s;
  dvec q2 = q * q;
  dvec atanh =
      (1 + q * (1. / 3)) + q2 * (1. / 5 + q * (1. / 7)) + q2 * q2 * (1. / 9 + q * (1. / 11));
  dvec t = CONVERT(dvec, y) * (CONVERT(dvec, exponent) + 2 * M_LOG2E * s * atanh);
  vec rough = CONVERT(vec, t), shifted = vec_clamp(rough, -160, 160) + 0x1.8p23f;
  dvec r = (t - CONVERT(dvec, shifted - 0x1.8p23f)) * M_LN2, r2 = r * r;
  dvec high = (1. / 24 + r * (1. / 120)) + r2 * (1. / 720 + r * (1. / 5040));
  vec rest = CONVERT(vec, (1 + r) + r2 * (1. / 2 + r * (1. / 6)) + r2 * r2 * high);
  // The power of two, in the low bits of `shifted`, may be too large or small to be one factor.
  uvec first = ((uvec)shifted >> 1) << 23, second = ((uvec)shifted << 23) - first;
  const uvec one = (uvec)vec_splat(1);
  return vec_select(vec_abs(rough) > 160, vec_splat(1), rest) * (vec)(one + first) *
         (vec)(one + second);
}

// With the special cases of C's powf, some of which swallow a NaN.
INLINE vec vec_power(vec x, vec y) {
  vec size = vec_abs(x), half = y * 0.5f;
  ivec whole = vec_floor(y) == y, odd = whole & (vec_floor(half) != half);
  ivec one = (y == 0) | ((size == 1) & ((x > 0) | whole));
  vec power = vec_select(one, vec_splat(1), vec_positive_power(size, y));
  return vec_select((x < 0) & (size < INFINITY) & ~whole, vec_splat(NAN),
                    vec_times_sign(power, vec_keep(odd, x)));
}
