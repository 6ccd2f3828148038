// Walks the tile over a block of a matrix product, and fetches what comes next. A file that
// includes this gets `multiply`, for the instruction that it has described to matmul/tile.h.
#pragma once

#include "base/pool.h"
#include "matmul/gemm_kernels.h"
#include "matmul/tile.h"
#include "simd/prefetch.h"

enum {
  REQUEST_FLOATS = (HAS_SCALES ? 4 : 3) *
      LINE_FLOATS,  // asked for at once: more would stall the tile
  GROUP_STEPS = 4,  // of the depth are unrolled, with no request among them
  STEP_TICKS = 16,  // time is counted in parts of a step
  GROUP_TICKS = GROUP_STEPS * STEP_TICKS,
};

// Asks for runs of memory a few lines at a time, so that the wait overlaps arithmetic. The requests
// are spread evenly, since a burst would stall the tile.
typedef struct {
  Runs left[UPCOMING_RUNS], *next, *end;
  size_t at;           // in the next run
  size_t wait, pause;  // in ticks: until the next request, and between two
} Fetcher;

INLINE void start_fetching(Fetcher *f, const Runs upcoming[UPCOMING_RUNS], size_t steps) {
  size_t requests = 0;
  f->next = f->end = f->left, f->at = f->wait = 0;
  for (const Runs *runs = upcoming; runs < upcoming + UPCOMING_RUNS; runs++) {
    if (runs->count == 0) continue;
    Runs all = *runs;
    if (all.length == all.apart) all.length *= all.count, all.count = 1;
    const size_t before = (uintptr_t)all.data / sizeof(float) % LINE_FLOATS;
    all.length = round_up(before + all.length, LINE_FLOATS);
    requests += all.count * divide_up(all.length, REQUEST_FLOATS);
    *f->end++ = all;
  }
  f->pause = requests ? size_max(steps * (STEP_TICKS - 1) / requests, GROUP_TICKS) : GROUP_TICKS;
}

INLINE void fetch_some(Fetcher *f) {
  Runs *runs = f->next;
  prefetch_run(runs->data, f->at, REQUEST_FLOATS);
  if (f->at + REQUEST_FLOATS < runs->length) {
    f->at = size_min(f->at + REQUEST_FLOATS, runs->length - REQUEST_FLOATS);
  } else if (--runs->count > 0) {
    f->at = 0, runs->data += runs->apart;
  } else {
    f->at = 0, f->next++;
  }
}

// Gives how many of these steps may run before the next request.
INLINE size_t fetch_if_due(Fetcher *f, size_t steps) {
  if (f->next == f->end) return steps;
  size_t wait = f->wait;
  if (wait < GROUP_TICKS) fetch_some(f), wait += f->pause;
  steps = size_min(steps, wait / GROUP_TICKS * GROUP_STEPS);
  f->wait = wait - steps * STEP_TICKS;
  return steps;
}

// A few rows of a, where their results go, and the memory that is fetched along the way.
typedef struct {
  const BlockProduct *block;
  Matrix a;
  size_t at, steps;  // its place in y, and its depth in elements
  Fetcher fetcher;
  bool has_epilogue;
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

// The strides that a tile knows when it is compiled. Each one saves an addition at every step.
typedef enum { ANY_STRIDES, ROWS_BY_PANEL, STRIP_BY_PANEL } Layout;

// Unrolling doubles a tile's code. Integers are packed, so only a block's edges have other strides.
INLINE bool is_unrolled(const Layout layout UNUSED) {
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
  size_t left = s->steps;
  do {
    const size_t steps = fetch_if_due(&s->fetcher, left);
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

// These columns start with a panel.
INLINE void multiply_sliver(Sliver *s, size_t height, Span columns) {
  const BlockProduct *p = s->block;
  const size_t whole = columns.count / PANEL, rest = columns.count % PANEL;
  if (whole > 0) {
    const Panels b = {p->b.data + columns.first / PANEL * p->b.apart, p->b.down, p->b.apart};
    best_tiles(s, &b, height, TILE_VECTORS)(s, &b, whole, columns.first, LANES);
  }
  if (rest > 0)
    best_tiles(s, &p->b_rest, height, divide_up(rest, LANES))(
        s, &p->b_rest, 1, columns.first + whole * PANEL, (rest - 1) % LANES + 1);
}

static void multiply(const BlockProduct *p) {
  const size_t steps = divide_up(p->depth, WORDS_PER_STEP * STEPS_PER_WORD);
  const size_t tiles = divide_up(p->rows, TILE_ROWS) * divide_up(p->columns, PANEL);
  Sliver s;
  s.block = p, s.a = p->a, s.steps = steps;
  s.has_epilogue = p->epilogue.bias || p->epilogue.addend || clamps(p->epilogue.clamp);
  start_fetching(&s.fetcher, p->upcoming, tiles * steps);
  // A panel of integers can stay in the first-level cache while a's rows pass it. That leaves the
  // cache's few buffers for misses to the fetcher, which narrow numbers keep busier.
  const size_t at_once = HAS_SCALES ? PANEL : p->columns;
  for (size_t column = 0; column < p->columns; column += at_once) {
    const Span columns = {column, size_min(at_once, p->columns - column)};
    for (size_t row = 0, height; row < p->rows; row += height) {
      const size_t within = row % STRIP_ROWS;
      height = tile_height(size_min(STRIP_ROWS - within, p->rows - row), p->columns);
      s.a.data = p->a.data + row / STRIP_ROWS * p->strips_apart + within * p->a.down;
      s.at = row * p->y_down;
      multiply_sliver(&s, height, columns);
    }
  }
}
