#pragma once

#include <stddef.h>
#include <stdint.h>

#define EACH_LOSS(X) \
  X(SQUARED)         \
  X(ABSOLUTE)        \
  X(HUBER)           \
  X(LOGISTIC)

#define LOSS_MEMBER(name) LOSS_##name,
typedef enum { EACH_LOSS(LOSS_MEMBER) } LossKind;
#define LossKind_FIELD CHOICE_FIELD(EACH_LOSS)

typedef struct {
  size_t classes;
  float smoothing, scale;
  const float *class_weights;  // or NULL
} Entropy;

struct loss_kernels {
  // The target is `probabilities` or, without those, the label. dy may be the logits.
  float (*cross_entropy)(const Entropy *, const float *logits, const float *probabilities,
                         uint32_t label, float *dy);
  float (*pointwise_loss)(LossKind, float delta, float scale, const float *prediction,
                          const float *target, const float *positive_weights, float *dy,
                          size_t length);
};
