// Depthwise convolution, with channels in the lanes. Callers leave out the taps in the padding.
#include "depthwise/kernels.h"

#include "depthwise/backward_kernels.h"
#include "depthwise/strip_kernels.h"
#include "simd/prefetch.h"

enum { DEPTHWISE_PIXELS = 4, SLIDING_PIXELS = 8, MOST_SLIDING_TAPS = 7, DEPTHWISE_VECTORS = 4 };

typedef vec Sums[SLIDING_PIXELS][DEPTHWISE_VECTORS];

INLINE void store_tile(const size_t pixels, const size_t vectors, Sums sums,
                       const DepthwiseRun *run, size_t pixel, size_t channel, size_t n,
                       bool plain) {
  PIN_POINTER(run);
#define EACH_RESULT(...)                                                    \
  UNROLL for (size_t i = 0; i < pixels; i++) {                              \
    UNROLL for (size_t j = 0; j < vectors; j++) {                           \
      const size_t c = channel + j * LANES, at = (pixel + i) * y_pixel + c; \
      (void)at, __VA_ARGS__;                                                \
    }                                                                       \
  }
  const Epilogue *e = &run->epilogue;
  const size_t y_pixel = run->y_pixel;
  if (!plain) {
    if (e->bias) EACH_RESULT(sums[i][j] += vec_load_n(e->bias + c, n));
    if (e->addend) EACH_RESULT(sums[i][j] += vec_load_n(e->addend + at, n));
    if (clamps(e->clamp))
      EACH_RESULT(sums[i][j] = vec_clamp(sums[i][j], e->clamp.low, e->clamp.high));
  }
  float *y = run->y + pixel * y_pixel + channel;
  UNROLL for (size_t i = 0; i < pixels; i++, y += y_pixel) {
    PIN_POINTER(y);
    prefetch_ahead(y, pixels * y_pixel);
    UNROLL for (size_t j = 0; j < vectors; j++) vec_store_n(y + j * LANES, sums[i][j], n);
  }
}

// `pixels` neighbours share each load of the weights. Every vector has n lanes. A `triple` has
// 3x3 taps, which are unrolled.
INLINE void depthwise_tile(const bool triple, const size_t pixels, const size_t vectors,
                           const DepthwiseRun *run, size_t pixel, size_t channel, size_t n,
                           bool plain) {
  PIN_POINTER(run);
  Sums sums;
  const float *x[DEPTHWISE_PIXELS], *w = run->w + channel;
  UNROLL for (size_t i = 0; i < pixels; i++) {
    x[i] = i ? x[i - 1] + run->x_pixel : run->x + pixel * run->x_pixel + channel;
    PIN_POINTER(x[i]);
    UNROLL for (size_t j = 0; j < vectors; j++) sums[i][j] = vec_zero();
  }
#define ADD_TAPS(LOOP, ROWS, COLUMNS)                                                         \
  LOOP                                                                                        \
  for (size_t r = 0; r < (ROWS); r++, row += run->x_tap_h, w_row += (size_t)run->w_tap_h) {   \
    size_t at = row, tap = w_row;                                                             \
    LOOP                                                                                      \
    for (size_t s = 0; s < (COLUMNS); s++, at += run->x_tap_w, tap += (size_t)run->w_tap_w) { \
      PIN_POINTER(at);                                                                        \
      UNROLL for (size_t j = 0; j < vectors; j++) {                                           \
        vec weight = vec_load_n(w + (ptrdiff_t)tap + j * LANES, n);                           \
        UNROLL for (size_t i = 0; i < pixels; i++) sums[i][j] =                               \
            vec_fma(vec_load_n(x[i] + at + j * LANES, n), weight, sums[i][j]);                \
      }                                                                                       \
    }                                                                                         \
  }
  size_t row = 0, w_row = 0;
  if (triple) {
    ADD_TAPS(UNROLL, 3, 3)
  } else {
    ADD_TAPS(, run->taps_h, run->taps_w)
  }
  store_tile(pixels, vectors, sums, run, pixel, channel, n, plain);
}

// The channels from `first` on, a vector at a time. All sizes of kernel share this code.
NOINLINE void depthwise_rest(size_t pixels, const DepthwiseRun *run, size_t pixel, size_t first,
                             bool plain) {
  UNROLL for (size_t count = 1; count <= DEPTHWISE_PIXELS; count++) {
    if (pixels != count) continue;
    EACH_VECTOR(c, n, run->channels - first,
                depthwise_tile(false, count, 1, run, pixel, first + c, n, plain));
  }
}

INLINE void depthwise_pixels(const bool triple, const size_t pixels, const size_t vectors,
                             const DepthwiseRun *run, size_t pixel, bool plain) {
  size_t c = 0;
  for (; c + vectors * LANES <= run->channels; c += vectors * LANES) {
    depthwise_tile(triple, pixels, vectors, run, pixel, c, LANES, plain);
  }
  if (c < run->channels) depthwise_rest(pixels, run, pixel, c, plain);
}

// Where the pixels lie a whole number of taps apart, one load serves a tap of several pixels.
INLINE void sliding_tile(const size_t taps, const size_t stride, const size_t pixels,
                         const DepthwiseRun *run, size_t pixel, size_t channel, size_t n,
                         bool plain) {
  Sums sums;
  UNROLL for (size_t i = 0; i < pixels; i++) sums[i][0] = vec_zero();
  const size_t step = run->x_tap_w;
  // Only the last row is new to the cache. It is asked for in order, a share for each vector.
  const size_t tile = pixels * stride;
  const size_t ahead =
      (run->taps_h - 1) * run->x_tap_h + (pixel * stride + 2 * tile) * step + channel * tile;
  UNROLL for (size_t i = 0; i < tile * LANES; i += LINE_FLOATS) prefetch_ahead(run->x, ahead + i);
  for (size_t r = 0; r < run->taps_h; r++) {
    const float *x = run->x + r * run->x_tap_h + pixel * stride * step + channel;
    const float *w = run->w + (ptrdiff_t)r * run->w_tap_h + channel;
    vec weights[MOST_SLIDING_TAPS];
    UNROLL for (size_t s = 0; s < taps; s++) {
      if (s) w += run->w_tap_w;
      PIN_POINTER(w);
      weights[s] = vec_load_n(w, n);
    }
    PRAGMA(GCC unroll 24)
    for (size_t at = 0; at < (pixels - 1) * stride + taps; at++) {
      if (at) x += step;
      PIN_POINTER(x);
      vec value = vec_load_n(x, n);
      PIN_VECTOR(value);
      UNROLL for (size_t s = 0; s < taps; s++) {
        const size_t i = (at - s) / stride;
        if (i < pixels && (at - s) % stride == 0)
          sums[i][0] = vec_fma(value, weights[s], sums[i][0]);
      }
    }
  }
  store_tile(pixels, 1, sums, run, pixel, channel, n, plain);
}

// Returns how many pixels it has done.
INLINE size_t slide(const size_t taps, const size_t stride, const DepthwiseRun *run, bool plain) {
  size_t pixel = 0;
  for (; pixel + SLIDING_PIXELS <= run->pixels; pixel += SLIDING_PIXELS) {
    EACH_VECTOR(c, n, run->channels,
                sliding_tile(taps, stride, SLIDING_PIXELS, run, pixel, c, n, plain));
  }
  if (pixel + SLIDING_PIXELS / 2 > run->pixels) return pixel;
  EACH_VECTOR(c, n, run->channels,
              sliding_tile(taps, stride, SLIDING_PIXELS / 2, run, pixel, c, n, plain));
  return pixel + SLIDING_PIXELS / 2;
}

// Four taps are a phase of seven at stride 2.
NOINLINE size_t slide_if_possible(const DepthwiseRun *run, bool plain) {
#ifdef FEWER_VARIANTS
  return 0;
#endif
#define TRY_SLIDING(TAPS, STRIDE)                                   \
  if (run->taps_w == TAPS && run->x_pixel == STRIDE * run->x_tap_w) \
  return slide(TAPS, STRIDE, run, plain)
  TRY_SLIDING(3, 1);
  TRY_SLIDING(4, 1);
  TRY_SLIDING(5, 1);
  TRY_SLIDING(7, 1);
  TRY_SLIDING(5, 2);
  TRY_SLIDING(7, 2);
  return 0;
}

INLINE void depthwise_run(const bool triple, const DepthwiseRun *run, size_t pixel, bool plain) {
  for (; pixel + DEPTHWISE_PIXELS <= run->pixels; pixel += DEPTHWISE_PIXELS) {
    depthwise_pixels(triple, DEPTHWISE_PIXELS, 2, run, pixel, plain);
  }
  if (pixel + 3 == run->pixels) depthwise_pixels(triple, 3, 2, run, pixel, plain);
  if (pixel + 2 == run->pixels) depthwise_pixels(triple, 2, DEPTHWISE_VECTORS, run, pixel, plain);
  if (pixel + 1 == run->pixels) depthwise_pixels(triple, 1, DEPTHWISE_VECTORS, run, pixel, plain);
}

static void depthwise(const DepthwiseRun *run) {
  const bool plain = !run->epilogue.bias && !run->epilogue.addend && !clamps(run->epilogue.clamp);
  const size_t done = run->pixels < SLIDING_PIXELS / 2 ? 0 : slide_if_possible(run, plain);
  if (run->taps_h == 3 && run->taps_w == 3) {
    depthwise_run(true, run, done, plain);
  } else {
    depthwise_run(false, run, done, plain);
  }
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
        vec gradient = vec_load_n(dy + i * p->stride + j * LANES, n);
        UNROLL for (size_t t = 0; t < taps; t++) {
          sums[t][j] = vec_fma(vec_load_n(x + i * p->x_pixel + t * p->x_tap + j * LANES, n),
                               gradient, sums[t][j]);
        }
      }
    }
  }
  UNROLL for (size_t t = 0; t < taps; t++) {
    UNROLL for (size_t j = 0; j < vectors; j++) {
      float *dw = p->dw + t * p->stride + channel + j * LANES;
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

DEFINE_KERNELS(depthwise) = {depthwise, depthwise_taps_grad, gather, convolve_strip,
                             depthwise_backward};
