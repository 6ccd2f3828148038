#pragma once

#include <stddef.h>

// y[row * y_row + column * y_step] = x[row * x_row + column * x_step], bit for bit.
typedef struct {
  const float *x;
  float *y;
  ptrdiff_t rows, columns, x_row, x_step, y_row, y_step;
} MatrixCopy;

struct copy_kernels {
  void (*copy)(const MatrixCopy *);
  void (*transpose)(const MatrixCopy *);  // where x_row and y_step are 1
};
