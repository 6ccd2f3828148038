#pragma once

#include <stddef.h>
#include <stdint.h>

#define EACH_LOSS(X) \
  X(SQUARED)         \
  X(HUBER)           \
  X(LOGISTIC)

#define LOSS_MEMBER(name) LOSS_##name,
typedef enum { EACH_LOSS(LOSS_MEMBER) } LossKind;
#define LossKind_FIELD CHOICE_FIELD(EACH_LOSS)

struct loss_kernels {
  float (*cross_entropy)(const float *logits, const float *targets, uint32_t label, float smoothing,
                         float scale, float *dy, size_t classes);
  float (*pointwise_loss)(LossKind, float delta, float scale, const float *prediction,
                          const float *target, float *dy, size_t length);
};
