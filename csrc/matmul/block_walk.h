// Walks the tile over a block of a matrix product, and fetches what comes next. A file that
// includes this gets `multiply`, for the instruction that it has described to matmul/tile.h.
#pragma once

#include "matmul/gemm_kernels.h"
#include "matmul/tile.h"
#include "simd/prefetch.h"

enum {
  LAST_ROWS = 384,  // the next block of b is fetched during these, or a and y would evict it
  MOST_LINES = 8,   // asked for at once: more would stall the tile
  BAND_ROWS = 48,   // of a are fetched together: whole strips, and whole lines if it is transposed
  GROUP_STEPS = LINE_FLOATS,  // of the depth, between two rounds of prefetching
};

// Asks for runs of memory a few lines at a time, so that the wait overlaps arithmetic.
typedef struct {
  const float *run;
  size_t at, length, apart, runs_left, lines_per_group;
} Fetcher;

INLINE Fetcher start_fetching(Runs runs, size_t groups) {
  const size_t before = (uintptr_t)runs.data / sizeof(float) % LINE_FLOATS;
  const size_t length = runs.length + before, lines = runs.count * divide_up(length, LINE_FLOATS);
  return (Fetcher){runs.data,  0,          length,
                   runs.apart, runs.count, size_min(divide_up(lines, groups), MOST_LINES)};
}

// False if nothing was left.
INLINE bool fetch_some(Fetcher *f) {
  if (f->runs_left == 0) return false;
  size_t at = f->at, lines = f->lines_per_group;
  do {
    __builtin_prefetch(f->run + at, 0, 2);
    at += LINE_FLOATS;
    if (at < f->length) continue;
    if (--f->runs_left == 0) break;
    at = 0;
    f->run += f->apart;
  } while (--lines);
  f->at = at;
  return true;
}

// A few rows of a, where their results go, and the memory that is fetched along the way.
typedef struct {
  const BlockProduct *block;
  Matrix a;
  size_t at, steps;  // its place in y, and its depth in elements
  Fetcher next_a, next_b;
  bool fetches, has_epilogue;
} Sliver;

INLINE void finish_tile(const int height, const int width, Results sums, const Sliver *s,
                        size_t column, size_t lanes) {
  const BlockProduct *p = s->block;
  const size_t down = p->y_down, start = s->at + column;
#define EACH_SUM(origin, step, ...)                      \
  do {                                                   \
    __auto_type row = (origin);                          \
    UNROLL for (int i = 0; i < height; i++) {            \
      UNROLL for (int j = 0; j < width; j++) {           \
        const size_t n = j == width - 1 ? lanes : LANES; \
        __auto_type at = row + j * LANES;                \
        (void)at, (void)n, __VA_ARGS__;                  \
      }                                                  \
      if (i + 1 < height) row += (step);                 \
    }                                                    \
  } while (0)
  if (s->has_epilogue) {
    const Epilogue e = p->epilogue;
    if (e.bias) EACH_SUM(e.bias + column, 0, sums[i][j] += vec_load_n(at, n));
    if (e.addend) EACH_SUM(e.addend + start, down, sums[i][j] += vec_load_n(at, n));
    if (clamps(e.clamp))
      EACH_SUM(p->y, 0, sums[i][j] = vec_clamp(sums[i][j], e.clamp.low, e.clamp.high));
  }
  EACH_SUM(p->y + start, down, vec_store_n(at, sums[i][j], n));
}

// Asks for a row of the tile's y, and a few lines of what comes next. False once all is asked for.
INLINE bool fetch_group(const int height, const int width, Sliver *s, size_t column, size_t group) {
  const bool more_a = fetch_some(&s->next_a), more_b = fetch_some(&s->next_b);
  if (group >= (size_t)height) return more_a || more_b;
  const float *y = s->block->y + s->at + group * s->block->y_down + column;
  UNROLL for (int j = 0; j < width * LANES; j += LINE_FLOATS) prefetch_ahead(y, j);
  prefetch_ahead(y, width * LANES - 1);
  return true;
}

// The strides that a tile knows when it is compiled. Each one saves an addition at every step.
typedef enum { ANY_STRIDES, ROWS_BY_PANEL, STRIP_BY_PANEL } Layout;

// Unrolling doubles a tile's code. Integers are packed, so only a block's edges have other strides.
INLINE bool is_unrolled(const Layout layout __attribute__((unused))) {
#ifdef FEWER_VARIANTS
  return false;
#else
  return layout != ANY_STRIDES || !HAS_SCALES;
#endif
}

// One tile of `height` rows by `width` vectors, summed in registers. Its last vector has `lanes`.
INLINE void multiply_tile(const int height, const int width, const Layout layout, Sliver *s,
                          const float *b, size_t b_down, size_t column, size_t lanes) {
  Sums sums;
  clear_sums(height, width, sums);
  const size_t a_across = layout == ANY_STRIDES     ? s->a.across
                          : layout == ROWS_BY_PANEL ? 1
                                                    : STRIP_ROWS;
  if (layout != ANY_STRIDES) b_down = PANEL;
  size_t offsets[TILE_ROWS];
  UNROLL for (int i = 0; i < TILE_ROWS; i++) {
    offsets[i] = layout == STRIP_BY_PANEL ? (size_t)i : i * s->a.down;
    if (layout != STRIP_BY_PANEL && i > 0 && i < height) PIN_POINTER(offsets[i]);
  }
  const float *a = s->a.data;
  size_t left = s->steps, group = 0;
  do {
    const size_t steps = s->fetches && fetch_group(height, width, s, column, group++)
                             ? size_min(left, GROUP_STEPS)
                             : left;
    left -= steps;
#define ADD_STEPS(UNROLLED)                                                             \
  PRAGMA(GCC unroll UNROLLED)                                                           \
  for (size_t step = 0; step != steps;                                                  \
       step++, a += WORDS_PER_STEP * a_across, b += WORDS_PER_STEP * b_down) {          \
    if (layout == ANY_STRIDES) PIN_POINTER(a);                                          \
    const float *lower = height > TILE_ROWS ? a + 2 * offsets[TILE_ROWS / 2] : a;       \
    if (height > TILE_ROWS) PIN_POINTER(lower);                                         \
    ADD_STEP(height, width, sums, (i < TILE_ROWS ? a : lower) + offsets[i % TILE_ROWS], \
             b + j * WORDS_PER_STEP * LANES);                                           \
  }
    if (is_unrolled(layout)) {
      ADD_STEPS(4)
    } else {
      ADD_STEPS(1)
    }
  } while (left > 0);
  PIN_POINTER(s);  // or all that follows would be loaded early, and crowd the loop's registers
  Results results;
  take_results(height, width, sums, a, s->a.down, b, b_down, results);
  if (lanes == LANES) {
    finish_tile(height, width, results, s, column, LANES);
  } else {
    finish_tile(height, width, results, s, column, lanes % LANES);
  }
}

// Multiplies a sliver by `count` panels, of which the first starts at `column`.
typedef void Tiles(Sliver *, const Panels *, size_t count, size_t column, size_t lanes);

// Each shape is a function of its own, because GCC allocates registers badly in a large one.
#define DEFINE_TILES(name, HEIGHT, WIDTH, LAYOUT)                                             \
  NOINLINE void name(Sliver *s, const Panels *b, size_t count, size_t column, size_t lanes) { \
    if (WIDTH > TILE_VECTORS) return;                                                         \
    for (const float *panel = b->data;; panel += b->apart, column += PANEL) {                 \
      PIN_POINTER(column);                                                                    \
      multiply_tile(HEIGHT, WIDTH, LAYOUT, s, panel, b->down, column, lanes);                 \
      if (WIDTH < TILE_VECTORS || --count == 0) return;                                       \
    }                                                                                         \
  }
DEFINE_TILES(rows_tiles, TILE_ROWS, TILE_VECTORS, ROWS_BY_PANEL)
DEFINE_TILES(strip_tiles, TILE_ROWS, TILE_VECTORS, STRIP_BY_PANEL)

#define EACH_WIDTH(X, HEIGHT) \
  X(HEIGHT, 1)                \
  X(HEIGHT, 2)                \
  X(HEIGHT, 3)                \
  X(HEIGHT, 4)
#define EACH_SHAPE(X) EACH_WIDTH(X, 1) EACH_WIDTH(X, 2) EACH_WIDTH(X, 4) EACH_WIDTH(X, 6) X(12, 1)
#define DEFINE_SHAPE(HEIGHT, WIDTH) \
  DEFINE_TILES(tile_##HEIGHT##_##WIDTH, HEIGHT, WIDTH, ANY_STRIDES)
#define LIST_SHAPE(HEIGHT, WIDTH) [HEIGHT][WIDTH - 1] = tile_##HEIGHT##_##WIDTH,
EACH_SHAPE(DEFINE_SHAPE)
static Tiles *const tiles[STRIP_ROWS + 1][4] = {EACH_SHAPE(LIST_SHAPE)};

INLINE Tiles *best_tiles(const Sliver *s, const Panels *b, size_t height, size_t width) {
  if (height == TILE_ROWS && width == TILE_VECTORS && b->down == PANEL) {
    if (s->a.across == 1) return rows_tiles;
    if (s->a.across == STRIP_ROWS && s->a.down == 1) return strip_tiles;
  }
  return tiles[height][width - 1];
}

// Fewer than eight sums would leave the FMA units waiting on each other.
INLINE size_t tile_height(size_t rows, size_t columns) {
  if (rows == STRIP_ROWS && columns <= LANES) return STRIP_ROWS;
  return rows == 8 ? 4 : rows == 1 ? 1 : size_min(rows / 2 * 2, TILE_ROWS);
}

INLINE void multiply_sliver(Sliver *s, size_t height) {
  const BlockProduct *p = s->block;
  const size_t whole = p->columns / PANEL, rest = p->columns % PANEL;
  if (whole > 0) best_tiles(s, &p->b, height, TILE_VECTORS)(s, &p->b, whole, 0, LANES);
  if (rest > 0)
    best_tiles(s, &p->b_rest, height, divide_up(rest, LANES))(s, &p->b_rest, 1, whole * PANEL,
                                                              (rest - 1) % LANES + 1);
}

// The memory of the band of a that starts at row `first`.
INLINE Runs band_of_a(const BlockProduct *p, size_t first) {
  if (first >= p->rows) return (Runs){0};
  const float *data = p->a.data + first / STRIP_ROWS * p->strips_apart;
  const size_t rows = size_min(BAND_ROWS, p->rows - first);
  return p->a.across == 1 ? (Runs){data, rows, p->depth, p->a.down}
                          : (Runs){data, p->depth, rows, p->a.across};
}

static void multiply(const BlockProduct *p) {
  const size_t steps = divide_up(p->depth, WORDS_PER_STEP * STEPS_PER_WORD);
  const size_t sliver_groups = divide_up(p->columns, PANEL) * size_max(steps / GROUP_STEPS, 1);
  _Alignas(64) float converted[STRIP_ROWS * STRIP_WORDS];
  Sliver s = {
      .block = p, .steps = steps, .fetches = p->fetches_a || p->fetches_y || p->next_b.count};
  s.has_epilogue = p->epilogue.bias || p->epilogue.addend || clamps(p->epilogue.clamp);
  bool fetching_b = p->next_b.count == 0;
  for (size_t row = 0; row < p->rows;) {
    const size_t left = p->rows - row, end = row + size_min(STRIP_ROWS, left);
    if (p->fetches_a && row % BAND_ROWS == 0) {
      s.next_a =
          start_fetching(band_of_a(p, row + BAND_ROWS), BAND_ROWS / TILE_ROWS * sliver_groups);
    }
    if (!fetching_b && left <= LAST_ROWS) {
      s.next_b = start_fetching(p->next_b, divide_up(left, TILE_ROWS) * sliver_groups);
      fetching_b = true;
    }
    s.a = p->a;
    s.a.data += row / STRIP_ROWS * p->strips_apart;
    if (p->convert_a) s.a = p->convert_a(s.a, end - row, p->depth, converted);
    const float *strip = s.a.data;
    for (size_t height; row < end; row += height) {
      height = tile_height(end - row, p->columns);
      s.a.data = strip + row % STRIP_ROWS * s.a.down;
      s.at = row * p->y_down;
      multiply_sliver(&s, height);
    }
  }
}
