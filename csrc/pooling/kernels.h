#pragma once

#include "base/epilogue.h"

// A row of pooling windows that all hold the same rectangle of input. A tap's number is its place
// in the whole window, in row order.
typedef struct {
  size_t channels, pixels, taps_h, taps_w, x_pixel, x_row, y_pixel;
  size_t first_tap, window_w;
  bool alone;   // no other window covers these pixels
  float scale;  // of an average
  Clamp clamp;  // of a maximum
} PoolRun;

struct pooling_kernels {
  void (*max_pool)(const PoolRun *, const float *x, float *y, float *winners);
  void (*max_pool_grad)(const PoolRun *, const float *dy, const float *winners, float *dx);
  void (*average_pool)(const PoolRun *, const float *x, float *y);
  void (*average_pool_grad)(const PoolRun *, const float *dy, float *dx);
};
