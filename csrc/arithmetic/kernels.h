#pragma once

#include <stdint.h>

#include "base/epilogue.h"

#define EACH_BINARY(X) \
  X(ADD)               \
  X(SUBTRACT)          \
  X(MULTIPLY)          \
  X(DIVIDE)            \
  X(POWER)             \
  X(MAXIMUM)           \
  X(MINIMUM)
#define BINARY_MEMBER(name) BINARY_##name,
typedef enum { EACH_BINARY(BINARY_MEMBER) BINARY_KINDS } BinaryKind;
#define BinaryKind_FIELD CHOICE_FIELD(EACH_BINARY)

#define EACH_COMPARISON(X) \
  X(LESS)                  \
  X(LESS_EQUAL)            \
  X(EQUAL)                 \
  X(NOT_EQUAL)
#define COMPARISON_MEMBER(name) COMPARE_##name,
typedef enum { EACH_COMPARISON(COMPARISON_MEMBER) COMPARISONS } Comparison;
#define Comparison_FIELD CHOICE_FIELD(EACH_COMPARISON)

typedef enum { FORM_BINARY, FORM_COMPARE, FORM_SELECT, FORM_CONVERT } Form;

// What is done to each element.
typedef struct {
  Form form;
  unsigned kind;  // a BinaryKind or a Comparison
  bool integers;  // of the operands
  Clamp clamp;    // after a binary formula on floats
} Formula;

enum { MAX_OPERANDS = 3 };

static inline size_t operand_count(Form form) {
  return form == FORM_CONVERT ? 1 : form == FORM_SELECT ? 3 : 2;
}

// The step along a row is 1, or 0 to repeat a value. Rows repeat too, or follow without gaps.
typedef struct {
  const float *data;
  size_t row, step;
} Operand;

typedef struct {
  Formula formula;
  Operand operands[MAX_OPERANDS];
  float *y;
  size_t rows, columns;
} Elementwise;

// Element i is start + i * step.
typedef struct {
  double start, step;
  bool integers;
} Ramp;

struct arithmetic_kernels {
  void (*elementwise)(const Elementwise *);
  void (*ramp)(Ramp, size_t first, float *y, size_t length);
};
