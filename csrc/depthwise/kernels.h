#pragma once

#include "base/size.h"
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

enum { DEPTHWISE_TAPS = 3, STRIP_CHANNELS = 16, COMING_ARRAYS = 4 };

// A cache line of each pixel's channels. Kernels jump from pixel to pixel, so at each they ask for
// the next strip, which lies this far on in the copied array and in the other one.
typedef struct {
  size_t first, count;
  size_t copied_ahead, ahead;
} Strip;

// The pixels of a block's source that are no padding, and where they go in a strip's copy.
typedef struct {
  const float *source;  // all of it, as is a gradient's x
  float *copy;
  const Affine *norm;  // at most one of these is applied on the way
  const NormGrad *grad;
  size_t first, images, rows, columns;
  size_t source_image, source_row, source_pixel, copy_image, copy_row;
} Gathering;

// A block of results, each from the 3x3 pixels at an offset in a strip's copy.
typedef struct {
  const float *copy, *weights;
  const size_t *offsets;
  float *y, *moments;  // the block's own; the second may be NULL
  size_t pixels, channels, copy_row;
  Epilogue epilogue;
} StripConvolution;

// dw += the sum of x * dy over a rectangle of pixels, for up to DEPTHWISE_TAPS taps in a row.
typedef struct {
  const float *x, *dy;
  float *dw;
  size_t channels, stride;  // which is that of dy's pixels and of dw's taps
  size_t taps, rows, pixels, x_row, x_pixel, x_tap, dy_row;
} DepthwiseTaps;

// Some input pixels of a strip, and up to DEPTHWISE_TAPS taps each way that lead from each to a
// rectangle in the copy of dy. dx = the taps' sum + addend; dw and norm_sums are added to.
typedef struct {
  const float *x, *w, *addend, *copy;
  const float *coming[COMING_ARRAYS];  // laid out like x; it asks for their next strip
  float *dx, *dw;
  const Affine *norm;  // unless NULL, applied to x
  float *norm_sums;    // unless NULL, that norm's SUM_NORM_GRAD; dx is then zero outside its clamp
  const size_t *x_offsets, *copy_offsets;
  size_t channels, pixels, taps_h, taps_w, copy_row;
  ptrdiff_t w_tap_h, w_tap_w;
} DepthwiseBackward;

struct depthwise_kernels {
  void (*depthwise)(const DepthwiseRun *);
  void (*depthwise_taps_grad)(const DepthwiseTaps *);
  void (*gather)(const Gathering *, const Strip *);
  void (*convolve_strip)(const StripConvolution *, const Strip *);
  void (*depthwise_backward)(const DepthwiseBackward *, const Strip *);
};
