// Products of a few rows, which read each weight once, in the form and the order in which it lies.
// Only compact_kernels.c includes this.
#pragma once

#include <string.h>

#include "matmul/compact_kernels.h"
#include "simd/prefetch.h"
#include "simd/vector.h"

// A core fetches ahead within each page that it reads, so several distant runs of rows arrive much
// faster than one.
enum { STREAMS = 8, LINE_BYTES = 64, PREFETCH_BYTES = 512, ROWS_AT_ONCE = 16 };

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

INLINE vec load_weights(const char *p, size_t width) {
  return width == sizeof(float) ? vec_load((const float *)p) : whole_weights(p, width);
}

// Tails have one copy of their code for all the widths and streams, since they are rare.
INLINE vec last_weights(const char *p, size_t width, size_t n) {
  if (width == sizeof(float)) return vec_load_tail((const float *)p, n);
  uint16_t padded[LANES] = {0};
  memcpy(padded, p, n * width);
  return whole_weights((const char *)padded, width);
}

// The distance to the weights that are asked for ahead. A task that has only some of the columns
// skips whole rows, so that it asks for its own.
INLINE size_t bytes_ahead(const FewRows *p, size_t length, size_t width) {
  if (length * width == p->b_apart) return PREFETCH_BYTES;
  return divide_up(PREFETCH_BYTES, length * width) * p->b_apart;
}

NOINLINE void add_last_columns(const FewRows *p, const char *b, size_t b_apart,
                               float factors[][STREAMS], size_t steps, bool starts, size_t rows) {
  const size_t n = p->columns % LANES, i = p->columns - n;
  vec weights[STREAMS];
  for (size_t k = 0; k < steps; k++)
    weights[k] = last_weights(b + k * b_apart + i * p->width, p->width, n);
  for (size_t row = 0; row < rows; row++) {
    float *sums = p->sums + row * p->sums_apart + i;
    vec sum = starts ? vec_zero() : vec_load_tail(sums, n);
    for (size_t k = 0; k < steps; k++) sum = vec_fma(vec_splat(factors[row][k]), weights[k], sum);
    vec_store_tail(sums, sum, n);
  }
}

// Adds the products of `steps` steps of the depth, which lie `gap` steps apart.
INLINE void add_steps(const FewRows *p, size_t first, size_t steps, size_t gap, bool starts,
                      size_t rows, size_t width, size_t ahead) {
  const char *b = p->b + first * p->b_apart;
  float *restrict sums = p->sums;
  const size_t b_apart = gap * p->b_apart, sums_apart = p->sums_apart;
  float factors[ROWS_AT_ONCE][STREAMS];
  for (size_t row = 0; row < rows; row++) {
    UNROLL for (size_t k = 0; k < steps; k++) {
      factors[row][k] = p->a[row * p->a_apart + first + k * gap];
    }
  }
  const size_t columns = p->columns;
  for (size_t i = 0; i + LANES <= columns; i += LANES) {
    vec weights[STREAMS];
    if (i * width % LINE_BYTES == 0) {
      UNROLL for (size_t k = 0; k < steps; k++)
          __builtin_prefetch(bytes_on(b + k * b_apart + i * width, ahead));
    }
    UNROLL for (size_t k = 0; k < steps; k++) {
      weights[k] = load_weights(b + k * b_apart + i * width, width);
    }
    for (size_t row = 0; row < rows; row++) {
      vec sum = starts ? vec_zero() : vec_load(sums + row * sums_apart + i);
      UNROLL for (size_t k = 0; k < steps; k++) {
        sum = vec_fma(vec_splat(factors[row][k]), weights[k], sum);
      }
      vec_store(sums + row * sums_apart + i, sum);
    }
  }
  if (columns % LANES) add_last_columns(p, b, b_apart, factors, steps, starts, rows);
}

// A chunk has its share of every stream, so that the next one reads on from where it stopped.
INLINE void plain_product(const FewRows *p, size_t rows, size_t width) {
  const size_t ahead = bytes_ahead(p, p->columns, width), gap = p->depth / STREAMS;
  const Span own = nth_share(gap, p->chunks, p->chunk);
  for (size_t i = 0; i < own.count; i++)
    add_steps(p, own.first + i, STREAMS, gap, i == 0, rows, width, ahead);
  for (size_t step = gap * STREAMS; p->chunk + 1 == p->chunks && step < p->depth; step++)
    add_steps(p, step, 1, 0, step == 0, rows, width, ahead);
}

// The product of a row and a column, from the sums over their whole vectors.
NOINLINE float finish_dot(const FewRows *p, const float *a, const char *b, vec sums) {
  const size_t n = p->depth % LANES, i = p->depth - n;
  if (n) sums = vec_fma(vec_load_tail(a + i, n), last_weights(b + i * p->width, p->width, n), sums);
  return vec_sum(sums);
}

// Computes `columns` results in each of one or two rows. The columns lie `gap` apart.
INLINE void dot(const FewRows *p, size_t row, size_t rows, size_t column, size_t columns,
                size_t gap, size_t width) {
  const char *b = p->b + column * p->b_apart;
  const float *a = p->a + row * p->a_apart;
  const size_t b_apart = gap * p->b_apart;
  vec sums[2][STREAMS] = {0};
  for (size_t i = 0, depth = p->depth; i + LANES <= depth; i += LANES) {
    if (i * width % LINE_BYTES == 0) {
      UNROLL for (size_t j = 0; j < columns; j++) {
        __builtin_prefetch(bytes_on(b + j * b_apart + i * width, PREFETCH_BYTES));
      }
    }
    UNROLL for (size_t j = 0; j < columns; j++) {
      const vec weights = load_weights(b + j * b_apart + i * width, width);
      UNROLL for (size_t r = 0; r < rows; r++) {
        sums[r][j] = vec_fma(vec_load(a + r * p->a_apart + i), weights, sums[r][j]);
      }
    }
  }
  UNROLL for (size_t r = 0; r < rows; r++) {
    UNROLL for (size_t j = 0; j < columns; j++) {
      p->sums[(row + r) * p->sums_apart + column + j * gap] =
          finish_dot(p, a + r * p->a_apart, b + j * b_apart, sums[r][j]);
    }
  }
}

INLINE void transposed_product(const FewRows *p, size_t width) {
  const size_t gap = p->columns / STREAMS, half = STREAMS / 2;
  for (size_t column = 0; column < gap; column++) {
    size_t row = 0;
    for (; row + 2 <= p->rows; row += 2) {  // in halves, whose sums fit the registers
      for (size_t j = 0; j < STREAMS; j += half) dot(p, row, 2, column + j * gap, half, gap, width);
    }
    if (row < p->rows) dot(p, row, 1, column, STREAMS, gap, width);
  }
  for (size_t column = gap * STREAMS; column < p->columns; column++) {
    for (size_t row = 0; row < p->rows; row++) dot(p, row, 1, column, 1, 0, width);
  }
}

INLINE void product_of_width(const FewRows *p, size_t width) {
  if (p->transposed) {
    transposed_product(p, width);
  } else if (p->rows == 1) {  // its factors then stay in registers
    plain_product(p, 1, width);
  } else {
    for (size_t row = 0; row < p->rows; row += ROWS_AT_ONCE) {
      FewRows rest = *p;
      rest.a += row * p->a_apart, rest.sums += row * p->sums_apart;
      plain_product(&rest, size_min(p->rows - row, ROWS_AT_ONCE), width);
    }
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
