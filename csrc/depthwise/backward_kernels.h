// Both gradients of a depthwise convolution at once. An input pixel's dx and its share of dw use
// the same pixels of dy, so each is loaded once. x is normalised in registers.
#pragma once

#include "depthwise/kernels.h"
#include "depthwise/strip_kernels.h"

// The vectors of a strip share out the arrays to ask for.
enum { ASKED_ARRAYS = COMING_ARRAYS * LANES / STRIP_CHANNELS };

// Channel c and those after it in its vector, which lie at `copy` in the copy of dy.
INLINE void backward_vector(const bool normed, const size_t taps_h, const size_t taps_w,
                            const DepthwiseBackward *p, const float *copy, size_t c, size_t n,
                            size_t ahead) {
  Window weights, dw;
  vec total = vec_zero(), moment = total;
  const AffineVectors norm =
      normed ? load_affine(p->norm, c, n) : (AffineVectors){total, total, total};
  const Clamp clamp = normed ? p->norm->clamp : NO_CLAMP;
#define EACH_WEIGHT(...)                                                           \
  UNROLL for (size_t r = 0; r < taps_h; r++) {                                     \
    UNROLL for (size_t s = 0; s < taps_w; s++) {                                   \
      const ptrdiff_t tap = (ptrdiff_t)r * p->w_tap_h + (ptrdiff_t)s * p->w_tap_w; \
      (void)tap;                                                                   \
      __VA_ARGS__;                                                                 \
    }                                                                              \
  }
  EACH_WEIGHT(weights[r][s] = vec_load_n(p->w + tap + c, n), dw[r][s] = vec_zero());
  // Few pointers, all moved to this vector, so that they fit the registers.
  const float *xs = p->x + c, *addend = p->addend ? p->addend + c : NULL;
  float *dx = p->dx + c;
  const size_t *x_offsets = p->x_offsets, *copy_offsets = p->copy_offsets;
  const size_t pixels = p->pixels, copy_row = p->copy_row;
  const float *coming[ASKED_ARRAYS];
  const size_t vector = (size_t)(copy - p->copy) / LANES;
  UNROLL for (size_t j = 0; j < ASKED_ARRAYS; j++) {
    coming[j] = bytes_on(p->coming[vector * ASKED_ARRAYS + j],
                         (c - vector * LANES + ahead) * sizeof(float));
    PIN_POINTER(coming[j]);
  }
  PIN_POINTER(xs);
  PIN_POINTER(dx);
  for (size_t i = 0; i < pixels; i++) {
    size_t at = x_offsets[i];
    const float *dy = copy + copy_offsets[i];
    UNROLL for (size_t j = 0; j < ASKED_ARRAYS; j++) prefetch_ahead(coming[j], at);
    vec x = vec_load_n(xs + at, n), centred = x - norm.mean, rows[DEPTHWISE_TAPS];
    if (normed) x = vec_clamp(vec_fma(centred, norm.scale, norm.shift), clamp.low, clamp.high);
    EACH_WEIGHT({
      if (r > 0 && s == 0) dy += copy_row;
      if (s == 0) PIN_POINTER(dy);
      vec gradient = vec_load(dy + s * STRIP_CHANNELS);
      PIN_VECTOR(gradient);
      dw[r][s] = vec_fma(gradient, x, dw[r][s]);
      rows[r] = s ? vec_fma(gradient, weights[r][s], rows[r]) : gradient * weights[r][s];
      if (r > 0 && s + 1 == taps_w) rows[0] += rows[r];
    });
    if (addend) rows[0] += vec_load_n(addend + at, n);
    if (normed) {
      rows[0] = clamp_grad(clamp, rows[0], x);
      total += rows[0];
      moment = vec_fma(rows[0], centred, moment);
    }
    vec_store_n(dx + at, rows[0], n);
  }
  EACH_WEIGHT(vec_store_n(p->dw + tap + c, vec_load_n(p->dw + tap + c, n) + dw[r][s], n));
  if (!normed || !p->norm_sums) return;
  float *sums = p->norm_sums + c;
  vec_store_n(sums, vec_load_n(sums, n) + total, n);
  vec_store_n(sums + p->channels, vec_load_n(sums + p->channels, n) + moment, n);
}

INLINE void backward_strip(const size_t taps_h, const size_t taps_w, const DepthwiseBackward *p,
                           Strip strip) {
  EACH_VECTOR(c, n, size_min(strip.count, STRIP_CHANNELS), {
    if (n == LANES && p->norm) {
      backward_vector(true, taps_h, taps_w, p, p->copy + c, strip.first + c, n, strip.ahead);
    } else {
      backward_vector(n < LANES && p->norm, taps_h, taps_w, p, p->copy + c, strip.first + c, n,
                      strip.ahead);
    }
  });
}

#define DEFINE_BACKWARD(H, W)                                                               \
  NOINLINE void depthwise_backward_##H##W(const DepthwiseBackward *p, const Strip *strip) { \
    backward_strip(H, W, p, *strip);                                                        \
  }
#define EACH_RECTANGLE(X) \
  X(1, 1)                 \
  X(1, 2)                 \
  X(1, 3)                 \
  X(2, 1)                 \
  X(2, 2)                 \
  X(2, 3)                 \
  X(3, 1)                 \
  X(3, 2)                 \
  X(3, 3)
EACH_RECTANGLE(DEFINE_BACKWARD)

static void depthwise_backward(const DepthwiseBackward *p, const Strip *strip) {
#define CALL_BACKWARD(H, W) \
  if (p->taps_h == H && p->taps_w == W) depthwise_backward_##H##W(p, strip);
  EACH_RECTANGLE(CALL_BACKWARD)
}
