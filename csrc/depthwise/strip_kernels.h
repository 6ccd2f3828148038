// Copies a strip of a block's source (depthwise/strip.h), and convolves it with 3x3 taps.
#pragma once

#include "depthwise/kernels.h"
#include "norm/affine.h"
#include "norm/moment_sums.h"
#include "simd/prefetch.h"

typedef enum { AS_IT_IS, NORMALIZED, DIFFERENTIATED, MASKED } Mapping;

// A vector of channels of one row, from element `at` of the source on.
INLINE void gather_row(const Mapping mapping, const Gathering *g, size_t at, size_t c, size_t n,
                       float *copy, size_t ahead) {
  const bool is_grad = mapping == DIFFERENTIATED || mapping == MASKED;
  const AffineVectors a = mapping == NORMALIZED ? load_affine(g->norm, c, n) : (AffineVectors){0};
  const NormGradVectors grad = is_grad ? load_norm_grad(g->grad, c, n) : (NormGradVectors){0};
  const Clamp clamp = mapping == AS_IT_IS ? NO_CLAMP
                      : is_grad           ? g->grad->affine.clamp
                                          : g->norm->clamp;
  const float *x = is_grad ? g->grad->x : g->source;
  for (size_t i = 0; i < g->columns; i++, at += g->source_pixel, copy += STRIP_CHANNELS) {
    vec value = vec_load_n(x + at, n);
    prefetch_ahead(x + at, ahead);
    if (is_grad) prefetch_ahead(g->source + at, ahead);
    if (mapping == NORMALIZED)
      value = vec_clamp(vec_fma(value - a.mean, a.scale, a.shift), clamp.low, clamp.high);
    if (is_grad)
      value = input_gradient(mapping == MASKED, &grad, clamp, value, vec_load_n(g->source + at, n));
    vec_store(copy, value);
  }
}

INLINE void gather_rows(const Mapping mapping, const Gathering *g, Strip strip) {
  for (size_t image = 0; image < g->images; image++) {
    for (size_t row = 0; row < g->rows; row++) {
      const size_t at = g->first + image * g->source_image + row * g->source_row + strip.first;
      float *copy = g->copy + image * g->copy_image + row * g->copy_row;
      EACH_VECTOR(c, n, size_min(strip.count, STRIP_CHANNELS),
                  gather_row(mapping, g, at + c, strip.first + c, n, copy + c, strip.copied_ahead));
    }
  }
}

static void gather(const Gathering *gathering, const Strip *strip) {
  const Gathering g = *gathering;
  if (g.norm) {
    gather_rows(NORMALIZED, &g, *strip);
  } else if (!g.grad) {
    gather_rows(AS_IT_IS, &g, *strip);
  } else if (clamps(g.grad->affine.clamp)) {
    gather_rows(MASKED, &g, *strip);
  } else {
    gather_rows(DIFFERENTIATED, &g, *strip);
  }
}

typedef vec Window[DEPTHWISE_TAPS][DEPTHWISE_TAPS];

// Each row is summed by itself, so that the additions do not wait for each other.
INLINE vec window_sum(const float *x, size_t row, Window weights) {
  vec sum = vec_zero();
  UNROLL for (size_t r = 0; r < DEPTHWISE_TAPS; r++) {
    if (r > 0) x += row;
    PIN_POINTER(x);
    vec part = vec_load(x) * weights[r][0];
    UNROLL for (size_t s = 1; s < DEPTHWISE_TAPS; s++) part =
        vec_fma(vec_load(x + s * STRIP_CHANNELS), weights[r][s], part);
    sum = r ? sum + part : part;
  }
  return sum;
}

// Some pixels of channel c and those after it in its vector, which lie at x in the copy.
INLINE void convolve_pixels(const bool plain, const StripConvolution *p, const float *x,
                            Span pixels, size_t c, size_t n, size_t ahead) {
  Window weights;
  UNROLL for (size_t tap = 0; tap < DEPTHWISE_TAPS * DEPTHWISE_TAPS; tap++)
      weights[tap / DEPTHWISE_TAPS][tap % DEPTHWISE_TAPS] =
          vec_load_n(p->weights + tap * p->channels + c, n);
#define RESULT(i, at)                                        \
  (plain                                                     \
       ? window_sum(x + p->offsets[i], p->copy_row, weights) \
       : vec_finish(window_sum(x + p->offsets[i], p->copy_row, weights), &p->epilogue, c, at, n))
  vec pilot = vec_zero(), sum = pilot, squares = pilot;
  if (p->moments && pixels.first > 0) pilot = vec_load_n(p->moments + c, n);
  for (size_t i = 0; p->moments && pixels.first == 0 && i < PILOT_SAMPLES; i++) {
    const size_t pixel = pilot_row(p->pixels, i);
    pilot += RESULT(pixel, pixel * p->channels + c) * (1.f / PILOT_SAMPLES);
  }
  size_t at = pixels.first * p->channels + c;
  for (size_t i = pixels.first; i < pixels.first + pixels.count; i++, at += p->channels) {
    prefetch_ahead(p->y + at, ahead);
    const vec y = RESULT(i, at), d = y - pilot;
    vec_store_n(p->y + at, y, n);
    sum += d, squares = vec_fma(d, d, squares);
  }
#undef RESULT
  if (!p->moments) return;
  if (pixels.first == 0) start_moments(pilot, p->pixels, p->channels, p->moments + c, n);
  add_to_moments(sum, squares, pixels.first > 0, p->channels, p->moments + c, n);
}

static void convolve_strip(const StripConvolution *convolution, const Strip *given) {
  const Strip strip = *given;
  const StripConvolution p = *convolution;
  const bool plain = !p.epilogue.bias && !p.epilogue.addend && !clamps(p.epilogue.clamp);
  for (size_t first = 0; first < p.pixels; first += ROWS_PER_SUM) {
    const Span pixels = {first, size_min(ROWS_PER_SUM, p.pixels - first)};
    EACH_VECTOR(c, n, size_min(strip.count, STRIP_CHANNELS), {
      if (plain && n == LANES) {
        convolve_pixels(true, &p, p.copy + c, pixels, strip.first + c, n, strip.ahead);
      } else {
        convolve_pixels(false, &p, p.copy + c, pixels, strip.first + c, n, strip.ahead);
      }
    });
  }
}
