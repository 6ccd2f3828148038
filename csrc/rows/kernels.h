#pragma once

#include <stdbool.h>
#include <stddef.h>

struct rows_kernels {
  float (*layer_norm)(const float *x, const float *weight, const float *bias, float eps,
                      float *normal, float *y, size_t length);
  void (*layer_norm_grad)(const float *dy, const float *normal, const float *weight,
                          float inverse_deviation, float *dx, size_t length);
  float (*softmax)(bool logarithm, const float *x, float *y, size_t length, float *largest);
  void (*softmax_grad)(bool logarithm, const float *dy, const float *y, float *dx, size_t length);
};
