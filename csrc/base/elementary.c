// Both work in doubles, near the points of a table. The points and the polynomials' coefficients
// are those of Arm's Optimized Routines, which glibc, musl and Android use too.
#include "base/elementary.h"

#include <math.h>
#include <stdint.h>

typedef union {
  float real;
  uint32_t bits;
} Float;

typedef union {
  double real;
  uint64_t bits;
} Double;

// One point for each 2^19 floats from 0.699 up to twice that.
enum { LEAST_FRACTION_BITS = 0x3f330000 };
static const struct {
  double inverse, logarithm;
} POINTS[16] = {
    {0x1.661ec79f8f3bep+0, -0x1.57bf7808caadep-2}, {0x1.571ed4aaf883dp+0, -0x1.2bef0a7c06ddbp-2},
    {0x1.49539f0f010b0p+0, -0x1.01eae7f513a67p-2}, {0x1.3c995b0b80385p+0, -0x1.b31d8a68224e9p-3},
    {0x1.30d190c8864a5p+0, -0x1.6574f0ac07758p-3}, {0x1.25e227b0b8ea0p+0, -0x1.1aa2bc79c8100p-3},
    {0x1.1bb4a4a1a343fp+0, -0x1.a4e76ce8c0e5ep-4}, {0x1.12358f08ae5bap+0, -0x1.1973c5a611cccp-4},
    {0x1.0953f419900a7p+0, -0x1.252f438e10c1ep-5}, {0x1.0000000000000p+0, 0},
    {0x1.e608cfd9a47acp-1, 0x1.aa5aa5df25984p-5},  {0x1.ca4b31f026aa0p-1, 0x1.c5e53aa362eb4p-4},
    {0x1.b2036576afce6p-1, 0x1.526e57720db08p-3},  {0x1.9c2d163a1aa2dp-1, 0x1.bc2860d224770p-3},
    {0x1.886e6037841edp-1, 0x1.1058bc8a07ee1p-2},  {0x1.767dcf5534862p-1, 0x1.4043057b6ee09p-2}};

float nnacl_logf(float x) {
  if (!(x > 0 && x < INFINITY)) return x == 0 ? -INFINITY : x < 0 ? NAN : x + x;
  const int shift = x < 0x1p-126f ? 23 : 0;  // which makes a denormal normal
  const uint32_t bits = (Float){shift ? x * 0x1p23f : x}.bits;
  const int32_t above = (int32_t)(bits - LEAST_FRACTION_BITS);
  const int point = above >> 19 & 15, exponent = above >> 23;
  const double fraction = (Float){.bits = bits - ((uint32_t)exponent << 23)}.real;
  const double rest = fraction * POINTS[point].inverse - 1, square = rest * rest;
  const double bend =
      -0x1.00ea348b88334p-2 * square + (0x1.5575b0be00b6ap-2 * rest - 0x1.ffffef20a4123p-2);
  const double at_point = POINTS[point].logarithm + (exponent - shift) * M_LN2;
  return (float)(bend * square + (at_point + rest));
}

// 2^(i / 32).
static const double POWERS[32] = {
    0x1.0000000000000p+0, 0x1.059b0d3158574p+0, 0x1.0b5586cf9890fp+0, 0x1.11301d0125b51p+0,
    0x1.172b83c7d517bp+0, 0x1.1d4873168b9aap+0, 0x1.2387a6e756238p+0, 0x1.29e9df51fdee1p+0,
    0x1.306fe0a31b715p+0, 0x1.371a7373aa9cbp+0, 0x1.3dea64c123422p+0, 0x1.44e086061892dp+0,
    0x1.4bfdad5362a27p+0, 0x1.5342b569d4f82p+0, 0x1.5ab07dd485429p+0, 0x1.6247eb03a5585p+0,
    0x1.6a09e667f3bcdp+0, 0x1.71f75e8ec5f74p+0, 0x1.7a11473eb0187p+0, 0x1.82589994cce13p+0,
    0x1.8ace5422aa0dbp+0, 0x1.93737b0cdc5e5p+0, 0x1.9c49182a3f090p+0, 0x1.a5503b23e255dp+0,
    0x1.ae89f995ad3adp+0, 0x1.b7f76f2fb5e47p+0, 0x1.c199bdd85529cp+0, 0x1.cb720dcef9069p+0,
    0x1.d5818dcfba487p+0, 0x1.dfc97337b9b5fp+0, 0x1.ea4afa2a490dap+0, 0x1.f50765b6e4540p+0};

float nnacl_expf(float x) {
  if (!(x > -104 && x < 89)) return x < 0 ? 0 : x * INFINITY;
  const double steps = 32 * M_LOG2E * x;
  const double nearest = steps + 0x1.8p52 - 0x1.8p52, rest = (steps - nearest) / 32;
  const int whole = (int)nearest;
  const double scale =
      POWERS[whole & 31] * (Double){.bits = (uint64_t)((whole >> 5) + 1023) << 52}.real;
  const double bend = 0x1.c6af84b912394p-5 * rest + 0x1.ebfce50fac4f3p-3;
  return (float)((bend * (rest * rest) + (0x1.62e42ff0c52d6p-1 * rest + 1)) * scale);
}
