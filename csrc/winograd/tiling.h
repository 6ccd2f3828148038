// Convolution at stride 1 by Winograd's algorithm; kernels.c has the arithmetic. A thread takes a
// block of tiles through transform, products and back while they are in its cache.
#pragma once

#include "base/split.h"
#include "sweep/patch.h"
#include "winograd/kernels.h"

typedef struct {
  const Kernels *kernels;
  Form form;
  size_t planes, source_c, dest_c;  // channels of one group
  Sweep pixels;
  Sweep windows;  // has a position for each tile, and reads the source under it
  Blocking blocking;
} Tiling;

// The cheapest form for a sweep that nnacl_winograd_fits.
Tiling nnacl_tiling(const Kernels *kernels, const Sweep *sweep);

// Room for `tiles` by `channels` in each plane, a strip after the other. `data` is left to the
// caller.
Planes nnacl_strips(size_t tiles, size_t channels);

static inline size_t planes_floats(const Tiling *t, Planes planes) {
  return size_mul(t->planes, planes.plane);
}

static inline Planes planes_at(Planes planes, float *data, size_t tile, size_t channel) {
  planes.data = data + tile * planes.tile + channel_offset(&planes, channel);
  return planes;
}

// A narrow tile waits for its broadcasts, which cost as much as this share of a vector more.
static const double BROADCAST_VECTORS = 0.3;

// For each channel of a block: of a transform to the points, and back; and of its product with one
// other channel.
typedef struct {
  double window, output, product;
} TilingCycles;

TilingCycles nnacl_tiling_cycles(const Tiling *t);

// The workspace that the two transforms below need.
size_t nnacl_tiles_workspace(const Tiling *t, const Sweep *tiles, size_t channels);
size_t nnacl_taps_workspace(const Tiling *t);

// `tiles` is the tiling's windows, or a sweep that reads its outputs' places in another array.
void nnacl_transform_tiles(const Tiling *t, const Sweep *tiles, const Block *block,
                           const float *source, Span channels, Planes v, float *workspace);
void nnacl_transform_taps(const Tiling *t, const float *weights, size_t group, Span rows,
                          Span columns, Planes u, float *workspace);

// All the weights, in shared scratch, a group after the other.
Planes nnacl_transformed_weights(Call *call, const Tiling *t, const float *weights);

static inline size_t places_workspace(size_t *total, size_t tiles) {
  return workspace_table(total, size_mul(tiles, sizeof(TilePlace) / sizeof(size_t)));
}

void nnacl_store_tiles(const Tiling *t, const Block *block, Planes m, Span channels, float *dest,
                       Epilogue epilogue, TilePlace *places);

// The same, by way of `unpooled` and the sweep's pool.
void nnacl_pool_tiles(const Tiling *t, const Block *block, Planes m, Span channels, SweepData data,
                      TilePlace *places, float *unpooled);

// A block's outputs are one run of consecutive pixels, unless it is narrower than the image.
static inline size_t runs_per_block(const Tiling *t) {
  return t->blocking.columns < t->windows.w.count ? t->form.outputs : 1;
}
Span nnacl_nth_run(const Tiling *t, const Block *block, size_t index);

// A block's outputs in an array like the result, if the block exists and they are one run.
Upcoming nnacl_upcoming_outputs(const Tiling *t, size_t block, const float *dest);
