#pragma once

#include <stddef.h>

// One place of a result along an axis: a weighted sum of neighbouring places of the source.
typedef struct {
  size_t first, count;
  const float *weights;
} Mixture;

struct resize_kernels {
  // Both x and y have `length` floats at each place. An empty mixture gives zeros.
  void (*mix)(const Mixture *, size_t places, const float *x, float *y, size_t length);
};
