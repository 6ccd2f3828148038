// The products between Winograd's transforms. Their operands are laid out for them, so a tile needs
// no offset table, mask or epilogue, which would cost as much as a shallow product itself.
#pragma once

#include "matmul/tile.h"
#include "simd/prefetch.h"
#include "winograd/kernels.h"

enum { TALLEST_TILE = 4 * TILE_VECTORS };

INLINE void plane_tile(const bool over_tiles, const int height, const int width,
                       const PlaneProduct *p, const float *a, const float *b, float *c) {
  Sums sums;
  clear_sums(height, width, sums);
  size_t strips[TILE_VECTORS];
  UNROLL for (int j = 0; j < width; j++) strips[j] = channel_offset(&p->b, j * LANES);
  const size_t a_step = over_tiles ? p->a.tile : 1;
  for (size_t left = p->depth, count; left > 0; left -= count, a += p->a.strip - count) {
    count = over_tiles ? left : size_min(left, STRIP_CHANNELS);
    const float *end = b + count * STRIP_CHANNELS;
    do {
      ADD_STEP(height, width, sums, a + (over_tiles ? i : i * STRIP_CHANNELS), b + strips[j]);
      a += a_step, b += STRIP_CHANNELS;
    } while (b != end);
    if (left == count) break;
  }
  UNROLL for (int j = 0; j < width; j++) {
    float *column = c + channel_offset(&p->c, j * LANES);
    PIN_POINTER(column);
    if (p->adds) {
      UNROLL for (int i = 0; i < height; i++) sums[i][j] += vec_load(column + i * STRIP_CHANNELS);
    }
    UNROLL for (int i = 0; i < height; i++) vec_store(column + i * STRIP_CHANNELS, sums[i][j]);
  }
}

INLINE void plane_panel(const bool over_tiles, const int width, const PlaneProduct *p, size_t plane,
                        size_t column, Prefetcher *ahead) {
  const float *a = p->a.data + plane * p->a.plane;
  const float *b = p->b.data + plane * p->b.plane + channel_offset(&p->b, column);
  float *c = p->c.data + plane * p->c.plane + channel_offset(&p->c, column);
  const size_t rows = round_up(p->rows, 2);
  size_t row = 0;
#define RUN_TILES(HEIGHT, CONDITION)                                                           \
  for (; row + (HEIGHT) <= rows && (CONDITION); row += (HEIGHT)) {                             \
    prefetch_some(ahead);                                                                      \
    plane_tile(over_tiles, HEIGHT, width, p, a + (over_tiles ? row : row * STRIP_CHANNELS), b, \
               c + row * STRIP_CHANNELS);                                                      \
  }
  if (width == 1) RUN_TILES(TALLEST_TILE, true)
  if (width < TILE_VECTORS) RUN_TILES(8, rows - row != 10)
  if (width > 1) RUN_TILES(6, rows - row != 8)
  RUN_TILES(4, true)
  RUN_TILES(2, true)
}

// Each width is a function of its own, because GCC allocates registers badly in a large one.
#define DEFINE_PLANE_PANEL(WIDTH)                                                         \
  NOINLINE void plane_panel_##WIDTH(bool over_tiles, const PlaneProduct *p, size_t plane, \
                                    size_t column, Prefetcher *ahead) {                   \
    if (WIDTH > TILE_VECTORS) return;                                                     \
    if (over_tiles) {                                                                     \
      plane_panel(true, WIDTH, p, plane, column, ahead);                                  \
    } else {                                                                              \
      plane_panel(false, WIDTH, p, plane, column, ahead);                                 \
    }                                                                                     \
  }
DEFINE_PLANE_PANEL(1)
DEFINE_PLANE_PANEL(2)
DEFINE_PLANE_PANEL(3)
DEFINE_PLANE_PANEL(4)

static void multiply_planes(bool over_tiles, const PlaneProduct *p) {
  static void (*const panels[])(bool, const PlaneProduct *, size_t, size_t, Prefetcher *) = {
      plane_panel_1, plane_panel_2, plane_panel_3, plane_panel_4};
  const size_t vectors = divide_up(p->columns, LANES);
  const size_t tiles = size_max(p->rows / (vectors == 1 ? TALLEST_TILE : 8), 1);
  const size_t per_plane = tiles * divide_up(vectors, TILE_VECTORS);
  Prefetcher ahead = start_prefetching(p->upcoming, p->planes * per_plane);
  for (size_t plane = 0; plane < p->planes; plane++) {
    if (p->fetches_a && plane + 1 < p->planes) {
      const Upcoming next[2] = {
          {p->a.data + (plane + 1) * p->a.plane, divide_up(p->depth, STRIP_CHANNELS) * p->a.strip}};
      ahead = start_prefetching(next, per_plane);
    }
    for (size_t done = 0, width; done < vectors; done += width) {
      width = size_min(vectors - done, TILE_VECTORS);
      // A lone last vector would make a poor tile. Panels must start at a strip.
      if (vectors - done == TILE_VECTORS + 1 && (int)LANES == STRIP_CHANNELS) width--;
      panels[width - 1](over_tiles, p, plane, done * LANES, &ahead);
    }
  }
}

static void multiply_tiles(const PlaneProduct *p) { multiply_planes(false, p); }
static void sum_over_tiles(const PlaneProduct *p) { multiply_planes(true, p); }
