// A norm's map, in registers.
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
