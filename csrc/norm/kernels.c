// Sums down the columns of a matrix, and the per-channel maps of batch and group normalisation.
// All of them read memory in order, a few rows at a time.
#include "norm/kernels.h"

#include "norm/affine.h"
#include "norm/channel_kernels.h"
#include "norm/fold_kernels.h"
#include "norm/moment_kernels.h"
#include "simd/prefetch.h"

enum { ROWS_AT_ONCE = 4 };

INLINE size_t prefetch_distance(size_t stride) {
  return size_max(512, size_min(2 * ROWS_AT_ONCE * stride, 4096));
}

// Runs the statements with `row` and a constant `count` for each group of rows.
#define EACH_ROW_GROUP(rows, ...)                               \
  do {                                                          \
    size_t row = 0;                                             \
    for (; row + ROWS_AT_ONCE <= (rows); row += ROWS_AT_ONCE) { \
      const size_t count = ROWS_AT_ONCE;                        \
      __VA_ARGS__;                                              \
    }                                                           \
    for (; row < (rows); row++) {                               \
      const size_t count = 1;                                   \
      __VA_ARGS__;                                              \
    }                                                           \
  } while (0)

#ifdef FEWER_VARIANTS
enum { MOST_NARROW_VECTORS = 0 };
#else
enum { MOST_NARROW_VECTORS = 2 };
#endif

// The same with `rows` for the extent, which it uses up. Rows of a vector or two that follow on get
// code of their own, or working out their addresses would take longer than the rest.
#define EACH_MAPPED_GROUP(extent, ...)                                                        \
  do {                                                                                        \
    UNROLL for (size_t width = LANES; width <= MOST_NARROW_VECTORS * LANES; width += LANES) { \
      if (extent.channels != width || extent.stride != width) continue;                       \
      const Extent rows = {extent.rows, width, width};                                        \
      EACH_ROW_GROUP(extent.rows, __VA_ARGS__);                                               \
      extent.rows = 0;                                                                        \
    }                                                                                         \
    const Extent rows = extent;                                                               \
    EACH_ROW_GROUP(extent.rows, __VA_ARGS__);                                                 \
  } while (0)

// `masked_dy`, unless NULL, gets the first terms.
INLINE void add_rows(const SumKind kind, const bool masked, const ColumnTerms *terms, size_t row,
                     const size_t count, float *sums, size_t part_stride, float *masked_dy) {
  EACH_VECTOR(c, n, terms->columns, {
    vec first = vec_splat(-0.0f), second = first;  // adding -0 costs no instruction
    AffineVectors affine = {first, first, first};
    if (masked) affine = load_affine(&terms->affine, c, n);
    if (sum_parts(kind) == 2) affine.mean = vec_load_n(terms->affine.mean + c, n);
    UNROLL for (size_t i = 0; i < count; i++) {
      const size_t at = (row + i) * terms->stride + c;
      if (!masked_dy) prefetch_ahead(terms->x + at, prefetch_distance(terms->stride));
      if (kind == SUM_NORM_GRAD && !masked_dy)
        prefetch_ahead(terms->dy + at, prefetch_distance(terms->stride));
      vec x = vec_load_n(terms->x + at, n), term = x;
      if (sum_parts(kind) == 2) term = x = x - affine.mean;
      if (kind == SUM_NORM_GRAD) term = vec_load_n(terms->dy + at, n);
      if (kind == SUM_SLOPE_GRAD) term = vec_drop(x > 0, vec_load_n(terms->dy + at, n) * x);
      if (masked)
        term = clamp_grad(terms->affine.clamp, term, vec_fma(x, affine.scale, affine.shift));
      if (masked_dy) vec_store_n(masked_dy + at, term, n);
      first += term;
      second = vec_fma(term, x, second);
    }
    vec_store_n(sums + c, vec_load_n(sums + c, n) + first, n);
    float *more = sums + part_stride * (sum_parts(kind) - 1) + c;
    if (sum_parts(kind) == 2) vec_store_n(more, vec_load_n(more, n) + second, n);
  });
}

NOINLINE void sum_rows(const ColumnTerms *matrix, float *sums, size_t part_stride) {
  const ColumnTerms terms = *matrix;
  for (size_t part = 0; part < sum_parts(terms.kind); part++) {
    EACH_VECTOR(c, n, terms.columns, vec_store_n(sums + part * part_stride + c, vec_zero(), n));
  }
#define ADD_ALL_ROWS(KIND, MASKED) \
  EACH_ROW_GROUP(terms.rows, add_rows(KIND, MASKED, &terms, row, count, sums, part_stride, NULL))
  if (terms.kind == SUM_VALUES && terms.stride == 1) {
    *sums = sum_row(terms.x, terms.rows);
  } else if (terms.kind == SUM_VALUES) {
    ADD_ALL_ROWS(SUM_VALUES, false);
  } else if (terms.kind == SUM_MOMENTS) {
    ADD_ALL_ROWS(SUM_MOMENTS, false);
  } else if (terms.kind == SUM_SLOPE_GRAD) {
    ADD_ALL_ROWS(SUM_SLOPE_GRAD, false);
  } else if (clamps(terms.affine.clamp)) {
    ADD_ALL_ROWS(SUM_NORM_GRAD, true);
  } else {
    ADD_ALL_ROWS(SUM_NORM_GRAD, false);
  }
}

static void sum_columns(const ColumnTerms *matrix, float *sums, size_t part_stride) {
  ColumnTerms terms = *matrix;
  const Fold f = fold_rows((Extent){terms.rows, terms.columns, terms.stride}, MOST_SUMMED_CHANNELS);
  if (f.floats == 0 || (terms.kind == SUM_VALUES && terms.stride == 1)) {
    sum_rows(matrix, sums, part_stride);
    return;
  }
  float room[3][FOLDED_FLOATS], folded[2 * FOLDED_FLOATS];
  const size_t width = f.folded.channels;
  sum_rows(&(ColumnTerms){terms.kind, terms.x, terms.dy, f.folded.rows, width, width,
                          repeated_affine(&f, &terms.affine, room)},
           folded, width);
  terms.x += f.floats, terms.rows = f.rest.rows;
  if (terms.dy) terms.dy += f.floats;
  sum_rows(&terms, sums, part_stride);
  for (size_t part = 0; part < sum_parts(terms.kind); part++)
    add_folded_sums(&f, folded + part * width, sums + part * part_stride);
}

__attribute__((nonnull)) NOINLINE void mask_and_sum_rows(const Affine *affine, const float *x,
                                                         float *dy, Extent e, float *sums) {
  const ColumnTerms terms = {SUM_NORM_GRAD, x, dy, e.rows, e.channels, e.stride, *affine};
  EACH_ROW_GROUP(e.rows, add_rows(SUM_NORM_GRAD, true, &terms, row, count, sums, e.stride, dy));
}

// For a block that is in the cache: zeroes dy outside the clamp, and adds its SUM_NORM_GRAD.
static void mask_and_sum(const Affine *affine, const float *x, float *dy, Extent e, float *sums) {
  const Fold f = fold_rows(e, MOST_SUMMED_CHANNELS);
  if (f.floats) {
    float room[3][FOLDED_FLOATS], folded[2 * FOLDED_FLOATS];
    const Affine wide = repeated_affine(&f, affine, room);
    for (size_t i = 0; i < 2 * f.folded.channels; i += LANES) vec_store(folded + i, vec_zero());
    mask_and_sum_rows(&wide, x, dy, f.folded, folded);
    add_folded_sums(&f, folded, sums);
    add_folded_sums(&f, folded + f.folded.channels, sums + e.stride);
  }
  mask_and_sum_rows(affine, x + f.floats, dy + f.floats, f.rest, sums);
}

INLINE void normalize_rows(const Affine *affine, const float *x, const float *addend, float *y,
                           size_t row, const size_t count, Extent e) {
  EACH_VECTOR(c, n, e.channels, {
    AffineVectors a = load_affine(affine, c, n);
    UNROLL for (size_t i = 0; i < count; i++) {
      const size_t from = (row + i) * e.stride + c, at = (row + i) * e.channels + c;
      prefetch_ahead(x + from, prefetch_distance(e.stride));
      prefetch_ahead(y + at, prefetch_distance(e.stride));
      if (addend) prefetch_ahead(addend + at, prefetch_distance(e.stride));
      vec value = vec_fma(vec_load_n(x + from, n) - a.mean, a.scale, a.shift);
      if (addend) value += vec_load_n(addend + at, n);
      vec_store_n(y + at, vec_clamp(value, affine->clamp.low, affine->clamp.high), n);
    }
  });
}

NOINLINE void normalize_all(const Affine *map, const float *x, const float *addend, float *y,
                            Extent e) {
  const Affine affine = *map;
  EACH_MAPPED_GROUP(e, normalize_rows(&affine, x, addend, y, row, count, rows));
}

static void normalize(const Affine *map, const float *x, const float *addend, float *y, Extent e) {
  const Fold f = fold_rows(e, MOST_MAPPED_CHANNELS);
  if (f.floats == 0) {
    normalize_all(map, x, addend, y, e);
    return;
  }
  float room[3][FOLDED_FLOATS];
  const Affine wide = repeated_affine(&f, map, room);
  normalize_all(&wide, x, addend, y, f.folded);
  normalize_all(map, x + f.floats, addend ? addend + f.floats : NULL, y + f.floats, f.rest);
}

INLINE void normalize_grad_rows(const bool masked, const NormGrad *norm, const float *dy, float *dx,
                                size_t row, const size_t count, Extent e) {
  EACH_VECTOR(c, n, e.channels, {
    const NormGradVectors map = load_norm_grad(norm, c, n);
    UNROLL for (size_t i = 0; i < count; i++) {
      const size_t from = (row + i) * e.stride + c, at = (row + i) * e.channels + c;
      prefetch_ahead(norm->x + from, prefetch_distance(e.stride));
      prefetch_ahead(dy + from, prefetch_distance(e.stride));
      const vec x = vec_load_n(norm->x + from, n), g = vec_load_n(dy + from, n);
      vec_store_n(dx + at, input_gradient(masked, &map, norm->affine.clamp, x, g), n);
    }
  });
}

NOINLINE void normalize_grad_all(const NormGrad *map, const float *dy, float *dx, Extent e) {
  const NormGrad norm = *map;
  if (clamps(norm.affine.clamp)) {
    EACH_MAPPED_GROUP(e, normalize_grad_rows(true, &norm, dy, dx, row, count, rows));
  } else {
    EACH_MAPPED_GROUP(e, normalize_grad_rows(false, &norm, dy, dx, row, count, rows));
  }
}

static void normalize_grad(const NormGrad *map, const float *dy, float *dx, Extent e) {
  const Fold f = fold_rows(e, MOST_MAPPED_CHANNELS);
  if (f.floats == 0) {
    normalize_grad_all(map, dy, dx, e);
    return;
  }
  float room[5][FOLDED_FLOATS];
  const NormGrad wide = {repeated_affine(&f, &map->affine, room), repeated(&f, map->slope, room[3]),
                         repeated(&f, map->offset, room[4]), map->x};
  normalize_grad_all(&wide, dy, dx, f.folded);
  NormGrad rest = *map;
  rest.x += f.floats;
  normalize_grad_all(&rest, dy + f.floats, dx + f.floats, f.rest);
}

DEFINE_KERNELS(norm) = {sum_columns, mask_and_sum,   take_moments,       merge_moments,
                        normalize,   normalize_grad, channel_statistics, channel_grad_terms};
