#pragma once

#include "base/epilogue.h"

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

enum { MOMENT_ROWS = 4 };

struct norm_kernels {
  void (*sum_columns)(const ColumnTerms *, float *sums, size_t part_stride);
  void (*mask_and_sum)(const Affine *, const float *x, float *dy, size_t rows, size_t channels,
                       float *sums);
  void (*take_moments)(const float *x, size_t rows, size_t columns, size_t stride, float *moments);
  void (*merge_moments)(const float *parts, size_t count, size_t columns, float *moments);
  void (*normalize)(const Affine *, const float *x, const float *addend, float *y, size_t rows,
                    size_t channels);
  void (*normalize_grad)(const NormGrad *, const float *dy, float *dx, size_t rows,
                         size_t channels);
};
