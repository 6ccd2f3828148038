// Parameter updates, by PyTorch's formulas, and the arithmetic on whole gradients around them.
#include "optimizer/kernels.h"

#include "simd/prefetch.h"
#include "simd/vector.h"

static void sgd(const SgdStep *step, float *w, const float *g, float *velocity, size_t length) {
  const SgdStep s = *step;
  EACH_VECTOR(i, n, length, {
    vec weight = vec_load_n(w + i, n), direction = vec_load_n(g + i, n);
    if (s.weight_decay != 0) direction = vec_fma(weight, vec_splat(s.weight_decay), direction);
    if (velocity) {
      vec v = vec_fma(vec_load_n(velocity + i, n), vec_splat(s.momentum), direction);
      vec_store_n(velocity + i, v, n);
      direction = s.nesterov ? vec_fma(v, vec_splat(s.momentum), direction) : v;
    }
    vec_store_n(w + i, vec_fma(direction, vec_splat(-s.lr), weight), n);
  });
}

enum { ADAM_VECTORS = 2, ADAM_AHEAD = 256 };

INLINE void adam_vectors(const size_t vectors, const bool decays, const AdamStep *s, float *w,
                         const float *g, float *m, float *v, size_t at, size_t n) {
  vec weights[ADAM_VECTORS], means[ADAM_VECTORS], squares[ADAM_VECTORS];
  UNROLL for (size_t j = 0; j < vectors; j++) {
    const size_t i = at + j * LANES;
    vec weight = vec_load_n(w + i, n), gradient = vec_load_n(g + i, n);
    vec mean = vec_load_n(m + i, n), square = vec_load_n(v + i, n);
    if (decays) gradient = vec_fma(weight, vec_splat(s->weight_decay), gradient);
    means[j] = vec_fma(gradient - mean, vec_splat(s->rate1), mean);
    squares[j] = vec_fma(gradient * s->rate2, gradient, square - square * s->rate2);
    vec direction =
        means[j] / vec_fma(vec_sqrt(squares[j]), vec_splat(s->correction2), vec_splat(s->eps));
    weights[j] = vec_fma(direction, vec_splat(-s->step_size), weight * s->shrink);
  }
  prefetch_ahead(w + at, ADAM_AHEAD), prefetch_ahead(g + at, ADAM_AHEAD);
  prefetch_ahead(m + at, ADAM_AHEAD), prefetch_ahead(v + at, ADAM_AHEAD);
  UNROLL for (size_t j = 0; j < vectors; j++) vec_store_n(m + at + j * LANES, means[j], n);
  UNROLL for (size_t j = 0; j < vectors; j++) vec_store_n(v + at + j * LANES, squares[j], n);
  UNROLL for (size_t j = 0; j < vectors; j++) vec_store_n(w + at + j * LANES, weights[j], n);
}

INTERLEAVED static void adam(const AdamStep *step, float *w, const float *g, float *m, float *v,
                             size_t length) {
  const AdamStep s = *step;
  size_t at = 0;
  const bool decays = s.weight_decay != 0;
  for (; at + ADAM_VECTORS * LANES <= length; at += ADAM_VECTORS * LANES)
    adam_vectors(ADAM_VECTORS, decays, &s, w, g, m, v, at, LANES);
  EACH_VECTOR(i, n, length - at, adam_vectors(1, decays, &s, w, g, m, v, at + i, n));
}

// y = a * x + b * y. With b = 0, what y held does not matter.
static void blend(float a, const float *x, float b, float *y, size_t length) {
  EACH_VECTOR(i, n, length, {
    vec kept = b != 0 ? vec_load_n(y + i, n) * b : vec_zero();
    vec_store_n(y + i, vec_fma(vec_load_n(x + i, n), vec_splat(a), kept), n);
  });
}

enum { SQUARES_VECTORS = 4 };

static double sum_squares(const float *x, size_t length) {
  vec sums[SQUARES_VECTORS] = {0};  // one alone would wait for itself
  size_t at = 0;
  for (; at + SQUARES_VECTORS * LANES <= length; at += SQUARES_VECTORS * LANES) {
    UNROLL for (size_t j = 0; j < SQUARES_VECTORS; j++) {
      const vec value = vec_load(x + at + j * LANES);
      sums[j] = vec_fma(value, value, sums[j]);
    }
  }
  EACH_VECTOR(i, n, length - at, {
    const vec value = vec_load_n(x + at + i, n);
    sums[0] = vec_fma(value, value, sums[0]);
  });
  UNROLL for (size_t j = 1; j < SQUARES_VECTORS; j++) sums[0] += sums[j];
  double sum = vec_sum(sums[0]);
  if (!isinf(sum)) return sum;
  // Exploding gradients are what clipping is for, and their squares may overflow a float.
  sum = 0;
  for (size_t i = 0; i < length; i++) sum += (double)x[i] * x[i];
  return sum;
}

DEFINE_KERNELS(optimizer) = {sgd, adam, blend, sum_squares};
