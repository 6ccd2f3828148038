// A norm's map and its input gradient, in registers.
#pragma once

#include "norm/kernels.h"
#include "simd/vector.h"

typedef struct {
  vec mean, scale, shift;
} AffineVectors;

INLINE AffineVectors load_affine(const Affine *affine, size_t c, size_t n) {
  return (AffineVectors){vec_load_n(affine->mean + c, n), vec_load_n(affine->scale + c, n),
                         vec_load_n(affine->shift + c, n)};
}

typedef struct {
  AffineVectors affine;
  vec slope, offset;
} NormGradVectors;

INLINE NormGradVectors load_norm_grad(const NormGrad *norm, size_t c, size_t n) {
  return (NormGradVectors){load_affine(&norm->affine, c, n), vec_load_n(norm->slope + c, n),
                           vec_load_n(norm->offset + c, n)};
}

// The clamp's mask is recomputed from x, which spares a read of y.
INLINE vec input_gradient(const bool masked, const NormGradVectors *norm, Clamp clamp, vec x,
                          vec dy) {
  const AffineVectors *a = &norm->affine;
  const vec centred = x - a->mean;
  if (masked) dy = clamp_grad(clamp, dy, vec_fma(centred, a->scale, a->shift));
  return vec_fma(dy, a->scale, vec_fma(centred, norm->slope, norm->offset));
}
