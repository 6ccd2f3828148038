// Sums, maxima and minima. A sample's result does not depend on which others come with it.
#include "reduce/kernels.h"

#include "arithmetic/formulas.h"
#include "base/size.h"

enum { CHAINS = 4, ROWS_AT_ONCE = 8 };

typedef struct {
  ReduceKind kind;
  bool integers;
} Combiner;

INLINE vec combine(const Combiner c, vec a, vec b) {
  const BinaryKind kind = c.kind == REDUCE_SUM       ? BINARY_ADD
                          : c.kind == REDUCE_MAXIMUM ? BINARY_MAXIMUM
                                                     : BINARY_MINIMUM;
  return c.integers ? integer_binary(kind, a, b) : float_binary(kind, a, b);
}

INLINE vec neutral(const Combiner c) {
  if (c.kind == REDUCE_SUM) return vec_zero();
  if (c.integers) return (vec)((ivec){0} + (c.kind == REDUCE_MAXIMUM ? INT32_MIN : INT32_MAX));
  return vec_splat(c.kind == REDUCE_MAXIMUM ? -INFINITY : INFINITY);
}

// Combines `count` vectors of n lanes, in several chains so that none waits for its last result.
INLINE vec combine_vectors(const Combiner c, vec result, const float *x, size_t count,
                           size_t stride, size_t n) {
  size_t i = 0;
  if (count >= CHAINS) {
    vec chains[CHAINS];
    UNROLL for (size_t j = 0; j < CHAINS; j++) chains[j] = vec_load_n(x + j * stride, n);
    for (i = CHAINS; i + CHAINS <= count; i += CHAINS) {
      UNROLL for (size_t j = 0; j < CHAINS; j++) {
        chains[j] = combine(c, chains[j], vec_load_n(x + (i + j) * stride, n));
      }
    }
    UNROLL for (size_t j = 0; j < CHAINS; j++) result = combine(c, result, chains[j]);
  }
  for (; i < count; i++) result = combine(c, result, vec_load_n(x + i * stride, n));
  return result;
}

// One copy serves all the reductions.
NOINLINE void transpose_parts(vec parts[LANES]) { vec_transpose(parts); }

// Each sample is one run of values. It shrinks to a vector, and a transposition then lets a
// vector's worth of samples finish together.
INLINE void reduce_runs(const Combiner c, const Reduction r) {
  const size_t whole = r.rows / LANES, tail = r.rows % LANES;
  const ivec in_tail = vec_first_lanes(tail);
  for (size_t first = 0; first < r.samples; first += LANES) {
    const size_t count = size_min(r.samples - first, LANES);
    vec parts[LANES];
    for (size_t i = 0; i < count; i++) {
      const float *x = r.x + (first + i) * r.rows;
      vec part = neutral(c);
      if (tail) part = vec_select(in_tail, vec_load_tail(x + whole * LANES, tail), part);
      parts[i] = combine_vectors(c, part, x, whole, LANES, LANES);
    }
    for (size_t i = count; i < LANES; i++) parts[i] = neutral(c);
    transpose_parts(parts);
    // As a tree, in which part i has the branches 2i + 1 and 2i + 2.
    UNROLL for (size_t i = LANES - 1; i > 0; i--) {
      parts[(i - 1) / 2] = combine(c, parts[(i - 1) / 2], parts[i]);
    }
    vec_store_n(r.y + first, parts[0], count);
  }
}

// Wide matrices go a few rows at a time, so that memory is read nearly in order.
INLINE void reduce_columns(const Combiner c, const Reduction r) {
  const size_t group = r.columns <= LANES ? r.rows : ROWS_AT_ONCE;
  for (size_t sample = 0; sample < r.samples; sample++) {
    float *y = r.y + sample * r.stride;
    for (size_t row = 0; row < r.rows; row += group) {
      const float *x = r.x + (sample * r.rows + row) * r.stride;
      const size_t count = size_min(r.rows - row, group);
      EACH_VECTOR(i, n, r.columns, {
        vec so_far = row ? vec_load_n(y + i, n) : neutral(c);
        vec_store_n(y + i, combine_vectors(c, so_far, x + i, count, r.stride, n), n);
      });
    }
  }
}

INLINE void reduce_with(const Combiner c, const Reduction *r) {
  if (r->kind != c.kind || r->integers != c.integers) return;
  if (r->stride == 1) {
    reduce_runs(c, *r);
  } else {
    reduce_columns(c, *r);
  }
}

static void reduce(const Reduction *r) {
#define REDUCTION_LOOPS(KIND)                       \
  reduce_with((Combiner){REDUCE_##KIND, false}, r); \
  reduce_with((Combiner){REDUCE_##KIND, true}, r);
  EACH_REDUCTION(REDUCTION_LOOPS)
}

DEFINE_KERNELS(reduce) = {reduce};
