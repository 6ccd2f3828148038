// Losses. Each returns its sum, and writes its gradient times `scale`.
#include "loss/kernels.h"

#include "base/elementary.h"
#include "simd/math.h"
#include "simd/prefetch.h"

// The weighted, smoothed target of the n classes from i on.
INLINE vec class_targets(const Entropy *e, const float *probabilities, uint32_t label, size_t i,
                         size_t n) {
  ivec is_label = (uvec)vec_lane_numbers() + (uint32_t)i == label;
  vec target = probabilities ? vec_load_n(probabilities + i, n) : vec_keep(is_label, vec_splat(1));
  target = target * (1 - e->smoothing) + e->smoothing / (float)e->classes;
  if (e->class_weights) target *= vec_load_n(e->class_weights + i, n);
  return vec_keep(vec_first_lanes(n), target);
}

// Only the label has a target, so the others need no more than their exponentials.
INLINE float label_entropy(const Entropy *e, const float *logits, uint32_t label, float largest,
                           float *dy) {
  const float weight = e->class_weights ? e->class_weights[label] : 1;
  const float gap = largest - logits[label];
  vec sum = vec_zero();
  EACH_VECTOR(i, n, e->classes, {
    vec power = vec_keep(vec_first_lanes(n), vec_exp(vec_load_n(logits + i, n) - largest));
    prefetch_run(logits, e->classes + i, 1);  // the next row
    vec_store_n(dy + i, power, n);
    sum += power;
  });
  const float total = vec_sum(sum), scale = weight * e->scale;
  const float at_label = (dy[label] / total - 1) * scale, factor = scale / total;
  EACH_VECTOR(i, n, e->classes, vec_store_n(dy + i, vec_load_n(dy + i, n) * factor, n));
  dy[label] = at_label;
  return weight == 0 ? 0 : weight * (gap + nnacl_logf(total));
}

static float cross_entropy(const Entropy *entropy, const float *logits, const float *probabilities,
                           uint32_t label, float *dy) {
  const Entropy e = *entropy;
  const float largest = largest_in_row(logits, e.classes);
  if (!probabilities && e.smoothing == 0 && label < e.classes)
    return label_entropy(&e, logits, label, largest, dy);
  vec gaps = vec_zero(), weights = vec_zero(), sum = vec_zero();
  EACH_VECTOR(i, n, e.classes, {
    vec target = class_targets(&e, probabilities, label, i, n);
    vec gap = largest - vec_load_n(logits + i, n);
    vec power = vec_keep(vec_first_lanes(n), vec_exp(-gap));
    vec_store_n(dy + i, power, n);
    gaps += vec_keep(target != 0, target * gap);  // a class without weight may have a logit of -inf
    weights += target;
    sum += power;
  });
  const float weight = vec_sum(weights), total = vec_sum(sum);
  EACH_VECTOR(i, n, e.classes, {
    vec target = class_targets(&e, probabilities, label, i, n);
    vec_store_n(dy + i, (vec_load_n(dy + i, n) / total * weight - target) * e.scale, n);
  });
  return vec_sum(gaps) + weight * nnacl_logf(total);
}

static float pointwise_loss(LossKind kind, float delta, float scale, const float *prediction,
                            const float *target, const float *positive_weights, float *dy,
                            size_t length) {
  vec sum = vec_zero();
  EACH_VECTOR(i, n, length, {
    vec p = vec_load_n(prediction + i, n), t = vec_load_n(target + i, n), error = p - t, loss,
        slope;
    if (kind == LOSS_SQUARED) {
      slope = error * 2;
      loss = error * error;
    } else if (kind == LOSS_ABSOLUTE) {
      slope = vec_keep(error != 0, vec_times_sign(vec_splat(1), error));
      loss = vec_abs(error);
    } else if (kind == LOSS_HUBER) {
      slope = vec_clamp(error, -delta, delta);
      loss = slope * (error - slope * 0.5f);
    } else {  // in this form nothing cancels when a large logit is right
      vec yes = positive_weights ? t * vec_load_n(positive_weights + i, n) : t;
      vec both = positive_weights ? yes + (1 - t) : vec_splat(1);
      slope = vec_sigmoid(p) * both - yes;
      loss = vec_softplus(-vec_abs(p)) * both + vec_select(p > 0, p * (1 - t), -p * yes);
    }
    sum += vec_keep(vec_first_lanes(n), loss);
    vec_store_n(dy + i, slope * scale, n);
  });
  return vec_sum(sum);
}

DEFINE_KERNELS(loss) = {cross_entropy, pointwise_loss};
