// What a norm derives from its sums, where each channel is a group of its own. statistics.c does
// larger groups.
#pragma once

#include "base/size.h"
#include "norm/formulas.h"
#include "norm/kernels.h"
#include "simd/vector.h"

typedef int64_t DoubleBits __attribute__((vector_size(sizeof(dvec))));

#define LOAD_DOUBLES(p, n) CONVERT(dvec, vec_load_n(p, n))
// GCC fills so wide a vector through memory, lane by lane, which must not happen in a loop.
#define SPLAT_DOUBLE(value) ((value) - (dvec){0})

static bool channel_statistics(const ChannelStatistics *statistics) {
  const ChannelStatistics s = *statistics;
  const dvec rows = SPLAT_DOUBLE(s.rows), share = SPLAT_DOUBLE(1 / s.rows),
             unbiasing = SPLAT_DOUBLE(s.rows / (s.rows - 1)), eps = SPLAT_DOUBLE(s.eps),
             momentum = SPLAT_DOUBLE(s.momentum), kept = SPLAT_DOUBLE(1 - s.momentum);
  ivec is_bad = {0};
  for (size_t c = 0, n; (n = size_min(LANES, s.channels - c)); c += n) {
    vec mean = s.running_mean ? vec_load_n(s.running_mean + c, n) : vec_zero();
    dvec variance = CONVERT(dvec, s.running_mean ? vec_load_n(s.running_var + c, n) : mean);
    if (s.pilots) {
      const dvec running_mean = CONVERT(dvec, mean), running_var = variance;
      const dvec pilot = LOAD_DOUBLES(s.pilots + c, n), sum = LOAD_DOUBLES(s.sums + c, n);
      const dvec exact_mean = 0 + TOTAL_OF(pilot, sum, rows) * share, shift = pilot - exact_mean;
      const dvec squares = LOAD_DOUBLES(s.sums + s.channels + c, n);
      mean = CONVERT(vec, exact_mean);
      variance = 0 + SHIFTED_SQUARES(squares, sum, shift, rows) * share;
      // Rounding may leave it below zero. GCC would compare such wide vectors lane by lane.
      variance = (variance + (dvec)((DoubleBits)variance & INT64_MAX)) / 2;
      if (s.running_mean) {
        const vec a = CONVERT(vec, kept * running_mean + momentum * CONVERT(dvec, mean)),
                  b = CONVERT(vec, kept * running_var + momentum * variance * unbiasing);
        vec_store_n(s.updated + c, a, n);
        vec_store_n(s.updated + s.channels + c, b, n);
        is_bad |= ((a - a) + (b - b) != 0) & vec_first_lanes(n);
      }
    }
    const vec inverse_deviation = 1 / vec_sqrt(CONVERT(vec, variance + eps));
    vec_store_n(s.saved + c, mean, n);
    vec_store_n(s.saved + s.apart + c, inverse_deviation * vec_load_n(s.weight + c, n), n);
    vec_store_n(s.saved + 2 * s.apart + c, inverse_deviation, n);
  }
  return !vec_any(is_bad);
}

static void channel_grad_terms(const ChannelGradTerms *terms) {
  const ChannelGradTerms t = *terms;
  const dvec share = SPLAT_DOUBLE(-1 / t.rows);
  for (size_t c = 0, n; (n = size_min(LANES, t.channels - c)); c += n) {
    const dvec total = LOAD_DOUBLES(t.sums + c, n),
               moment = LOAD_DOUBLES(t.sums + t.channels + c, n);
    const dvec inverse = LOAD_DOUBLES(t.inverses + c, n), weight = LOAD_DOUBLES(t.weight + c, n);
    if (t.dweight) vec_store_n(t.dweight + c, CONVERT(vec, 0 + moment * inverse), n);
    if (t.dbias) vec_store_n(t.dbias + c, CONVERT(vec, 0 + total), n);
    if (!t.line) continue;
    const dvec slope = LINE_SLOPE(0 + weight * moment, share, inverse),
               offset = LINE_OFFSET(0 + weight * total, share, inverse);
    vec_store_n(t.line + c, CONVERT(vec, slope), n);
    vec_store_n(t.line + t.channels + c, CONVERT(vec, offset), n);
  }
}
