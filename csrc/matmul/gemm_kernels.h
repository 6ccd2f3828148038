#pragma once

#include <stdbool.h>

#include "base/epilogue.h"

// The rows of a that are taken at a time, and copied together if a is transposed.
enum { STRIP_ROWS = 12 };

// The room for each row of a strip that is converted to another number format.
enum { STRIP_WORDS = 384 };

// The deepest block of an integer format. Rounding adds at most half its root to a line's norm, for
// which int16 leaves room. Deeper ones would fall out of the cache before they are rounded.
enum { DEEPEST_INTEGERS = 384 };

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

// A block of a, of which each STRIP_ROWS rows lie `apart` from those before.
typedef struct {
  Matrix first;
  size_t apart;
} Strips;

// Writes at most STRIP_ROWS rows of a as a tile reads them, and says how they then lie.
typedef Matrix Conversion(Matrix a, size_t rows, size_t depth, float *strip);

// y = a @ b, for a block of b that fits in the second-level cache.
typedef struct {
  Matrix a;  // its first strip
  size_t strips_apart;
  Conversion *convert_a;  // NULL if the tile can read a as it is
  Panels b, b_rest;       // the whole panels, and the narrower one after them
  float *y;
  size_t y_down, rows, depth, columns;
  Epilogue epilogue;
  bool fetches_a, fetches_y;  // whether to ask for them ahead of their use
  Runs next_b;
} BlockProduct;

// The kernels of one number format. Each takes a block that has at least one step.
typedef struct {
  void (*multiply)(const BlockProduct *);
  // For a transposed a, whose block several blocks of b then share.
  Strips (*pack_a)(Matrix a, size_t rows, size_t depth, float *strips);
  void (*pack_b)(Matrix b, size_t depth, size_t columns, float *panels);
  Conversion *convert_a;
} FormatKernels;

struct gemm_kernels {
  FormatKernels float32;
  // y = the sum of `count` rows that lie `apart`.
  void (*add_chunks)(const float *chunks, size_t count, size_t apart, const Epilogue *, float *y,
                     size_t length);
};
