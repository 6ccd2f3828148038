// The moments of a convolution's result, for the batch norm after it. Each block's are taken while
// it is in the cache, and they are merged in order.
#pragma once

#include <string.h>

#include "conv/patch.h"

// NULL unless the moments are wanted.
static inline float *reserve_block_moments(Call *call, const Sweep *s, const Blocking *blocking,
                                           const SweepData *data) {
  return data->moments ? nnacl_scratch(call, size_mul3(blocking->blocks, 3, s->dest_c)) : NULL;
}

static inline void take_block_moments(const Kernels *kernels, const Sweep *s, const Block *block,
                                      const float *dest, Span channels, float *moments) {
  kernels->norm->take_moments(dest + block_dest_offset(s, block) + channels.first, block->pixels,
                              channels.count, s->dest_c, moments + channels.first);
}

static inline void merge_block_moments(Call *call, const Sweep *s, const Blocking *blocking,
                                       const float *blocks, float *moments) {
  if (!moments || !running(call)) return;
  memcpy(moments, blocks, 3 * s->dest_c * sizeof(float));
  for (size_t i = 1, rows = nnacl_nth_block(s, blocking, 0).pixels; i < blocking->blocks; i++) {
    size_t more = nnacl_nth_block(s, blocking, i).pixels;
    call->kernels->norm->merge_moments(blocks + 3 * i * s->dest_c, more, moments, rows, s->dest_c);
    rows += more;
  }
}
