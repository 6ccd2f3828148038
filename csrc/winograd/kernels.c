// The transforms of Winograd's F(2x2, 3x3), which needs 16 products for a 2x2 output where the
// direct sum needs 36. Its constants are 1 and 1/2, so it keeps float32 accuracy and is exact on
// small integers. Along one axis:
//
//   input    d0 - d2,  d1 + d2,             d2 - d1,             d1 - d3
//   weights  g0,       (g0 + g1 + g2) / 2,  (g0 - g1 + g2) / 2,  g2
//   output   m0 + m1 + m2,  m1 - m2 - m3
//
// The gradients of the last two are their transposes.
#include "winograd/kernels.h"

#include "matmul/packed.h"

typedef struct {
  size_t image, row, column;
} TileCursor;

INLINE TileCursor tile_cursor(const TileGrid *grid, size_t tile) {
  size_t line = tile / grid->tiles_w;
  return (TileCursor){line / grid->tiles_h, line % grid->tiles_h, tile % grid->tiles_w};
}

INLINE void tile_advance(const TileGrid *grid, TileCursor *at) {
  if (++at->column < grid->tiles_w) return;
  at->column = 0;
  if (++at->row < grid->tiles_h) return;
  at->row = 0;
  at->image++;
}

// A tile's corner, which may lie outside the image: unsigned arithmetic wraps back inside.
typedef struct {
  size_t h, w, offset;
} TilePlace;

INLINE TilePlace tile_place(const TileGrid *grid, TileCursor at) {
  size_t h = 2 * at.row + (size_t)grid->top, w = 2 * at.column + (size_t)grid->left;
  return (TilePlace){h, w, ((at.image * grid->height + h) * grid->width + w) * grid->pixel_stride};
}

INLINE bool tile_holds(const TileGrid *grid, TilePlace tile, size_t i, size_t j) {
  return tile.h + i < grid->height && tile.w + j < grid->width;
}

INLINE size_t tile_pixel(const TileGrid *grid, TilePlace tile, size_t i, size_t j) {
  return tile.offset + (i * grid->width + j) * grid->pixel_stride;
}

INLINE void winograd_weights_axis(vec g0, vec g1, vec g2, vec u[4]) {
  vec ends = g0 + g2;
  u[0] = g0, u[1] = (ends + g1) * 0.5f, u[2] = (ends - g1) * 0.5f, u[3] = g2;
}

// `taps` is nine packed matrices of `length` floats each.
static void winograd_weights(const float *taps, size_t length, float *u, size_t plane) {
  for (size_t at = 0; at < length; at += LANES) {
    vec columns[3][4], row[4];
    UNROLL for (size_t j = 0; j < 3; j++) {
      const float *g = taps + j * length + at;
      winograd_weights_axis(vec_load(g), vec_load(g + 3 * length), vec_load(g + 6 * length),
                            columns[j]);
    }
    UNROLL for (size_t i = 0; i < 4; i++) {
      winograd_weights_axis(columns[0][i], columns[1][i], columns[2][i], row);
      UNROLL for (size_t j = 0; j < 4; j++) vec_store(u + (4 * i + j) * plane + at, row[j]);
    }
  }
}

INLINE void winograd_weights_grad_axis(vec u0, vec u1, vec u2, vec u3, vec g[3]) {
  vec middle = (u1 + u2) * 0.5f;
  g[0] = u0 + middle, g[1] = (u1 - u2) * 0.5f, g[2] = middle + u3;
}

static void winograd_weights_grad(const float *du, size_t plane, size_t length, float *dw,
                                  size_t tap_stride) {
  EACH_VECTOR(c, n, length, {
    vec columns[4][3], row[3];
    UNROLL for (size_t j = 0; j < 4; j++) {
      const float *u = du + j * plane + c;
      winograd_weights_grad_axis(vec_load_n(u, n), vec_load_n(u + 4 * plane, n),
                                 vec_load_n(u + 8 * plane, n), vec_load_n(u + 12 * plane, n),
                                 columns[j]);
    }
    UNROLL for (size_t i = 0; i < 3; i++) {
      winograd_weights_grad_axis(columns[0][i], columns[1][i], columns[2][i], columns[3][i], row);
      UNROLL for (size_t j = 0; j < 3; j++)
          vec_store_n(dw + (3 * i + j) * tap_stride + c, row[j], n);
    }
  });
}

// Takes the two middle rows first, so that twelve vectors are live at most.
INLINE void winograd_input_tile(const bool inside, const TileGrid *grid, TilePlace tile,
                                const float *x, size_t channels, float *v, size_t plane) {
  EACH_VECTOR(c, n, channels, {
    vec rows[4][4];
    UNROLL for (size_t k = 0; k < 4; k++) {
      const size_t i = k < 2 ? k + 1 : k == 2 ? 0 : 3;
      vec d[4];
      UNROLL for (size_t j = 0; j < 4; j++) {
        bool held = inside || tile_holds(grid, tile, i, j);
        d[j] = held ? vec_load_n(x + (tile_pixel(grid, tile, i, j) + c), n) : vec_zero();
      }
      rows[i][0] = d[0] - d[2], rows[i][1] = d[1] + d[2];
      rows[i][2] = d[2] - d[1], rows[i][3] = d[1] - d[3];
      UNROLL for (size_t j = 0; j < 4; j++) {
        float *out = v + j * plane + c;
        if (i == 2) vec_store(out + 4 * plane, rows[1][j] + rows[2][j]);
        if (i == 2) vec_store(out + 8 * plane, rows[2][j] - rows[1][j]);
        if (i == 0) vec_store(out, rows[0][j] - rows[2][j]);
        if (i == 3) vec_store(out + 12 * plane, rows[1][j] - rows[3][j]);
      }
    }
  });
}

// Each plane of v is tiles by channels, its rows padded to whole vectors.
static void winograd_input(const TileGrid *tiles, TileBlock block, const float *x, float *v) {
  const TileGrid grid = *tiles;
  TileCursor at = tile_cursor(&grid, block.first);
  for (size_t t = 0; t < block.count;
       t++, v += round_up(block.channels, LANES), tile_advance(&grid, &at)) {
    TilePlace tile = tile_place(&grid, at);
    if (tile_holds(&grid, tile, 0, 0) && tile_holds(&grid, tile, 3, 3)) {
      winograd_input_tile(true, &grid, tile, x, block.channels, v, block.plane);
    } else {
      winograd_input_tile(false, &grid, tile, x, block.channels, v, block.plane);
    }
  }
}

static void winograd_output(const TileGrid *tiles, TileBlock block, const float *m, float *y,
                            Epilogue e) {
  const TileGrid grid = *tiles;
  const size_t plane = block.plane;
  TileCursor at = tile_cursor(&grid, block.first);
  for (size_t t = 0; t < block.count;
       t++, m += round_up(block.channels, LANES), tile_advance(&grid, &at)) {
    TilePlace tile = tile_place(&grid, at);
    EACH_VECTOR(c, n, block.channels, {
      vec rows[2][4];
      UNROLL for (size_t j = 0; j < 4; j++) {
        const float *in = m + j * plane + c;
        vec m1 = vec_load(in + 4 * plane), m2 = vec_load(in + 8 * plane);
        rows[0][j] = vec_load(in) + m1 + m2;
        rows[1][j] = m1 - m2 - vec_load(in + 12 * plane);
      }
      UNROLL for (size_t i = 0; i < 2; i++) {
        UNROLL for (size_t j = 0; j < 2; j++) {
          if (i + j > 0 && !tile_holds(&grid, tile, i, j)) continue;
          const vec *r = rows[i];
          vec sum = j == 0 ? r[0] + r[1] + r[2] : r[1] - r[2] - r[3];
          size_t pixel = tile_pixel(&grid, tile, i, j) + c;
          if (e.bias) sum += vec_load_n(e.bias + c, n);
          if (e.addend) sum += vec_load_n(e.addend + pixel, n);
          vec_store_n(y + pixel, vec_clamp(sum, e.clamp.low, e.clamp.high), n);
        }
      }
    });
  }
}

INLINE void winograd_output_grad_axis(vec y0, vec y1, vec m[4]) {
  m[0] = y0, m[1] = y0 + y1, m[2] = y0 - y1, m[3] = -y1;
}

// Each plane comes out packed, with tiles as its rows.
static void winograd_output_grad(const TileGrid *tiles, TileBlock block, const float *dy,
                                 float *packed) {
  const TileGrid grid = *tiles;
  TileCursor at = tile_cursor(&grid, block.first);
  for (size_t t = 0; t < block.count; t++, tile_advance(&grid, &at)) {
    TilePlace tile = tile_place(&grid, at);
    EACH_VECTOR(c, n, block.channels, {
      vec columns[2][4], row[4];
      UNROLL for (size_t j = 0; j < 2; j++) {
        vec d[2];
        UNROLL for (size_t i = 0; i < 2; i++) {
          bool held = i + j == 0 || tile_holds(&grid, tile, i, j);
          d[i] = held ? vec_load_n(dy + tile_pixel(&grid, tile, i, j) + c, n) : vec_zero();
        }
        winograd_output_grad_axis(d[0], d[1], columns[j]);
      }
      float *out = packed + packed_offset(block.count, block.channels, t, c);
      UNROLL for (size_t i = 0; i < 4; i++) {
        winograd_output_grad_axis(columns[0][i], columns[1][i], row);
        UNROLL for (size_t j = 0; j < 4; j++) vec_store(out + (4 * i + j) * block.plane, row[j]);
      }
    });
  }
}

DEFINE_KERNELS(winograd) = {winograd_weights, winograd_input, winograd_output, winograd_output_grad,
                            winograd_weights_grad};
