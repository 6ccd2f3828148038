// Depthwise convolution, with channels in the lanes. Padding is skipped, never read.
#pragma once

#include "kernels/prefetch.h"
#include "simd/vector.h"

enum { DEPTHWISE_PIXELS = 4, DEPTHWISE_VECTORS = 4 };

// `pixels` neighbours share each load of the weights. Every vector has n lanes.
INLINE void depthwise_tile(const size_t pixels, const size_t vectors, const DepthwiseRun *run,
                           size_t pixel, size_t channel, size_t n) {
  vec sums[DEPTHWISE_PIXELS][DEPTHWISE_VECTORS];
  UNROLL for (size_t i = 0; i < pixels; i++) {
    UNROLL for (size_t j = 0; j < vectors; j++) sums[i][j] = vec_zero();
  }
  UNROLL for (size_t i = 0; i < pixels; i++)
      prefetch_ahead(run->y, (pixel + pixels + i) * run->y_pixel + channel);
  for (size_t r = 0; r < run->taps_h; r++) {
    const float *x_row = run->x + pixel * run->x_pixel + r * run->x_tap_h + channel;
    const float *w_row = run->w + (ptrdiff_t)r * run->w_tap_h + channel;
    for (size_t s = 0; s < run->taps_w; s++) {
      const float *x = x_row + s * run->x_tap_w, *w = w_row + (ptrdiff_t)s * run->w_tap_w;
      UNROLL for (size_t j = 0; j < vectors; j++) {
        vec weight = vec_load_n(w + j * LANES, n);
        UNROLL for (size_t i = 0; i < pixels; i++) {
          sums[i][j] = vec_fma(vec_load_n(x + i * run->x_pixel + j * LANES, n), weight, sums[i][j]);
        }
      }
    }
  }
#define EACH_RESULT(...)                                                         \
  UNROLL for (size_t i = 0; i < pixels; i++) {                                   \
    UNROLL for (size_t j = 0; j < vectors; j++) {                                \
      const size_t c = channel + j * LANES, at = (pixel + i) * run->y_pixel + c; \
      (void)at, __VA_ARGS__;                                                     \
    }                                                                            \
  }
  const Epilogue e = run->epilogue;
  if (e.bias) EACH_RESULT(sums[i][j] += vec_load_n(e.bias + c, n));
  if (e.addend) EACH_RESULT(sums[i][j] += vec_load_n(e.addend + at, n));
  if (clamps(e.clamp)) EACH_RESULT(sums[i][j] = vec_clamp(sums[i][j], e.clamp.low, e.clamp.high));
  EACH_RESULT(vec_store_n(run->y + at, sums[i][j], n));
}

INLINE void depthwise_pixels(const size_t pixels, const size_t vectors, const DepthwiseRun *run,
                             size_t pixel) {
  size_t c = 0;
  for (; c + vectors * LANES <= run->channels; c += vectors * LANES) {
    depthwise_tile(pixels, vectors, run, pixel, c, LANES);
  }
  EACH_VECTOR(rest, n, run->channels - c, depthwise_tile(pixels, 1, run, pixel, c + rest, n));
}

static void depthwise(const DepthwiseRun *pixels) {
  const DepthwiseRun run = *pixels;
  size_t pixel = 0;
  for (; pixel + DEPTHWISE_PIXELS <= run.pixels; pixel += DEPTHWISE_PIXELS) {
    depthwise_pixels(DEPTHWISE_PIXELS, 2, &run, pixel);
  }
  if (pixel + 2 <= run.pixels) depthwise_pixels(2, DEPTHWISE_VECTORS, &run, pixel), pixel += 2;
  if (pixel < run.pixels) depthwise_pixels(1, DEPTHWISE_VECTORS, &run, pixel);
}

// `taps` neighbouring taps share each load of dy.
INLINE void depthwise_taps_strip(const size_t taps, const size_t vectors, const DepthwiseTaps *p,
                                 size_t channel, size_t n) {
  vec sums[DEPTHWISE_TAPS][DEPTHWISE_VECTORS];
  UNROLL for (size_t t = 0; t < taps; t++) {
    UNROLL for (size_t j = 0; j < vectors; j++) sums[t][j] = vec_zero();
  }
  for (size_t row = 0; row < p->rows; row++) {
    const float *x = p->x + row * p->x_row + channel, *dy = p->dy + row * p->dy_row + channel;
    for (size_t i = 0; i < p->pixels; i++) {
      UNROLL for (size_t j = 0; j < vectors; j++) {
        vec gradient = vec_load_n(dy + i * p->channels + j * LANES, n);
        UNROLL for (size_t t = 0; t < taps; t++) {
          sums[t][j] = vec_fma(vec_load_n(x + i * p->x_pixel + t * p->x_tap + j * LANES, n),
                               gradient, sums[t][j]);
        }
      }
    }
  }
  UNROLL for (size_t t = 0; t < taps; t++) {
    UNROLL for (size_t j = 0; j < vectors; j++) {
      float *dw = p->dw + t * p->channels + channel + j * LANES;
      vec_store_n(dw, vec_load_n(dw, n) + sums[t][j], n);
    }
  }
}

INLINE void depthwise_taps_channels(const size_t taps, const DepthwiseTaps *p) {
  size_t c = 0;
  for (; c + DEPTHWISE_VECTORS * LANES <= p->channels; c += DEPTHWISE_VECTORS * LANES)
    depthwise_taps_strip(taps, DEPTHWISE_VECTORS, p, c, LANES);
  if (c + 2 * LANES <= p->channels) depthwise_taps_strip(taps, 2, p, c, LANES), c += 2 * LANES;
  EACH_VECTOR(rest, n, p->channels - c, depthwise_taps_strip(taps, 1, p, c + rest, n));
}

static void depthwise_taps_grad(const DepthwiseTaps *rectangle) {
  const DepthwiseTaps p = *rectangle;
  if (p.taps == 1) depthwise_taps_channels(1, &p);
  if (p.taps == 2) depthwise_taps_channels(2, &p);
  if (p.taps == DEPTHWISE_TAPS) depthwise_taps_channels(DEPTHWISE_TAPS, &p);
}
