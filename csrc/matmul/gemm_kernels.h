#pragma once

#include <stdbool.h>

#include "base/epilogue.h"

// The rows of a that are taken at a time, and copied together if a is transposed.
enum { STRIP_ROWS = 12 };

enum { DEEPEST_BLOCK = 384 };

// The last two round the operands to bfloat16: as floats for the FMA, or in pairs for an
// instruction that multiplies those. Sums are floats.
#define EACH_PRECISION(X) \
  X(FLOAT32)              \
  X(ROUNDED)              \
  X(PAIRS)

#define PRECISION_MEMBER(name) PRECISION_##name,
typedef enum { EACH_PRECISION(PRECISION_MEMBER) } Precision, OptionalPrecision;
#define OptionalPrecision_FIELD CHOICE_FIELD(EACH_PRECISION), .optional = true

// A row-major matrix of bfloat16 values or, if it has scales, of int8 ones.
typedef struct {
  const void *elements;
  const float *scales;
  bool scales_by_row;
  size_t columns;
} Compact;

// Element (i, j) is at data[i * down + j * across].
typedef struct {
  const float *data;
  size_t down, across;
} Matrix;

// Row k of panel p is at data + p * apart + k * down, in whole vectors.
typedef struct {
  const float *data;
  size_t down, apart;
} Panels;

// Memory that will be needed soon: `count` runs of `length` floats.
typedef struct {
  const float *data;
  size_t count, length, apart;
} Runs;

// y = a @ b, for a block of b that fits in the second-level cache.
typedef struct {
  Matrix a;  // its first strip
  size_t strips_apart;
  Panels b, b_rest;  // the whole panels, and the narrower one after them
  float *y;
  size_t y_down, rows, depth, columns;
  Epilogue epilogue;
  bool fetches_a, fetches_y;  // whether to ask for them ahead of their use
  Runs next_b;
  Precision precision;  // unless float32, b has been through round_b, and depth <= DEEPEST_BLOCK
} BlockProduct;

struct gemm_kernels {
  bool pairs_need_extension;
  void (*multiply)(const BlockProduct *);
  // Copies a transposed a into strips, each of which is `depth` runs of STRIP_ROWS floats.
  void (*pack_strips)(Matrix a, size_t rows, size_t depth, float *strips);
  // y = the sum of `count` rows that lie `apart`.
  void (*add_chunks)(const float *chunks, size_t count, size_t apart, const Epilogue *, float *y,
                     size_t length);
};
