// Both gradients of a depthwise convolution at once. An input pixel's dx and its share of dw use
// the same pixels of dy, so each is loaded once. x is normalised in registers.
#pragma once

#include "depthwise/kernels.h"
#include "norm/affine.h"
#include "simd/prefetch.h"

INLINE void depthwise_backward_strip(const bool normed, const size_t taps_h, const size_t taps_w,
                                     const DepthwiseBackward *p, size_t c, size_t n) {
  vec weights[DEPTHWISE_TAPS][DEPTHWISE_TAPS], dw[DEPTHWISE_TAPS][DEPTHWISE_TAPS];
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
  // Few pointers, all moved to this strip, so that they fit the registers.
  const float *xs = p->x + c, *dys = p->dy + c;
  float *dx = p->dx + c;
  const size_t *x_offsets = p->x_offsets, *dy_offsets = p->dy_offsets;
  PIN_POINTER(xs);
  PIN_POINTER(dys);
  PIN_POINTER(dx);
  size_t ahead = p->ahead + c / LANES * p->pixels * p->ahead_step - c;
  for (size_t i = 0; i < p->pixels; i++, ahead += p->ahead_step) {
    size_t at = x_offsets[i];
    const float *dy = dys + dy_offsets[i];
    PIN_POINTER(ahead);
    prefetch_ahead(xs, ahead);
    prefetch_ahead(dx, ahead);
    vec x = vec_load_n(xs + at, n), centred = x - norm.mean, rows[DEPTHWISE_TAPS];
    if (normed) x = vec_clamp(vec_fma(centred, norm.scale, norm.shift), clamp.low, clamp.high);
    EACH_WEIGHT({
      if (r > 0 && s == 0) dy += p->dy_row;
      if (s == 0) PIN_POINTER(dy);
      vec gradient = vec_load_n(dy + s * p->dy_pixel, n);
      PIN_VECTOR(gradient);
      dw[r][s] = vec_fma(gradient, x, dw[r][s]);
      rows[r] = s ? vec_fma(gradient, weights[r][s], rows[r]) : gradient * weights[r][s];
      if (r > 0 && s + 1 == taps_w) rows[0] += rows[r];
    });
    if (p->addend) rows[0] += vec_load_n(p->addend + c + at, n);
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
  vec_store_n(sums + p->sums_apart, vec_load_n(sums + p->sums_apart, n) + moment, n);
}

INLINE void depthwise_backward_strips(const size_t taps_h, const size_t taps_w,
                                      const DepthwiseBackward p) {
  const size_t tail = p.channels % LANES, whole = p.channels - tail;
  for (size_t c = 0; p.norm && c < whole; c += LANES)
    depthwise_backward_strip(true, taps_h, taps_w, &p, c, LANES);
  for (size_t c = 0; !p.norm && c < whole; c += LANES)
    depthwise_backward_strip(false, taps_h, taps_w, &p, c, LANES);
  if (tail) depthwise_backward_strip(p.norm, taps_h, taps_w, &p, whole, tail);
}

#define DEFINE_BACKWARD(H, W)                                           \
  NOINLINE void depthwise_backward_##H##W(const DepthwiseBackward *p) { \
    depthwise_backward_strips(H, W, *p);                                \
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

static void depthwise_backward(const DepthwiseBackward *p) {
#define CALL_BACKWARD(H, W) \
  if (p->taps_h == H && p->taps_w == W) depthwise_backward_##H##W(p);
  EACH_RECTANGLE(CALL_BACKWARD)
}
