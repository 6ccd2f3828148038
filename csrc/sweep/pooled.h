// A max pool after a convolution, with windows of one or two pixels each way that do not overlap.
// The convolution's own result, and its gradient, then exist only a block at a time.
#pragma once

#include "sweep/patch.h"

struct Pooled {
  size_t window_h, window_w;
  size_t height, width, channels;  // before the pool
  Clamp clamp;                     // after it
  float *winners;                  // or NULL; integers, as in pooling/kernels.h
};

static inline size_t pooled_length(const Pooled *p, size_t batch) {
  return size_mul4(batch, p->height / p->window_h, p->width / p->window_w, p->channels);
}

// `values` has just these channels of a block, which starts at a window's corner.
void nnacl_pool_block(const Kernels *kernels, const Pooled *p, const Block *block, Span channels,
                      const float *values, float *y);

// Writes just these channels of the gradient at some pixels of one row, from the pooled gradient.
void nnacl_unpool_pixels(const Kernels *kernels, const Pooled *p, const float *dy, Span pixels,
                         Span channels, float *values);
