#pragma once

#include "base/epilogue.h"
#include "base/upcoming.h"

// c[c_rows[i] + j] = the sum over k of a[a_rows[i] + a_steps[k]] * b[k][j].
// The offset tables let one kernel serve dense layers and all three convolution passes in place.
// b is packed in panels of `panel` columns, each `depth` rows; the last is as narrow as whole
// vectors allow.
typedef struct {
  const float *a, *b;
  float *c;
  const size_t *a_rows, *a_steps, *c_rows;
  size_t rows, depth, columns;
  Epilogue epilogue;
  Upcoming upcoming[2];  // fetched a little at a time, so that waiting overlaps arithmetic
  size_t b_down;     // unless 0, b is not packed: its rows are whole vectors, and this far apart
  bool pairs_steps;  // allows matmul/paired_kernels.h
} Product;

enum { MOST_PAIRED_COLUMNS = 24, LEAST_PAIRED_DEPTH = 16 };

// For a depth that runs through the channels of pixels. It takes the whole product's sizes, so that
// the order of the sums does not depend on how threads cut it.
static inline bool may_pair_steps(size_t channels, size_t depth, size_t columns) {
  return channels % 2 == 0 && depth >= LEAST_PAIRED_DEPTH && columns <= MOST_PAIRED_COLUMNS;
}

// Fills rows [first_row, first_row + rows) of a packed matrix that has `depth` rows.
typedef struct {
  const float *source;
  float *packed;
  size_t stride, first_row, rows, depth, columns;
} Packing;

struct matmul_kernels {
  void (*multiply)(const Product *);
  void (*pack)(const Packing *);
  void (*pack_transposed)(const Packing *);
};
