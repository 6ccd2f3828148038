#pragma once

#include <stddef.h>
#include <stdint.h>

// nnacl_py/losses.py uses these numbers.
typedef enum { LOSS_SQUARED, LOSS_HUBER, LOSS_LOGISTIC, LOSS_KINDS } LossKind;

struct loss_kernels {
  float (*cross_entropy)(const float *logits, const float *targets, uint32_t label, float smoothing,
                         float scale, float *dy, size_t classes);
  float (*pointwise_loss)(LossKind, float delta, float scale, const float *prediction,
                          const float *target, float *dy, size_t length);
};
