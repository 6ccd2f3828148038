// Max and average pooling. The gradients add into dx, since windows may overlap.
#pragma once

#include "kernels/activation.h"

// Runs the statements for each vector of each window: `in` is the offset of the window's corner,
// and `out` that of its result.
#define EACH_WINDOW(run, ...)                                                    \
  for (size_t pixel = 0; pixel < run.pixels; pixel++) {                          \
    EACH_VECTOR(c, n, run.channels, {                                            \
      const size_t in = pixel * run.x_pixel + c, out = pixel * run.channels + c; \
      __VA_ARGS__;                                                               \
    });                                                                          \
  }

#define EACH_TAP(run, ...)                                                          \
  for (size_t r = 0; r < run.taps_h; r++) {                                         \
    for (size_t s = 0; s < run.taps_w; s++) {                                       \
      const size_t at = in + r * run.x_row + s * run.channels;                      \
      const ivec tap = (ivec){0} + (int32_t)(run.first_tap + r * run.window_w + s); \
      (void)tap;                                                                    \
      __VA_ARGS__;                                                                  \
    }                                                                               \
  }

// The first of equal values wins, and NaN beats everything. Winners are tap numbers from 1; a
// maximum that the clamp cuts off has none, which folds the clamp's gradient into the pool's.
static void max_pool(const PoolRun *windows, const float *x, float *y, float *winners) {
  const PoolRun run = *windows;
  EACH_WINDOW(run, {
    vec best = vec_splat(-INFINITY), winner = (vec)((ivec){0} + (int32_t)run.first_tap);
    EACH_TAP(run, {
      vec value = vec_load_n(x + at, n);
      ivec wins = (value > best) | (value != value);
      best = vec_select(wins, value, best);
      winner = vec_select(wins, (vec)tap, winner);
    });
    if (clamps(run.clamp)) winner = clamp_grad(run.clamp, winner, best);
    vec_store_n(y + out, vec_clamp(best, run.clamp.low, run.clamp.high), n);
    if (winners) vec_store_n(winners + out, winner, n);
  });
}

static void max_pool_grad(const PoolRun *windows, const float *dy, const float *winners,
                          float *dx) {
  const PoolRun run = *windows;
  EACH_WINDOW(run, {
    vec gradient = vec_load_n(dy + out, n);
    ivec winner = (ivec)vec_load_n(winners + out, n);
    EACH_TAP(run,
             vec_store_n(dx + at, vec_load_n(dx + at, n) + vec_keep(winner == tap, gradient), n));
  });
}

static void average_pool(const PoolRun *windows, const float *x, float *y) {
  const PoolRun run = *windows;
  EACH_WINDOW(run, {
    vec sum = vec_zero();
    EACH_TAP(run, sum += vec_load_n(x + at, n));
    vec_store_n(y + out, sum * run.scale, n);
  });
}

static void average_pool_grad(const PoolRun *windows, const float *dy, float *dx) {
  const PoolRun run = *windows;
  EACH_WINDOW(run, {
    vec share = vec_load_n(dy + out, n) * run.scale;
    EACH_TAP(run, vec_store_n(dx + at, vec_load_n(dx + at, n) + share, n));
  });
}
