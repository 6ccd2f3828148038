// Products of a few rows, which read each weight once, in the form and the order in which it lies.
// Only compact_kernels.c includes this.
#pragma once

#include <string.h>

#include "matmul/compact_kernels.h"
#include "simd/vector.h"

enum { STEPS_AT_ONCE = 8, DOTS_AT_ONCE = 4, LINE_BYTES = 64, PREFETCH_BYTES = 2048 };

// GCC makes one instruction of each loop, but not of a conversion between vector types.
INLINE vec whole_weights(const char *p, size_t width) {
  ivec v = {0};
  if (width == 1) {
    UNROLL for (int i = 0; i < LANES; i++) v[i] = ((const int8_t *)p)[i];
    return CONVERT(vec, v);
  }
  UNROLL for (int i = 0; i < LANES; i++) v[i] = ((const uint16_t *)p)[i];
  return (vec)((uvec)v << 16);
}

INLINE vec load_weights(const char *p, size_t width, size_t n) {
  if (width == sizeof(float)) return vec_load_n((const float *)p, n);
  if (n == LANES) return whole_weights(p, width);
  uint16_t padded[LANES] = {0};
  memcpy(padded, p, n * width);
  return whole_weights((const char *)padded, width);
}

// The distance to the weights that are asked for ahead: whole groups of rows, so that a task
// which has only some of the columns asks for its own.
INLINE size_t bytes_ahead(const FewRows *p, size_t rows_at_once, size_t length, size_t width) {
  return divide_up(PREFETCH_BYTES, rows_at_once * length * width) * rows_at_once * p->b_apart;
}

INLINE void ask_ahead(const char *p, size_t bytes) {
  __builtin_prefetch((const void *)((uintptr_t)p + bytes));
}

INLINE void add_steps(const FewRows *p, size_t first, size_t steps, size_t rows, size_t width,
                      size_t ahead) {
  const char *b = p->b + first * p->b_apart;
  const float *restrict a = p->a + first;
  float *restrict sums = p->sums;
  const size_t a_apart = p->a_apart, b_apart = p->b_apart, sums_apart = p->sums_apart;
  EACH_VECTOR(i, n, p->columns, {
    vec weights[STEPS_AT_ONCE];
    if (i * width % LINE_BYTES == 0) {
      UNROLL for (size_t k = 0; k < steps; k++) ask_ahead(b + k * b_apart + i * width, ahead);
    }
    UNROLL for (size_t k = 0; k < steps; k++) {
      weights[k] = load_weights(b + k * b_apart + i * width, width, n);
    }
    for (size_t row = 0; row < rows; row++) {
      vec sum = first ? vec_load_n(sums + row * sums_apart + i, n) : vec_zero();
      UNROLL for (size_t k = 0; k < steps; k++) {
        sum = vec_fma(vec_splat(a[row * a_apart + k]), weights[k], sum);
      }
      vec_store_n(sums + row * sums_apart + i, sum, n);
    }
  });
}

INLINE void plain_product(const FewRows *p, size_t rows, size_t steps, size_t width) {
  const size_t ahead = bytes_ahead(p, steps, p->columns, width);
  size_t step = 0;
  for (; step + steps <= p->depth; step += steps) add_steps(p, step, steps, rows, width, ahead);
  for (; step < p->depth; step++) add_steps(p, step, 1, rows, width, ahead);
}

INLINE void dot(const FewRows *p, size_t row, size_t rows, size_t column, size_t columns,
                size_t width, size_t ahead) {
  const char *b = p->b + column * p->b_apart;
  const float *a = p->a + row * p->a_apart;
  vec sums[2][DOTS_AT_ONCE] = {0};
  EACH_VECTOR(i, n, p->depth, {
    if (i * width % LINE_BYTES == 0) {
      UNROLL for (size_t j = 0; j < columns; j++) ask_ahead(b + j * p->b_apart + i * width, ahead);
    }
    UNROLL for (size_t j = 0; j < columns; j++) {
      const vec weights = load_weights(b + j * p->b_apart + i * width, width, n);
      UNROLL for (size_t r = 0; r < rows; r++) {
        sums[r][j] = vec_fma(vec_load_n(a + r * p->a_apart + i, n), weights, sums[r][j]);
      }
    }
  });
  UNROLL for (size_t r = 0; r < rows; r++) {
    UNROLL for (size_t j = 0; j < columns; j++) {
      p->sums[(row + r) * p->sums_apart + column + j] = vec_sum(sums[r][j]);
    }
  }
}

INLINE void transposed_product(const FewRows *p, size_t width) {
  const size_t ahead = bytes_ahead(p, DOTS_AT_ONCE, p->depth, width);
  size_t column = 0;
  for (; column + DOTS_AT_ONCE <= p->columns; column += DOTS_AT_ONCE) {
    size_t row = 0;
    for (; row + 2 <= p->rows; row += 2) dot(p, row, 2, column, DOTS_AT_ONCE, width, ahead);
    if (row < p->rows) dot(p, row, 1, column, DOTS_AT_ONCE, width, ahead);
  }
  for (; column < p->columns; column++) {
    for (size_t row = 0; row < p->rows; row++) dot(p, row, 1, column, 1, width, ahead);
  }
}

INLINE void product_of_width(const FewRows *p, size_t width) {
  if (p->transposed) {
    transposed_product(p, width);
  } else if (p->rows == 1) {  // waits only for memory, which is faster with fewer streams
    plain_product(p, 1, STEPS_AT_ONCE / 2, width);
  } else {
    plain_product(p, p->rows, STEPS_AT_ONCE, width);
  }
}

static void multiply_few_rows(const FewRows *product) {
  const FewRows p = *product;
  if (p.width == 1) {
    product_of_width(&p, 1);
  } else if (p.width == 2) {
    product_of_width(&p, 2);
  } else {
    product_of_width(&p, 4);
  }
}

static void finish_row(const float *sums, size_t chunks, size_t chunks_apart, const float *scales,
                       const Epilogue *epilogue, float *y, size_t columns) {
  const Epilogue e = *epilogue;
  EACH_VECTOR(i, n, columns, {
    vec sum = vec_zero();
    for (size_t chunk = 0; chunk < chunks; chunk++)
      sum += vec_load_n(sums + chunk * chunks_apart + i, n);
    if (scales) sum *= vec_load_n(scales + i, n);
    if (e.bias) sum += vec_load_n(e.bias + i, n);
    if (e.addend) sum += vec_load_n(e.addend + i, n);
    vec_store_n(y + i, vec_clamp(sum, e.clamp.low, e.clamp.high), n);
  });
}
