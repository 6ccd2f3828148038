// Products whose first operand lies at offsets from tables, as convolutions' does, and the packing
// of the second operand.
#include "matmul/kernels.h"

#include "base/size.h"
#include "matmul/packed.h"
#include "matmul/paired_kernels.h"
#include "matmul/product_tile.h"
#include "matmul/tile.h"

enum { NARROW_TILE_ROWS = 8, SHORT_TILE_ROWS = 4, ROWS_AHEAD = 8 };

// Fewer than eight sums would leave the FMA units waiting on each other.
INLINE size_t tile_height(size_t width) {
  return width == 1 ? NARROW_TILE_ROWS : width > TILE_VECTORS ? SHORT_TILE_ROWS : TILE_ROWS;
}

// One tile of `height` rows by `width` vectors, summed in registers. Only `rows` rows exist; the
// rest repeat the last. The last vector has `lanes` lanes.
INLINE void multiply_tile(const int height, const int width, const Product *p, size_t row,
                          size_t rows, size_t column, size_t lanes, bool plain, Ahead *ahead) {
  PIN_POINTER(p);
  const float *a[NARROW_TILE_ROWS], *b = p->b + column * (p->b_down ? 1 : p->depth);
  const float *extra = b + (width > TILE_VECTORS ? PANEL * (p->b_down ? 1 : p->depth) : 0);
  const size_t b_down = p->b_down ? p->b_down : size_min(width * LANES, PANEL),
               extra_down = p->b_down ? p->b_down : LANES;
  Sums sums;
  clear_sums(height, width, sums);
  point_at_rows(height, p, row, rows, a);

  const size_t *step = p->a_steps, *end = step + p->depth;
  do {
    const size_t *pause = end;
    if (ahead) {
      PIN_POINTER(ahead);
      prefetch_some(&ahead->memory);
      pause = step + size_min(ahead->steps, (size_t)(end - step));
    }
    PRAGMA(GCC unroll 2)
    do {
      ADD_STEP(height, width, sums, a[i] + *step, j < TILE_VECTORS ? b + j * LANES : extra);
      b += b_down, extra += extra_down;
    } while (++step != pause);
  } while (ahead && step != end);

#define EACH_SUM(...)                                  \
  UNROLL for (int i = 0; i < height; i++) {            \
    const size_t at = c_rows[size_min(i, rows - 1)];   \
    UNROLL for (int j = 0; j < width; j++) {           \
      const size_t n = j == width - 1 ? lanes : LANES; \
      (void)at, (void)n, __VA_ARGS__;                  \
    }                                                  \
  }
  PIN_POINTER(p);  // or all that follows would be loaded early, and crowd the loop's registers
  const size_t *c_rows = p->c_rows + row;
  const Epilogue *e = &p->epilogue;
  float *c = p->c + column;
  if (!plain && e->bias) EACH_SUM(sums[i][j] += vec_load_n(e->bias + column + j * LANES, n));
  if (e->addend) EACH_SUM(sums[i][j] += vec_load_n(e->addend + column + at + j * LANES, n));
  if (!plain && clamps(e->clamp))
    EACH_SUM(sums[i][j] = vec_clamp(sums[i][j], e->clamp.low, e->clamp.high));
  EACH_SUM(vec_store_n(c + at + j * LANES, sums[i][j], n));
}

INLINE void multiply_panel(const int width, const Product *p, size_t column, size_t lanes,
                           Ahead *ahead) {
  const size_t height = tile_height(width);
  if (!ahead) __builtin_unreachable();
  const bool plain = !p->epilogue.bias && !clamps(p->epilogue.clamp);
  size_t row = 0;
  for (; row + height <= p->rows; row += height) {
    if (height == TILE_ROWS && p->rows - row == 2 * SHORT_TILE_ROWS) break;
    multiply_tile(height, width, p, row, height, column, lanes, plain, ahead);
  }
  for (; row + 1 < p->rows; row += SHORT_TILE_ROWS) {
    multiply_tile(SHORT_TILE_ROWS, width, p, row, size_min(SHORT_TILE_ROWS, p->rows - row), column,
                  lanes, plain, NULL);
  }
  if (row < p->rows) multiply_tile(1, width, p, row, 1, column, lanes, plain, NULL);
}

// Each width is a function of its own, because GCC allocates registers badly in a large one.
#define DEFINE_PANEL(WIDTH)                                                           \
  NOINLINE void multiply_panel_##WIDTH(const Product *p, size_t column, size_t lanes, \
                                       Ahead *ahead) {                                \
    if (WIDTH > TILE_VECTORS + 1) return;                                             \
    if (lanes == LANES) {                                                             \
      multiply_panel(WIDTH, p, column, LANES, ahead);                                 \
    } else {                                                                          \
      multiply_panel(WIDTH, p, column, lanes % LANES, ahead);                         \
    }                                                                                 \
  }
DEFINE_PANEL(1)
DEFINE_PANEL(2)
DEFINE_PANEL(3)
DEFINE_PANEL(4)
DEFINE_PANEL(5)

INLINE size_t whole_tiles(size_t rows, size_t height) {
  return rows / height - (height == TILE_ROWS && rows > TILE_ROWS && rows % TILE_ROWS == 2);
}

static size_t fetching_tiles(const Product *p) {
  const size_t vectors = divide_up(p->columns, LANES),
               wide = (size_max(vectors, 2) - 2) / TILE_VECTORS;
  return size_max(1, wide * whole_tiles(p->rows, TILE_ROWS) +
                         whole_tiles(p->rows, tile_height(vectors - wide * TILE_VECTORS)));
}

static void multiply(const Product *p) {
  static void (*const panels[])(const Product *, size_t, size_t, Ahead *) = {
      multiply_panel_1, multiply_panel_2, multiply_panel_3, multiply_panel_4, multiply_panel_5};
#ifdef HAS_PAIRED_TILE
  if (p->pairs_steps) {
    multiply_paired(p);
    return;
  }
#endif
  Ahead ahead = plan_prefetches(p, fetching_tiles(p));
  size_t column = 0;
  // A lone last vector would make a poor tile, so it joins the panel before it.
  for (; column + PANEL + LANES < p->columns; column += PANEL)
    panels[TILE_VECTORS - 1](p, column, LANES, &ahead);
  const size_t last = p->columns - column - 1;
  panels[last / LANES](p, column, last % LANES + 1, &ahead);
}

// The source is rows of columns.
static void pack(const Packing *packing) {
  const Packing p = *packing;
  const size_t whole = p.columns / PANEL * PANEL;
  for (size_t row = 0; row < p.rows && whole > 0; row++) {
    const float *source = p.source + row * p.stride;
    float *packed = p.packed + (p.first_row + row) * PANEL;
    for (size_t column = 0; column < whole; column += PANEL, packed += PANEL * p.depth) {
      UNROLL for (int j = 0; j < PANEL; j += LINE_FLOATS)
          prefetch_ahead(source + column + j, ROWS_AHEAD * p.stride);
      UNROLL for (int j = 0; j < PANEL; j += LANES)
          vec_store(packed + j, vec_load(source + column + j));
    }
  }
  EACH_VECTOR(j, n, p.columns - whole, {
    const size_t width = round_up(p.columns - whole, LANES);
    float *packed = p.packed + packed_offset(p.depth, p.columns, p.first_row, whole + j);
    for (size_t row = 0; row < p.rows; row++)
      vec_store(packed + row * width, vec_load_n(p.source + row * p.stride + whole + j, n));
  });
}

// Up to a square of the source, whose columns lie `stride` apart, to rows that lie `width` apart.
INLINE void pack_square(const float *source, size_t stride, size_t columns, size_t rows,
                        float *packed, size_t width) {
  vec square[LANES];
  UNROLL for (size_t i = 0; i < LANES; i++) {
    prefetch_ahead(source, (LANES + i) * stride);
    square[i] = i < columns ? vec_load_n(source + i * stride, rows) : vec_zero();
  }
  vec_transpose(square);
  UNROLL for (size_t i = 0; i < LANES; i++) {
    if (i < rows) vec_store(packed + i * width, square[i]);
  }
}

// The source is columns of rows.
static void pack_transposed(const Packing *packing) {
  const Packing p = *packing;
  for (size_t column = 0; column < p.columns; column += LANES) {
    const float *source = p.source + column * p.stride;
    const size_t columns = size_min(LANES, p.columns - column);
    const size_t start = packed_offset(p.depth, p.columns, p.first_row, column);
    const size_t width = packed_offset(p.depth, p.columns, p.first_row + 1, column) - start;
    size_t row = 0;
    for (; columns == LANES && row + LANES <= p.rows; row += LANES)
      pack_square(source + row, p.stride, LANES, LANES, p.packed + start + row * width, width);
    for (; row < p.rows; row += LANES) {
      pack_square(source + row, p.stride, columns, size_min(LANES, p.rows - row),
                  p.packed + start + row * width, width);
    }
  }
}

DEFINE_KERNELS(matmul) = {multiply, pack, pack_transposed};
