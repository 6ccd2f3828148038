// What operations see of the kernels: their arguments, and one table for each instruction set.
// Kernels never allocate, validate or start threads.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// ReLU and its relatives, which fuse into the kernel before them.
typedef struct {
  float low, high;
} Clamp;

#define NO_CLAMP ((Clamp){-INFINITY, INFINITY})

static inline bool clamps(Clamp clamp) { return clamp.low > -INFINITY || clamp.high < INFINITY; }

// result = clamp(sum + bias + addend). Either array may be NULL. The addend is laid out like the
// result, and may be the result's own memory.
typedef struct {
  const float *bias, *addend;
  Clamp clamp;
} Epilogue;

static inline Epilogue epilogue_at(Epilogue all, size_t channel, size_t offset) {
  return (Epilogue){all.bias ? all.bias + channel : NULL, all.addend ? all.addend + offset : NULL,
                    all.clamp};
}

// nnacl_py/_activations.py uses these numbers.
typedef enum {
  ACTIVATION_CLAMP,
  ACTIVATION_LEAKY_RELU,
  ACTIVATION_SIGMOID,
  ACTIVATION_TANH,
  ACTIVATION_HSWISH,
  ACTIVATION_HSIGMOID,
  ACTIVATION_ELU,
  ACTIVATION_GELU,
  ACTIVATION_SILU,
  ACTIVATION_SOFTPLUS,
  ACTIVATION_KINDS
} ActivationKind;

typedef struct {
  ActivationKind kind;
  float alpha, beta;  // a clamp's upper and lower bounds; alpha is also a slope
} Activation;

// Memory that will be needed next.
typedef struct {
  const float *data;
  size_t length;
} Upcoming;

static inline Upcoming upcoming_share(Upcoming all, size_t shares, size_t index) {
  size_t each = all.length / shares;
  return each ? (Upcoming){all.data + index * each, each} : (Upcoming){0};
}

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
  Upcoming upcoming[2];  // fetched a little after each tile, so that waiting overlaps arithmetic
} Product;

// Fills rows [first_row, first_row + rows) of a packed matrix that has `depth` rows.
typedef struct {
  const float *source;
  float *packed;
  size_t stride, first_row, rows, depth, columns;
} Packing;

// An image batch under a grid of Winograd tiles, which step two pixels.
typedef struct {
  size_t height, width, pixel_stride;
  size_t tiles_h, tiles_w;
  ptrdiff_t top, left;  // where the first tile starts
} TileGrid;

// `count` tiles from `first` on, transformed into 16 matrices that lie `plane` floats apart.
typedef struct {
  size_t first, count, channels, plane;
} TileBlock;

// A row of output pixels that all see the same rectangle of taps.
typedef struct {
  const float *x, *w;
  float *y;
  size_t channels, pixels, taps_h, taps_w;
  size_t x_pixel, x_tap_h, x_tap_w, y_pixel;
  ptrdiff_t w_tap_h, w_tap_w;
  Epilogue epilogue;
} DepthwiseRun;

enum { DEPTHWISE_TAPS = 3 };

// dw += the sum of x * dy over a rectangle of pixels, for up to DEPTHWISE_TAPS taps in a row.
typedef struct {
  const float *x, *dy;
  float *dw;
  size_t channels, taps, rows, pixels, x_row, x_pixel, x_tap, dy_row;
} DepthwiseTaps;

// A row of pooling windows that all hold the same rectangle of input. A tap's number is its place
// in the whole window, in row order.
typedef struct {
  size_t channels, pixels, taps_h, taps_w, x_pixel, x_row;
  size_t first_tap, window_w;
  bool alone;   // no other window covers these pixels
  float scale;  // of an average
  Clamp clamp;  // of a maximum
} PoolRun;

typedef enum {
  SUM_VALUES,     // x
  SUM_MOMENTS,    // d and d * d, where d = x - mean
  SUM_NORM_GRAD,  // g and g * d, where g is dy inside the clamp
  SUM_SLOPE_GRAD  // dy * x where x is not positive
} SumKind;

static inline size_t sum_parts(SumKind kind) {
  return kind == SUM_MOMENTS || kind == SUM_NORM_GRAD ? 2 : 1;
}

// y = clamp((x - mean) * scale + shift), by channel.
typedef struct {
  const float *mean, *scale, *shift;
  Clamp clamp;
} Affine;

typedef struct {
  SumKind kind;
  const float *x, *dy;
  size_t rows, columns, stride;
  Affine affine;
} ColumnTerms;

// A norm's input gradient: g * scale + (x - mean) * slope + offset, where g is dy inside the clamp.
typedef struct {
  Affine affine;
  const float *slope, *offset, *x;
} NormGrad;

// Some input pixels of a depthwise convolution, and up to DEPTHWISE_TAPS taps each way that lead
// from each to a rectangle of dy. dx = the taps' sum + addend; dw and norm_sums are added to.
typedef struct {
  const float *x, *dy, *w, *addend;
  float *dx, *dw;
  const Affine *norm;  // unless NULL, applied to x
  float *norm_sums;    // unless NULL, that norm's SUM_NORM_GRAD; dx is then zero outside its clamp
  const size_t *x_offsets, *dy_offsets;
  size_t channels, pixels, taps_h, taps_w, dy_row;
  ptrdiff_t w_tap_h, w_tap_w;
  size_t ahead, ahead_step;  // where in x and dx to start prefetching, and how far for each vector
} DepthwiseBackward;

// nnacl_py/_engine/broadcast.py uses these numbers.
typedef enum {
  BINARY_ADD,
  BINARY_SUBTRACT,
  BINARY_MULTIPLY,
  BINARY_DIVIDE,
  BINARY_KINDS
} BinaryKind;

// A step is 1, or 0 to repeat one value along a row.
typedef struct {
  BinaryKind kind;
  const float *a, *b;
  float *y;
  size_t rows, columns, a_row, a_step, b_row, b_step;
  Clamp clamp;
} BinaryRows;

// nnacl_py/losses.py uses these numbers.
typedef enum { LOSS_SQUARED, LOSS_HUBER, LOSS_LOGISTIC, LOSS_KINDS } LossKind;

typedef struct {
  uint32_t keys[2], threshold;
  float scale;
} Dropout;

typedef struct {
  float lr, momentum, weight_decay;
  bool nesterov;
} SgdStep;

typedef struct {
  float step_size, rate1, rate2, correction2, eps;  // rates are 1 - beta
  float weight_decay, shrink;                       // Adam's decay, and AdamW's
} AdamStep;

typedef struct {
  const char *name;
  size_t lanes, panel;

  void (*activate)(Activation, const float *x, float *y, size_t length);
  void (*activate_grad)(Activation, const float *dy, const float *x, float *dx, size_t length);
  void (*sloped)(const float *values, const float *x, const float *slopes, float *y, size_t rows,
                 size_t channels);

  void (*multiply)(const Product *);
  void (*pack)(const Packing *);
  void (*pack_transposed)(const Packing *);

  void (*winograd_weights)(const float *taps, size_t length, float *u, size_t plane);
  void (*winograd_input)(const TileGrid *, TileBlock, const float *x, float *v);
  void (*winograd_output)(const TileGrid *, TileBlock, const float *m, float *y, Epilogue);
  void (*winograd_output_grad)(const TileGrid *, TileBlock, const float *dy, float *packed);
  void (*winograd_weights_grad)(const float *du, size_t plane, size_t length, float *dw,
                                size_t tap_stride);

  void (*depthwise)(const DepthwiseRun *);
  void (*depthwise_taps_grad)(const DepthwiseTaps *);
  void (*depthwise_backward)(const DepthwiseBackward *);

  void (*max_pool)(const PoolRun *, const float *x, float *y, float *winners);
  void (*max_pool_grad)(const PoolRun *, const float *dy, const float *winners, float *dx);
  void (*average_pool)(const PoolRun *, const float *x, float *y);
  void (*average_pool_grad)(const PoolRun *, const float *dy, float *dx);

  void (*sum_columns)(const ColumnTerms *, float *sums, size_t part_stride);
  void (*mask_and_sum)(const Affine *, const float *x, float *dy, size_t rows, size_t channels,
                       float *sums);
  void (*take_moments)(const float *x, size_t rows, size_t columns, size_t stride, float *moments);
  void (*merge_moments)(const float *more, size_t rows, float *moments, size_t earlier,
                        size_t columns);
  void (*normalize)(const Affine *, const float *x, const float *addend, float *y, size_t rows,
                    size_t channels);
  void (*normalize_grad)(const NormGrad *, const float *dy, float *dx, size_t rows,
                         size_t channels);

  float (*layer_norm)(const float *x, const float *weight, const float *bias, float eps,
                      float *normal, float *y, size_t length);
  void (*layer_norm_grad)(const float *dy, const float *normal, const float *weight,
                          float inverse_deviation, float *dx, size_t length);
  float (*softmax)(bool logarithm, const float *x, float *y, size_t length, float *largest);
  void (*softmax_grad)(bool logarithm, const float *dy, const float *y, float *dx, size_t length);

  float (*cross_entropy)(const float *logits, const float *targets, uint32_t label, float smoothing,
                         float scale, float *dy, size_t classes);
  float (*pointwise_loss)(LossKind, float delta, float scale, const float *prediction,
                          const float *target, float *dy, size_t length);

  void (*binary)(const BinaryRows *);
  void (*dropout)(const Dropout *, uint32_t first, const float *x, float *y, size_t length);

  void (*sgd)(const SgdStep *, float *w, const float *g, float *velocity, size_t length);
  void (*adam)(const AdamStep *, float *w, const float *g, float *m, float *v, size_t length);
  void (*blend)(float a, const float *x, float b, float *y, size_t length);
  double (*sum_squares)(const float *x, size_t length);
} Kernels;
