// Layer normalisation and softmax, each on one row.
#include "rows/kernels.h"

#include "base/elementary.h"
#include "simd/math.h"
#include "simd/prefetch.h"

// Returns the inverse of the row's deviation. `normal` is y before the weight and bias.
static float layer_norm(const float *x, const float *weight, const float *bias, float eps,
                        float *normal, float *y, size_t length) {
  // The second pass also takes out the rounding error of the first, which a large mean makes large.
  const float rough_mean = sum_row(x, length) / (float)length;
  vec sum = vec_zero(), squares = vec_zero();
  EACH_VECTOR(i, n, length, {
    vec centred = vec_keep(vec_first_lanes(n), vec_load_n(x + i, n) - rough_mean);
    sum += centred;
    prefetch_stream(x + i);
    squares = vec_fma(centred, centred, squares);
  });
  const float error = vec_sum(sum) / (float)length;
  const float variance = vec_sum(squares) / (float)length - error * error;
  const float inverse_deviation = 1 / sqrtf((variance < 0 ? 0 : variance) + eps);
  EACH_VECTOR(i, n, length, {
    vec value = (vec_load_n(x + i, n) - rough_mean - error) * inverse_deviation;
    prefetch_stream(y + i);
    if (normal) prefetch_stream(normal + i);
    if (normal) vec_store_n(normal + i, value, n);
    vec_store_n(y + i, vec_fma(value, vec_load_n(weight + i, n), vec_load_n(bias + i, n)), n);
  });
  return inverse_deviation;
}

static float rms_norm(const float *x, const float *weight, float eps, float *normal, float *y,
                      size_t length) {
  vec squares = vec_zero();
  EACH_VECTOR(i, n, length, {
    squares = vec_fma(vec_load_n(x + i, n), vec_load_n(x + i, n), squares);
    prefetch_stream(x + i);
  });
  const float inverse_deviation = 1 / sqrtf(vec_sum(squares) / (float)length + eps);
  EACH_VECTOR(i, n, length, {
    vec value = vec_load_n(x + i, n) * inverse_deviation;
    prefetch_stream(y + i);
    if (normal) prefetch_stream(normal + i);
    if (normal) vec_store_n(normal + i, value, n);
    vec_store_n(y + i, value * vec_load_n(weight + i, n), n);
  });
  return inverse_deviation;
}

static void layer_norm_grad(bool centres, const float *dy, const float *normal, const float *weight,
                            float inverse_deviation, const float *addend, float *dx,
                            size_t length) {
  vec sum = vec_zero(), dot = vec_zero();
  EACH_VECTOR(i, n, length, {
    vec g = vec_load_n(dy + i, n) * vec_load_n(weight + i, n);
    sum += g;
    prefetch_stream(normal + i);
    dot = vec_fma(g, vec_load_n(normal + i, n), dot);
  });
  const float mean = centres ? vec_sum(sum) / (float)length : 0;
  const float slope = vec_sum(dot) / (float)length;
  EACH_VECTOR(i, n, length, {
    vec g = vec_load_n(dy + i, n) * vec_load_n(weight + i, n);
    vec own = (g - mean - vec_load_n(normal + i, n) * slope) * inverse_deviation;
    prefetch_stream(dy + i);
    if (addend) prefetch_stream(addend + i);
    vec_store_n(dx + i, addend ? own + vec_load_n(addend + i, n) : own, n);
  });
}

// With `logarithm`, y must not be x.
static void softmax(bool logarithm, const float *x, float *y, size_t length) {
  const float maximum = largest_in_row(x, length);
  vec sum = vec_zero();
  EACH_VECTOR(i, n, length, {
    vec e = vec_keep(vec_first_lanes(n), vec_exp(vec_load_n(x + i, n) - maximum));
    vec_store_n(y + i, e, n);
    sum += e;
  });
  const float total = vec_sum(sum);
  const float log_total = logarithm ? nnacl_logf(total) : 0;
  EACH_VECTOR(i, n, length,
              vec_store_n(y + i,
                          logarithm ? vec_load_n(x + i, n) - maximum - log_total
                                    : vec_load_n(y + i, n) / total,
                          n));
}

static void softmax_grad(bool logarithm, const float *dy, const float *y, float *dx,
                         size_t length) {
  if (logarithm) {
    const float total = sum_row(dy, length);
    EACH_VECTOR(
        i, n, length,
        vec_store_n(dx + i, vec_load_n(dy + i, n) - vec_exp(vec_load_n(y + i, n)) * total, n));
    return;
  }
  vec products = vec_zero();
  EACH_VECTOR(i, n, length,
              products = vec_fma(vec_load_n(dy + i, n), vec_load_n(y + i, n), products));
  const float dot = vec_sum(products);
  EACH_VECTOR(i, n, length,
              vec_store_n(dx + i, (vec_load_n(dy + i, n) - dot) * vec_load_n(y + i, n), n));
}

DEFINE_KERNELS(rows) = {layer_norm, rms_norm, layer_norm_grad, softmax, softmax_grad};
