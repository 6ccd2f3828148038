#pragma once

#include <stdint.h>

#include "base/epilogue.h"

// nnacl_py/_engine/broadcast.py uses these numbers.
typedef enum {
  BINARY_ADD,
  BINARY_SUBTRACT,
  BINARY_MULTIPLY,
  BINARY_DIVIDE,
  BINARY_KINDS
} BinaryKind;

// A step is 1, or 0 to repeat one value along a row.
typedef struct {
  BinaryKind kind;
  const float *a, *b;
  float *y;
  size_t rows, columns, a_row, a_step, b_row, b_step;
  Clamp clamp;
} BinaryRows;

typedef struct {
  uint32_t keys[2], threshold;
  float scale;
} Dropout;

struct arithmetic_kernels {
  void (*binary)(const BinaryRows *);
  void (*dropout)(const Dropout *, uint32_t first, const float *x, float *y, size_t length);
};
