// Max and average pooling. Where windows may overlap, the gradients add into dx.
#include "pooling/kernels.h"

#include "simd/prefetch.h"
#include "simd/vector.h"

enum { POOL_VECTORS = 4, AHEAD_FLOATS = 1024 };

// Runs the statements for each strip of `vectors` vectors, of n lanes each, in each window. `in` is
// the offset of the window's corner, and `out` that of its result.
#define EACH_STRIP(run, ...)                                                      \
  for (size_t pixel = 0; pixel < run.pixels; pixel++) {                           \
    size_t c = 0;                                                                 \
    for (; c + POOL_VECTORS * LANES <= run.channels; c += POOL_VECTORS * LANES) { \
      const size_t vectors = POOL_VECTORS, n = LANES;                             \
      const size_t in = pixel * run.x_pixel + c, out = pixel * run.y_pixel + c;   \
      __VA_ARGS__;                                                                \
    }                                                                             \
    EACH_VECTOR(rest, n, run.channels - c, {                                      \
      const size_t vectors = 1, in = pixel * run.x_pixel + c + rest,              \
                   out = pixel * run.y_pixel + c + rest;                          \
      __VA_ARGS__;                                                                \
    });                                                                           \
  }

#define EACH_IN_STRIP(j) UNROLL for (size_t j = 0; j < vectors; j++)

// `at` is the tap's offset, and `tap` its number in every lane.
#define EACH_TAP(run, ...)                                                                      \
  PRAGMA(GCC unroll 2)                                                                          \
  for (size_t r = 0; r < run.taps_h; r++) {                                                     \
    __attribute__((unused)) ivec tap = (ivec){0} + (int32_t)(run.first_tap + r * run.window_w); \
    PRAGMA(GCC unroll 2)                                                                        \
    for (size_t s = 0, at = in + r * run.x_row; s < run.taps_w;                                 \
         s++, at += run.channels, tap += 1) {                                                   \
      __VA_ARGS__;                                                                              \
    }                                                                                           \
  }

// The first of equal values wins, and NaN beats everything. Winners are tap numbers from 1; a
// maximum that the clamp cuts off has none, which folds the clamp's gradient into the pool's.
INLINE void take_maxima(const PoolRun run, const float *x, float *y, float *winners) {
  const bool clamped = clamps(run.clamp);
  EACH_STRIP(run, {
    vec best[POOL_VECTORS], winner[POOL_VECTORS];
    EACH_IN_STRIP(j)
    best[j] = vec_splat(-INFINITY), winner[j] = (vec)((ivec){0} + (int32_t)run.first_tap);
    EACH_TAP(
        run, EACH_IN_STRIP(j) {
          vec value = vec_load_n(x + at + j * LANES, n);
          ivec wins = (value > best[j]) | (value != value);
          best[j] = vec_select(wins, value, best[j]);
          winner[j] = vec_select(wins, (vec)tap, winner[j]);
        });
    EACH_IN_STRIP(j) {
      if (j * LANES % LINE_FLOATS == 0) {
        prefetch_ahead(y + out + j * LANES, AHEAD_FLOATS);
        if (winners) prefetch_ahead(winners + out + j * LANES, AHEAD_FLOATS);
      }
      if (clamped) winner[j] = clamp_grad(run.clamp, winner[j], best[j]);
      vec_store_n(y + out + j * LANES, vec_clamp(best[j], run.clamp.low, run.clamp.high), n);
      if (winners) vec_store_n(winners + out + j * LANES, winner[j], n);
    }
  });
}

// The usual window has loops of a known length.
static void max_pool(const PoolRun *windows, const float *x, float *y, float *winners) {
  PoolRun run = *windows;
  if (run.taps_h == 2 && run.taps_w == 2) {
    run.taps_h = run.taps_w = 2;
    take_maxima(run, x, y, winners);
  } else {
    take_maxima(run, x, y, winners);
  }
}

INLINE void give_gradient(const PoolRun *run, float *dx, vec gradient, size_t n) {
  vec_store_n(dx, run->alone ? gradient : vec_load_n(dx, n) + gradient, n);
}

INLINE void give_to_winners(const PoolRun run, const float *dy, const float *winners, float *dx) {
  EACH_STRIP(run, {
    vec gradient[POOL_VECTORS], winner[POOL_VECTORS];
    EACH_IN_STRIP(j) {
      if (j * LANES % LINE_FLOATS == 0) {
        prefetch_ahead(dy + out + j * LANES, AHEAD_FLOATS);
        prefetch_ahead(winners + out + j * LANES, AHEAD_FLOATS);
      }
      gradient[j] = vec_load_n(dy + out + j * LANES, n);
      winner[j] = vec_load_n(winners + out + j * LANES, n);
    }
    EACH_TAP(run, EACH_IN_STRIP(j) give_gradient(&run, dx + at + j * LANES,
                                                 vec_keep((ivec)winner[j] == tap, gradient[j]), n));
  });
}

static void max_pool_grad(const PoolRun *windows, const float *dy, const float *winners,
                          float *dx) {
  PoolRun run = *windows;
  if (run.taps_h == 1 && run.taps_w == 2 && run.alone) {
    run.taps_h = 1, run.taps_w = 2, run.alone = true;
    give_to_winners(run, dy, winners, dx);
  } else {
    give_to_winners(run, dy, winners, dx);
  }
}

static void average_pool(const PoolRun *windows, const float *x, float *y) {
  const PoolRun run = *windows;
  EACH_STRIP(run, {
    vec sum[POOL_VECTORS];
    EACH_IN_STRIP(j) sum[j] = vec_zero();
    EACH_TAP(run, EACH_IN_STRIP(j) sum[j] += vec_load_n(x + at + j * LANES, n));
    EACH_IN_STRIP(j) vec_store_n(y + out + j * LANES, sum[j] * run.scale, n);
  });
}

static void average_pool_grad(const PoolRun *windows, const float *dy, float *dx) {
  const PoolRun run = *windows;
  EACH_STRIP(run, {
    vec share[POOL_VECTORS];
    EACH_IN_STRIP(j) share[j] = vec_load_n(dy + out + j * LANES, n) * run.scale;
    EACH_TAP(run, EACH_IN_STRIP(j) give_gradient(&run, dx + at + j * LANES, share[j], n));
  });
}

DEFINE_KERNELS(pooling) = {max_pool, max_pool_grad, average_pool, average_pool_grad};
