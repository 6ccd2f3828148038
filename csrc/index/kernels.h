#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/size.h"

// Picks `count` of the `size` rows of each table. Negative indices count from the end.
typedef struct {
  const int32_t *indices;
  size_t size, count, inner;
} Lookup;

struct index_kernels {
  bool (*all_between)(const int32_t *indices, size_t count, int32_t lowest, int32_t highest);
  // `rows` counts through the results of all tables.
  void (*take)(const Lookup *, const float *x, float *y, Span rows, Span columns);
  // Writes these rows and columns of one table. The addend may be NULL, or dx itself.
  void (*take_grad)(const Lookup *, const float *dy, const float *addend, float *dx, Span rows,
                    Span columns);
};
