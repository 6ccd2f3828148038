// Copies between strided matrices.
#include "copy/kernels.h"

#include <string.h>

#include "simd/prefetch.h"
#include "simd/vector.h"

// From this length on, the C library's routines repay their call.
enum { LONG_RUN = 512 };

#define EACH_ROW(m, ...)                           \
  for (ptrdiff_t row = 0; row < (m).rows; row++) { \
    const float *x = (m).x + row * (m).x_row;      \
    float *y = (m).y + row * (m).y_row;            \
    __VA_ARGS__;                                   \
  }

INLINE void repeat_word(const float *x, float *y, size_t length) {
  vec word = vec_splat_word(x);
  if (length >= LONG_RUN && ((ivec)word)[0] == 0) {
    memset(y, 0, length * sizeof(float));
  } else {
    EACH_VECTOR(i, n, length, vec_store_n(y + i, word, n));
  }
}

INLINE void copy_backwards(const float *x, float *y, size_t length) {
  EACH_VECTOR(i, n, length, {
    vec values = vec_load_n(x - (i + n - 1), n);
    vec_store_n(y + i, vec_permute(values, (int32_t)n - 1 - vec_lane_numbers()), n);
  });
}

static void copy(const MatrixCopy *matrix) {
  const MatrixCopy m = *matrix;
  const size_t columns = (size_t)m.columns;
  if (m.y_step != 1 || m.x_step < -1 || m.x_step > 1) {
    EACH_ROW(m, {
      PRAGMA(GCC unroll 4)
      for (ptrdiff_t i = 0; i < m.columns; i++) y[i * m.y_step] = x[i * m.x_step];
    });
  } else if (m.x_step == 0) {
    EACH_ROW(m, repeat_word(x, y, columns));
  } else if (m.x_step == -1) {
    EACH_ROW(m, copy_backwards(x, y, columns));
  } else if (columns >= LONG_RUN) {
    EACH_ROW(m, memmove(y, x, columns * sizeof(float)));
  } else {
    EACH_ROW(m, EACH_VECTOR(i, n, columns, vec_store_n(y + i, vec_load_n(x + i, n), n)));
  }
}

INLINE void transpose_square(const MatrixCopy *m, ptrdiff_t row, ptrdiff_t column, size_t rows,
                             size_t columns) {
  const float *x = m->x + row + column * m->x_step;
  float *y = m->y + row * m->y_row + column;
  vec square[LANES];
  UNROLL for (size_t i = 0; i < LANES; i++) {
    square[i] = i < columns ? vec_load_n(x + (ptrdiff_t)i * m->x_step, rows) : vec_zero();
  }
  vec_transpose(square);
  UNROLL for (size_t i = 0; i < LANES; i++) {
    if (i >= rows) continue;
    prefetch_ahead(y + (ptrdiff_t)i * m->y_row, LINE_FLOATS);
    vec_store_n(y + (ptrdiff_t)i * m->y_row, square[i], columns);
  }
}

static void transpose_squares(const MatrixCopy *matrix) {
  const MatrixCopy m = *matrix;
  for (ptrdiff_t row = 0; row < m.rows; row += LANES) {
    size_t rows = size_min((size_t)(m.rows - row), LANES);
    for (ptrdiff_t column = 0; column < m.columns; column += LANES) {
      size_t columns = size_min((size_t)(m.columns - column), LANES);
      if (rows == LANES && columns == LANES) {
        transpose_square(&m, row, column, LANES, LANES);
      } else {
        transpose_square(&m, row, column, rows, columns);
      }
    }
  }
}

enum { MOST_PLANES = 4 };

// Interleaves a vector from each of a few planes, or takes such vectors apart again.
INLINE void shuffle_planes(const int planes, const bool interleave, const float *x,
                           ptrdiff_t x_stride, float *y, ptrdiff_t y_stride) {
  vec sources[MOST_PLANES];
  UNROLL for (int i = 0; i < planes; i++) sources[i] = vec_load(x + i * x_stride);
  UNROLL for (int j = 0; j < planes; j++) {
    ivec lane = vec_lane_numbers(), at = j * LANES + lane;
    ivec from = interleave ? at % planes * LANES + at / planes : lane * planes + j;
    vec result = vec_permute(sources[0], from);
    UNROLL for (int i = 1; i < planes; i++) {
      result = vec_select(from >= i * LANES, vec_permute(sources[i], from), result);
    }
    vec_store(y + j * y_stride, result);
  }
}

// A side this short would leave most of a square empty. Leaves the last vector or less in `m`.
INLINE void transpose_planes(const int planes, MatrixCopy *m) {
  if (m->columns == planes && m->y_row == planes) {
    for (; m->rows > LANES; m->rows -= LANES, m->x += LANES, m->y += planes * LANES)
      shuffle_planes(planes, true, m->x, m->x_step, m->y, LANES);
  } else if (m->rows == planes && m->x_step == planes) {
    for (; m->columns > LANES; m->columns -= LANES, m->x += planes * LANES, m->y += LANES)
      shuffle_planes(planes, false, m->x, LANES, m->y, m->y_row);
  }
}

static void transpose(const MatrixCopy *matrix) {
  MatrixCopy m = *matrix;
  UNROLL for (int planes = 2; planes <= MOST_PLANES; planes++) {
    if (planes < LANES) transpose_planes(planes, &m);
  }
  const MatrixCopy rest = m;
  if (rest.rows * rest.columns < 4 * LANES) {
    copy(&rest);
  } else {
    transpose_squares(&rest);
  }
}

DEFINE_KERNELS(copy) = {copy, transpose};
