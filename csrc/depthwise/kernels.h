#pragma once

#include "norm/kernels.h"

// A row of output pixels that all see the same rectangle of taps.
typedef struct {
  const float *x, *w;
  float *y;
  size_t channels, pixels, taps_h, taps_w;
  size_t x_pixel, x_tap_h, x_tap_w, y_pixel;
  ptrdiff_t w_tap_h, w_tap_w;
  Epilogue epilogue;
} DepthwiseRun;

enum { DEPTHWISE_TAPS = 3, NARROWEST_CHANNELS = 16 };

// dw += the sum of x * dy over a rectangle of pixels, for up to DEPTHWISE_TAPS taps in a row.
typedef struct {
  const float *x, *dy;
  float *dw;
  size_t channels, stride;  // which is that of dy's pixels and of dw's taps
  size_t taps, rows, pixels, x_row, x_pixel, x_tap, dy_row;
} DepthwiseTaps;

// Some input pixels of a depthwise convolution, and up to DEPTHWISE_TAPS taps each way that lead
// from each to a rectangle of dy. dx = the taps' sum + addend; dw and norm_sums are added to.
typedef struct {
  const float *x, *dy, *w, *addend;
  float *dx, *dw;
  const Affine *norm;  // unless NULL, applied to x
  float *norm_sums;    // unless NULL, that norm's SUM_NORM_GRAD; dx is then zero outside its clamp
  const size_t *x_offsets, *dy_offsets;
  size_t channels, pixels, taps_h, taps_w, dy_row, dy_pixel, sums_apart;
  ptrdiff_t w_tap_h, w_tap_w;
  size_t ahead, ahead_step;  // where in x and dx to start prefetching, and how far for each vector
} DepthwiseBackward;

struct depthwise_kernels {
  void (*depthwise)(const DepthwiseRun *);
  void (*depthwise_taps_grad)(const DepthwiseTaps *);
  void (*depthwise_backward)(const DepthwiseBackward *);
};
