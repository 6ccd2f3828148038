#pragma once

#include <stdbool.h>

#include "base/epilogue.h"

// The rows of a that are taken at a time, and copied together if a is transposed.
enum { STRIP_ROWS = 12 };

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
} BlockProduct;

struct gemm_kernels {
  void (*multiply)(const BlockProduct *);
  // Copies a transposed a into strips, each of which is `depth` runs of STRIP_ROWS floats.
  void (*pack_strips)(Matrix a, size_t rows, size_t depth, float *strips);
  // y = the sum of `count` rows that lie `apart`.
  void (*add_chunks)(const float *chunks, size_t count, size_t apart, const Epilogue *, float *y,
                     size_t length);
};
