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

// Some of the channels of an array whose rows are `stride` apart.
typedef struct {
  size_t rows, channels, stride;
} Extent;

static inline Affine affine_from(const Affine *all, size_t channel) {
  return (Affine){all->mean + channel, all->scale + channel, all->shift + channel, all->clamp};
}

enum { MOMENT_ROWS = 4 };

// One sample's statistics: from its moments or, if `pilots` is NULL, from the running ones.
typedef struct {
  size_t channels, apart;  // the second, of the rows of `saved`
  double rows, eps, momentum;
  const float *pilots, *sums, *weight;
  const float *running_mean, *running_var;  // or NULL
  float *updated;                           // with moments, their next values, in two rows
  float *saved;
} ChannelStatistics;

// For a batch norm. Any of the results may be NULL.
typedef struct {
  size_t channels;
  double rows;
  const float *sums, *inverses, *weight;
  float *dweight, *dbias, *line;
} ChannelGradTerms;

struct norm_kernels {
  void (*sum_columns)(const ColumnTerms *, float *sums, size_t part_stride);
  void (*mask_and_sum)(const Affine *, const float *x, float *dy, Extent, float *sums);
  void (*take_moments)(const float *x, size_t rows, size_t columns, size_t stride, float *moments);
  void (*merge_moments)(const float *parts, Extent, float *moments);
  // The rows of the results, and of the addend, follow on.
  void (*normalize)(const Affine *, const float *x, const float *addend, float *y, Extent);
  void (*normalize_grad)(const NormGrad *, const float *dy, float *dx, Extent);
  bool (*channel_statistics)(const ChannelStatistics *);  // tells whether `updated` is all finite
  void (*channel_grad_terms)(const ChannelGradTerms *);
};
