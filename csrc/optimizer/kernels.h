#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  float lr, momentum, weight_decay;
  bool nesterov;
} SgdStep;

typedef struct {
  float step_size, rate1, rate2, correction2, eps;  // rates are 1 - beta
  float weight_decay, shrink;                       // Adam's decay, and AdamW's
} AdamStep;

struct optimizer_kernels {
  void (*sgd)(const SgdStep *, float *w, const float *g, float *velocity, size_t length);
  void (*adam)(const AdamStep *, float *w, const float *g, float *m, float *v, size_t length);
  void (*blend)(float a, const float *x, float b, float *y, size_t length);
  double (*sum_squares)(const float *x, size_t length);
};
