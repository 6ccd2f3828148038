// Losses. Each returns its sum, and writes its gradient times `scale`.
#include "loss/kernels.h"

#include "rows/kernels.h"
#include "simd/math.h"

extern DEFINE_KERNELS(rows);

// The smoothed target of the n classes from i on: from probabilities, or else from the label.
INLINE vec class_targets(const float *targets, uint32_t label, float smoothing, size_t classes,
                         size_t i, size_t n) {
  ivec is_label = (uvec)vec_lane_numbers() + (uint32_t)i == label;
  vec raw = targets ? vec_load_n(targets + i, n) : vec_keep(is_label, vec_splat(1));
  return vec_keep(vec_first_lanes(n), raw * (1 - smoothing) + smoothing / (float)classes);
}

static float cross_entropy(const float *logits, const float *targets, uint32_t label,
                           float smoothing, float scale, float *dy, size_t classes) {
  float largest;
  const float log_total = logf(ISA_SYMBOL(rows).softmax(false, logits, dy, classes, &largest));
  vec loss = vec_zero(), weight = vec_zero();
  EACH_VECTOR(i, n, classes, {
    vec target = class_targets(targets, label, smoothing, classes, i, n);
    // A class without weight may have a logit of -inf.
    loss += vec_keep(target != 0, target * (largest - vec_load_n(logits + i, n) + log_total));
    weight += target;
  });
  const float total_weight = vec_sum(weight);
  EACH_VECTOR(i, n, classes, {
    vec target = class_targets(targets, label, smoothing, classes, i, n);
    vec_store_n(dy + i, (vec_load_n(dy + i, n) * total_weight - target) * scale, n);
  });
  return vec_sum(loss);
}

static float pointwise_loss(LossKind kind, float delta, float scale, const float *prediction,
                            const float *target, float *dy, size_t length) {
  vec sum = vec_zero();
  EACH_VECTOR(i, n, length, {
    vec p = vec_load_n(prediction + i, n), t = vec_load_n(target + i, n), error = p - t, loss,
        slope;
    if (kind == LOSS_SQUARED) {
      slope = error * 2;
      loss = error * error;
    } else if (kind == LOSS_HUBER) {
      slope = vec_clamp(error, -delta, delta);
      loss = slope * (error - slope * 0.5f);
    } else {  // in this form nothing cancels when a large logit is right
      slope = vec_sigmoid(p) - t;
      loss = vec_softplus(-vec_abs(p)) + vec_select(p > 0, p * (1 - t), -p * t);
    }
    sum += vec_keep(vec_first_lanes(n), loss);
    vec_store_n(dy + i, slope * scale, n);
  });
  return vec_sum(sum);
}

DEFINE_KERNELS(loss) = {cross_entropy, pointwise_loss};
