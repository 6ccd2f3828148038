// Softmax cross-entropy of rows of logits, by itself or inside a vocabulary head.
#pragma once

#include "base/call.h"
#include "loss/kernels.h"

// A row whose label is negative does not count. `divisor` divides the scale, unless it is 0.
// `correct` is the number of rows whose label has the first of the largest logits.
// `terms` are the rows' own losses, without the scale.
#define ENTROPY(X)                 \
  X(size_t, rows)                  \
  X(size_t, classes)               \
  X(double, smoothing)             \
  X(double, scale)                 \
  X(OptionalFloats, divisor)       \
  X(OptionalFloats, class_weights) \
  X(FloatsOut, value)              \
  X(OptionalFloatsOut, terms)      \
  X(OptionalIntegersOut, correct)

typedef struct {
  ENTROPY(DECLARE_ARGUMENT)
} EntropyArguments;

typedef struct {
  Entropy entropy;
  double scale, sum;
  float *value;
  int32_t *correct;
  // Of the rows that are added next, or null: room for their losses; factors on their gradients.
  float *terms;
  const float *factors;
} EntropySum;

EntropySum nnacl_start_entropy(Call *call, const EntropyArguments *args);

// Adds rows to the value, and writes their gradient, which may take the place of the logits.
void nnacl_add_entropy(Call *call, EntropySum *sum, size_t rows, const float *logits,
                       const float *probabilities, const int32_t *labels, float *gradient);
