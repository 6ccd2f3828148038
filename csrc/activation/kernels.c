// Activations and their gradients. Gradients select rather than multiply, so that an infinite dy
// under a closed gate gives 0.
#include "activation/kernels.h"

#include "base/size.h"
#include "simd/math.h"
#include "simd/prefetch.h"

INLINE vec hard_sigmoid(vec x) { return vec_clamp(x + 3, 0, 6) * (1.f / 6); }

// Halves go to the even neighbour.
INLINE vec vec_round(vec x) {
  const vec size = vec_abs(x);
  return vec_select(size < 0x1p23f, vec_times_sign(size + 0x1p23f - 0x1p23f, x), x);
}

// GELU's approximation is x sigmoid(x (a + b x^2)).
static const float GELU_A = 1.59576912f, GELU_B = 0.0713548163f;

INLINE vec gelu_tanh_gate(vec x) {
  return vec_sigmoid(x * vec_fma(x * x, vec_splat(GELU_B), vec_splat(GELU_A)));
}

// The sine of x plus `shift` half turns. It works in doubles, so that cos 0 is 1 and the zeros stay
// sharp far from the origin. It is not inlined, since four loops call it.
NOINLINE vec shifted_sine(vec x, double shift) {
  const double rounder = 0x1.8p52;
  const ivec is_far = vec_abs(x) > 0x1p24f;
  const dvec wide = CONVERT(dvec, vec_keep(vec_abs(x) <= 0x1p24f, x));
  const dvec half_turns = wide * M_1_PI + shift + rounder - rounder, steps = half_turns - shift;
  // pi in two parts; the first is short enough for an exact product.
  const dvec r = wide - steps * 0x1.921fb54p1 - steps * 0x1.10b4611a62633p-29, q = r * r;
  const dvec high = 1. / 362880 + q * (-1. / 39916800 + q * (1. / 6227020800));
  const vec sine =
      CONVERT(vec, r * (1 + q * (-1. / 6 + q * (1. / 120 + q * (-1. / 5040 + q * high)))));
  vec y = vec_select(x == x, vec_times_sign(sine, (vec)((uvec)CONVERT(ivec, half_turns) << 31)), x);
  if (!vec_any(is_far)) return y;
  for (int i = 0; i < LANES; i++) {
    if (is_far[i]) y[i] = (float)(shift ? cos(x[i]) : sin(x[i]));
  }
  return y;
}

INLINE vec activation_of(ActivationKind kind, float alpha, float beta, vec x) {
  vec density;
  switch (kind) {
    case ACTIVATION_CLAMP:
    case ACTIVATION_CLIP:
      return vec_clamp(x, beta, alpha);
    case ACTIVATION_LEAKY_RELU:
      return vec_select(x > 0, x, x * alpha);
    case ACTIVATION_SIGMOID:
      return vec_sigmoid(x);
    case ACTIVATION_TANH:
      return vec_tanh(x);
    case ACTIVATION_HSWISH:
      return vec_max(vec_splat(-3), x) * hard_sigmoid(x);
    case ACTIVATION_HSIGMOID:
      return hard_sigmoid(x);
    case ACTIVATION_ELU:
      return vec_select(x > 0, x, vec_expm1(-vec_abs(x)) * alpha);
    case ACTIVATION_GELU:
      return x * vec_normal_cdf(x, &density);
    case ACTIVATION_SILU:
      return x * vec_sigmoid(x);
    case ACTIVATION_SOFTPLUS:
      return vec_softplus(x);
    case ACTIVATION_GELU_TANH:
      return x * gelu_tanh_gate(x);
    case ACTIVATION_EXP:
      return vec_exp_anywhere(x);
    case ACTIVATION_LOG:
      return vec_log(x);
    case ACTIVATION_SQRT:
      return vec_sqrt(x);
    case ACTIVATION_ABS:
      return vec_abs(x);
    case ACTIVATION_ERF:
      return vec_erf(x);
    case ACTIVATION_FLOOR:
      return vec_floor(x);
    case ACTIVATION_ROUND:
      return vec_round(x);
    case ACTIVATION_SIN:
      return shifted_sine(x, 0);
    case ACTIVATION_COS:
      return shifted_sine(x, 0.5);
    default:
      return -vec_floor(-x);
  }
}

// For sigmoid, tanh, exp and sqrt, x is the forward pass's output.
INLINE vec gradient_of(ActivationKind kind, float alpha, float beta, vec dy, vec x) {
  vec density, gate, slope;
  switch (kind) {
    case ACTIVATION_CLAMP:
      return clamp_grad((Clamp){beta, alpha}, dy, x);
    case ACTIVATION_LEAKY_RELU:
      return vec_select(x > 0, dy, dy * alpha);
    case ACTIVATION_SIGMOID:
      return dy * x * (1 - x);
    case ACTIVATION_TANH:
      return dy * vec_fma(-x, x, vec_splat(1));
    case ACTIVATION_HSWISH:
      gate = vec_fma(x, vec_splat(1.f / 3), vec_splat(0.5f));
      return vec_drop(x <= -3, vec_select(x >= 3, dy, dy * gate));
    case ACTIVATION_HSIGMOID:
      return vec_keep((x > -3) & (x < 3), dy * (1.f / 6));
    case ACTIVATION_ELU:
      return vec_select(x > 0, dy, dy * alpha * vec_exp(-vec_abs(x)));
    case ACTIVATION_GELU:
      gate = vec_normal_cdf(x, &density);
      return dy * vec_fma(x, density, gate);
    case ACTIVATION_SILU:
      gate = vec_sigmoid(x);
      return dy * gate * vec_fma(x, 1 - gate, vec_splat(1));
    case ACTIVATION_SOFTPLUS:
      return dy * vec_sigmoid(x);
    case ACTIVATION_GELU_TANH:
      x = vec_clamp(x, -20, 20);           // flat from there on, and the cube cannot overflow
      gate = gelu_tanh_gate(-vec_abs(x));  // 1 - gate would cancel
      slope = x * vec_fma(x * x, vec_splat(3 * GELU_B), vec_splat(GELU_A));
      return dy * vec_fma(slope, gate * (1 - gate), vec_select(x > 0, 1 - gate, gate));
    case ACTIVATION_EXP:
      return dy * x;
    case ACTIVATION_LOG:
      return dy / x;
    case ACTIVATION_SQRT:
      return dy / (x + x);
    case ACTIVATION_ABS:
      return vec_keep(x != 0, vec_times_sign(dy, x));
    case ACTIVATION_ERF:
      return dy * 1.12837917f * vec_exp(-x * x);
    case ACTIVATION_CLIP:
      return vec_keep((x >= beta) & (x <= alpha), dy);
    case ACTIVATION_SIN:
      return dy * shifted_sine(x, 0.5);
    case ACTIVATION_COS:
      return -dy * shifted_sine(x, 0);
    default:
      return vec_zero();
  }
}

#ifdef FEWER_VARIANTS
enum { VECTORS_AT_ONCE = 2, GATES_HAVE_LOOPS = false };
#else
enum { VECTORS_AT_ONCE = 4, GATES_HAVE_LOOPS = true };
#endif
enum { FLOATS_AHEAD = 1024 };

// The forward pass, or with `dy` the gradient.
INLINE void activate_vectors(const size_t vectors, const ActivationKind kind, const bool gradient,
                             Activation f, const float *dy, const float *x, float *result,
                             size_t at, size_t n) {
  vec values[VECTORS_AT_ONCE];
  UNROLL for (size_t j = 0; j < vectors; j++) {
    vec input = vec_load_n(x + at + j * LANES, n);
    values[j] = gradient
                    ? gradient_of(kind, f.alpha, f.beta, vec_load_n(dy + at + j * LANES, n), input)
                    : activation_of(kind, f.alpha, f.beta, input);
  }
  UNROLL for (size_t j = 0; j < vectors; j++) vec_store_n(result + at + j * LANES, values[j], n);
}

INLINE void activate_all(const ActivationKind kind, const bool gradient, Activation f,
                         const float *dy, const float *x, float *result, size_t length) {
  // Calls and divisions do not overlap, so unrolling them would only add code.
  const bool overlaps = kind != ACTIVATION_SIN && kind != ACTIVATION_COS &&
                        kind != ACTIVATION_SQRT && !(gradient && kind == ACTIVATION_LOG);
  size_t at = 0;
  const bool prefetches = length > 2 * FLOATS_AHEAD;
  for (; overlaps && at + VECTORS_AT_ONCE * LANES <= length; at += VECTORS_AT_ONCE * LANES) {
    UNROLL for (size_t line = 0; line < VECTORS_AT_ONCE * LANES; line += LINE_FLOATS) {
      const size_t i = at + line;
      if (!prefetches) break;
      // A clamp's gradient does nothing but wait for memory.
      if (gradient && kind == ACTIVATION_CLAMP) {
        prefetch_ahead(dy + i, FLOATS_AHEAD), prefetch_ahead(x + i, FLOATS_AHEAD);
      } else {
        prefetch_stream(x + i), prefetch_stream(gradient ? dy + i : result + i);
      }
    }
    activate_vectors(VECTORS_AT_ONCE, kind, gradient, f, dy, x, result, at, LANES);
  }
  // One loop for whole vectors and the tail: EACH_VECTOR would add a copy of each function.
  for (; at < length; at += LANES)
    activate_vectors(1, kind, gradient, f, dy, x, result, at, size_min(LANES, length - at));
}

INTERLEAVED static void activate(Activation f, const float *x, float *y, size_t length) {
#define FORWARD_LOOP(KIND) \
  if (f.kind == ACTIVATION_##KIND) activate_all(ACTIVATION_##KIND, false, f, NULL, x, y, length);
  EACH_ACTIVATION(FORWARD_LOOP)
}

INTERLEAVED static void activate_grad(Activation f, const float *dy, const float *x, float *dx,
                                      size_t length) {
#define GRADIENT_LOOP(KIND) \
  if (f.kind == ACTIVATION_##KIND) activate_all(ACTIVATION_##KIND, true, f, dy, x, dx, length);
  EACH_ACTIVATION(GRADIENT_LOOP)
}

// Results may be in the memory of the inputs, so all of those are read first.
INLINE void gate_vectors(const size_t vectors, const ActivationKind kind, const bool gradient,
                         Activation f, const Gating *g, size_t at, size_t n) {
  vec products[VECTORS_AT_ONCE], slopes[VECTORS_AT_ONCE];
  UNROLL for (size_t j = 0; j < vectors; j++) {
    const size_t i = at + j * LANES;
    const vec gate = vec_load_n(g->gate + i, n), x = vec_load_n(g->x + i, n);
    const vec factor = gradient ? vec_load_n(g->dy + i, n) : x;
    products[j] = activation_of(kind, f.alpha, f.beta, gate) * factor;
    slopes[j] = gradient ? gradient_of(kind, f.alpha, f.beta, factor * x, gate) : x;
    prefetch_stream(g->gate + i), prefetch_stream(g->x + i);
    prefetch_stream(gradient ? g->dy + i : g->y + i);
  }
  UNROLL for (size_t j = 0; j < vectors; j++) {
    if (g->y) vec_store_n(g->y + at + j * LANES, products[j], n);
    if (gradient && g->dgate) vec_store_n(g->dgate + at + j * LANES, slopes[j], n);
  }
}

INLINE size_t gate_whole_vectors(const ActivationKind kind, Activation f, const Gating *g,
                                 size_t at, size_t end) {
  for (; GATES_HAVE_LOOPS && at + 2 * LANES <= end; at += 2 * LANES) {
    if (g->dy) {
      gate_vectors(2, kind, true, f, g, at, LANES);
    } else {
      gate_vectors(2, kind, false, f, g, at, LANES);
    }
  }
  return at;
}

// Only the usual gates have loops of their own.
INTERLEAVED static void gate(Activation f, const Gating *gating, size_t at, size_t length) {
  const Gating g = *gating;
  const size_t end = at + length;
  if (f.kind == ACTIVATION_SILU) at = gate_whole_vectors(ACTIVATION_SILU, f, &g, at, end);
  if (f.kind == ACTIVATION_GELU) at = gate_whole_vectors(ACTIVATION_GELU, f, &g, at, end);
  if (f.kind == ACTIVATION_GELU_TANH) at = gate_whole_vectors(ACTIVATION_GELU_TANH, f, &g, at, end);
  for (; at < end; at += LANES) gate_vectors(1, f.kind, g.dy, f, &g, at, size_min(LANES, end - at));
}

// Leaky ReLU with a slope for each channel: forward when `values` is x, backward when it is dy.
static void sloped(const float *values, const float *x, const float *slopes, float *y, size_t rows,
                   size_t channels) {
  for (size_t at = 0; at < rows * channels; at += channels) {
    EACH_VECTOR(c, n, channels, {
      vec value = vec_load_n(values + at + c, n);
      ivec positive = vec_load_n(x + at + c, n) > 0;
      vec_store_n(y + at + c, vec_select(positive, value, value * vec_load_n(slopes + c, n)), n);
    });
  }
}

DEFINE_KERNELS(activation) = {activate, activate_grad, gate, sloped};
