// The buffers that a norm's operations hand on. Each has a few rows of samples by channels.
#pragma once

#include "norm/kernels.h"

enum {
  NORM_MOMENT_ROWS = MOMENT_ROWS - 1,  // pilot means, then SUM_MOMENTS about them, sample by sample
  NORM_SAVED_ROWS = 3,                 // mean, scale, inverse deviation
  NORM_SUM_ROWS = 2,                   // SUM_NORM_GRAD, sample by sample
  NORM_LINE_ROWS = 2,                  // a NormGrad's slope and offset
};

static inline Affine saved_affine(const float *saved, size_t row, const float *bias, Clamp clamp) {
  return (Affine){saved, saved + row, bias, clamp};
}
