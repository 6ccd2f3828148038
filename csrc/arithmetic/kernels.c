// Broadcasting arithmetic and dropout.
#include "arithmetic/kernels.h"

#include "simd/vector.h"

INLINE void binary_rows(const BinaryKind kind, const BinaryRows *op) {
  for (size_t row = 0; row < op->rows; row++) {
    const float *left = op->a + row * op->a_row, *right = op->b + row * op->b_row;
    float *y = op->y + row * op->columns;
    EACH_VECTOR(i, n, op->columns, {
      vec a = op->a_step ? vec_load_n(left + i, n) : vec_splat(*left);
      vec b = op->b_step ? vec_load_n(right + i, n) : vec_splat(*right);
      vec value = kind == BINARY_ADD        ? a + b
                  : kind == BINARY_SUBTRACT ? a - b
                  : kind == BINARY_MULTIPLY ? a * b
                                            : a / b;
      vec_store_n(y + i, vec_clamp(value, op->clamp.low, op->clamp.high), n);
    });
  }
}

static void binary(const BinaryRows *rows) {
  const BinaryRows op = *rows;
  UNROLL for (BinaryKind kind = 0; kind < BINARY_KINDS; kind++) {
    if (op.kind == kind) binary_rows(kind, &op);
  }
}

// MurmurHash3's finaliser constants: each bit of the input flips half the bits of the output.
INLINE uvec scramble(uvec h) {
  h = (h ^ (h >> 16)) * 0x85ebca6bu;
  h = (h ^ (h >> 13)) * 0xc2b2ae35u;
  return h ^ (h >> 16);
}

// The mask is a function of the keys and the element's index, so the backward pass makes it again.
static void dropout(const Dropout *mask, uint32_t first, const float *x, float *y, size_t length) {
  const Dropout d = *mask;
  EACH_VECTOR(i, n, length, {
    uvec index = (uvec)vec_lane_numbers() + (first + (uint32_t)i);
    uvec draw = scramble(scramble(index + d.keys[0]) ^ d.keys[1]);
    vec_store_n(y + i, vec_keep((ivec)(draw >> 1 >= d.threshold), vec_load_n(x + i, n) * d.scale),
                n);
  });
}

DEFINE_KERNELS(arithmetic) = {binary, dropout};
