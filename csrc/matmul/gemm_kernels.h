#pragma once

#include <stdbool.h>

#include "base/epilogue.h"

// The rows of a that are taken at a time, and copied together if a is transposed.
enum { STRIP_ROWS = 12 };

// The most rows of a that the tile fetches ahead: whole strips, and whole lines of a transposed a.
enum { BAND_ROWS = 48 };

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

enum { UPCOMING_RUNS = 4 };

// y = a @ b, for a block of b that fits in the second-level cache.
typedef struct {
  Matrix a;  // its first strip
  size_t strips_apart;
  Panels b, b_rest;  // the whole panels, and the narrower one after them
  float *y;
  size_t y_down, rows, depth, columns;
  Epilogue epilogue;
  Runs upcoming[UPCOMING_RUNS];  // fetched along the way, in this order; any may be empty
} BlockProduct;

// The kernels of one number format. Each takes a block that has at least one step.
typedef struct {
  void (*multiply)(const BlockProduct *);
  // With no rows, it only says how the strips lie.
  Strips (*pack_a)(Matrix a, size_t rows, size_t depth, float *strips);
  void (*pack_b)(Matrix b, size_t depth, size_t columns, float *panels);
  bool reads_floats;  // as they lie, so only a transposed a is ever packed
} FormatKernels;

struct gemm_kernels {
  FormatKernels float32;
  FormatKernels thin;  // for an a that is not transposed, and a b that it has packed itself
  // Copies b, less each column's centre, in the order in which it lies. y may be a contiguous b.
  Matrix (*centred)(Matrix b, size_t depth, size_t columns, const float *centres, float *y);
  // y = the sum of `count` rows that lie `apart`.
  void (*add_chunks)(const float *chunks, size_t count, size_t apart, const Epilogue *, float *y,
                     size_t length);
};
