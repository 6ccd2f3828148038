#pragma once

#include "base/call.h"
#include "norm/kernels.h"

// Sums down the columns of `samples` dense matrices into sums[sample][part][column], in an order
// that depends on the shapes alone. The affine's mean and scale have a row for each sample.
void nnacl_sum_columns(Call *call, ColumnTerms terms, size_t samples, float *sums);

// A few rows of partial sums, and the place of their totals.
typedef struct {
  const float *data;
  size_t rows, columns;
  float *totals;
} Partials;

#define NO_PARTIALS ((Partials){0})

// Both in one job.
void nnacl_add_partials(Call *call, Partials first, Partials second);

// Into how many chunks that cuts each sample's rows.
size_t nnacl_row_chunks(size_t samples, size_t rows, size_t columns);
