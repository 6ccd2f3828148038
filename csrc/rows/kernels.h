#pragma once

#include <stdbool.h>
#include <stddef.h>

struct rows_kernels {
  float (*layer_norm)(const float *x, const float *weight, const float *bias, float eps,
                      float *normal, float *y, size_t length);
  float (*rms_norm)(const float *x, const float *weight, float eps, float *normal, float *y,
                    size_t length);
  void (*layer_norm_grad)(bool centres, const float *dy, const float *normal, const float *weight,
                          float inverse_deviation, const float *addend, float *dx, size_t length);
  void (*softmax)(bool logarithm, const float *x, float *y, size_t length);
  void (*softmax_grad)(bool logarithm, const float *dy, const float *y, float *dx, size_t length);
};
