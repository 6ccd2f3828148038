#pragma once

#include "base/epilogue.h"

#define EACH_ACTIVATION(X) \
  X(CLAMP)                 \
  X(LEAKY_RELU)            \
  X(SIGMOID)               \
  X(TANH)                  \
  X(HSWISH)                \
  X(HSIGMOID)              \
  X(ELU)                   \
  X(GELU)                  \
  X(SILU)                  \
  X(SOFTPLUS)              \
  X(GELU_TANH)             \
  X(EXP)                   \
  X(LOG)                   \
  X(SQRT)                  \
  X(ABS)                   \
  X(ERF)                   \
  X(CLIP)                  \
  X(FLOOR)                 \
  X(CEIL)                  \
  X(ROUND)                 \
  X(SIN)                   \
  X(COS)

#define ACTIVATION_MEMBER(name) ACTIVATION_##name,
typedef enum { EACH_ACTIVATION(ACTIVATION_MEMBER) ACTIVATION_KINDS } ActivationKind;
#define ActivationKind_FIELD CHOICE_FIELD(EACH_ACTIVATION)

typedef struct {
  ActivationKind kind;
  float alpha, beta;  // a clamp's upper and lower bounds; alpha is also a slope
} Activation;

#define ACTIVATION_FUNCTION(X) \
  X(ActivationKind, kind)      \
  X(size_t, length)            \
  X(double, alpha)             \
  X(double, beta)

// y = activation(gate) * x. With dy, y is the gradient of x instead, and either result may be NULL.
typedef struct {
  const float *gate, *x, *dy;
  float *y, *dgate;
} Gating;

struct activation_kernels {
  void (*activate)(Activation, const float *x, float *y, size_t length);
  void (*activate_grad)(Activation, const float *dy, const float *x, float *dx, size_t length);
  void (*gate)(Activation, const Gating *, size_t first, size_t length);
  void (*sloped)(const float *values, const float *x, const float *slopes, float *y, size_t rows,
                 size_t channels);
};
