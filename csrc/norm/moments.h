// The moments of a layer's result, for the batch norm after it. Each part's are taken while it is
// in the cache; moment_sums.h has their form.
#pragma once

#include "base/call.h"
#include "norm/kernels.h"
#include "norm/shape.h"

// A part's pilot may be an outlier, and the digits that its squares then lose grow with its rows.
enum { MOST_PART_ROWS = 1024 };

typedef struct {
  float *data;
  size_t count, channels;
} MomentParts;

MomentParts nnacl_moment_parts(Call *call, size_t count, size_t channels);

static inline float *nth_moment_part(const MomentParts *parts, size_t index) {
  return parts->data + index * MOMENT_ROWS * parts->channels;
}

// `x` is the whole result.
static inline void take_moment_part(const Kernels *kernels, const MomentParts *parts, size_t index,
                                    const float *x, Span rows, Span channels) {
  const size_t stride = parts->channels;
  kernels->norm->take_moments(x + rows.first * stride + channels.first, rows.count, channels.count,
                              stride, nth_moment_part(parts, index) + channels.first);
}

typedef struct {
  void (*take)(const void *context, size_t block, Span channels);
  const void *context;
  size_t blocks, rows, channels;  // the rows of the largest block
} BlockMoments;

// A job that takes the moments of whole blocks, where several tasks have written each.
void nnacl_take_block_moments(Call *call, BlockMoments blocks);

// Writes all but the row of counts.
void nnacl_merge_moments(Call *call, MomentParts parts, float *moments);

// In a pass of their own, for a result that is not written in parts.
void nnacl_take_moments(Call *call, Norm norm, const float *x, float *moments);
