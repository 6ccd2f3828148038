#pragma once

#include "base/epilogue.h"

// nnacl_py/_activations.py uses these numbers.
typedef enum {
  ACTIVATION_CLAMP,
  ACTIVATION_LEAKY_RELU,
  ACTIVATION_SIGMOID,
  ACTIVATION_TANH,
  ACTIVATION_HSWISH,
  ACTIVATION_HSIGMOID,
  ACTIVATION_ELU,
  ACTIVATION_GELU,
  ACTIVATION_SILU,
  ACTIVATION_SOFTPLUS,
  ACTIVATION_KINDS
} ActivationKind;

typedef struct {
  ActivationKind kind;
  float alpha, beta;  // a clamp's upper and lower bounds; alpha is also a slope
} Activation;

struct activation_kernels {
  void (*activate)(Activation, const float *x, float *y, size_t length);
  void (*activate_grad)(Activation, const float *dy, const float *x, float *dx, size_t length);
  void (*sloped)(const float *values, const float *x, const float *slopes, float *y, size_t rows,
                 size_t channels);
};
