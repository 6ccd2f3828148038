#include "winograd/tiling.h"

#include "sweep/pooled.h"
#include "winograd/winograd.h"

enum { FEWEST_CHANNELS = 8, TAP_ROWS = 32, TAP_COLUMNS = 64 };

bool nnacl_winograd_fits(const Sweep *s) {
  return s->h.taps == s->w.taps && (s->h.taps == 3 || s->h.taps == 5) && is_dense(&s->h) &&
         is_dense(&s->w) && size_min(s->source_c, s->dest_c) / s->groups >= FEWEST_CHANNELS;
}

// Costs are in the time of one FMA: here, of transforming one point of a vector.
enum { WINDOW_COST = 8, OUTPUT_COST = 6, TAP_COST = 16 };

static double product_cost(double rows, double depth, double vectors) {
  return rows * depth * (vectors + BROADCAST_VECTORS);
}

static double form_cost(const Kernels *kernels, const Sweep *s, Form form) {
  const size_t in = s->source_c / s->groups, points = form.outputs + form.taps - 1;
  const double ins = (double)divide_up(in, kernels->lanes),
               outs = (double)divide_up(s->dest_c / s->groups, kernels->lanes);
  const double tiles = (double)(s->batch * divide_up(s->h.count, form.outputs) *
                                divide_up(s->w.count, form.outputs));
  return (double)(points * points) *
         (product_cost(tiles, (double)in, outs) + tiles * (WINDOW_COST * ins + OUTPUT_COST * outs) +
          TAP_COST * (double)in * outs);
}

static Form cheapest_form(const Kernels *kernels, const Sweep *s) {
  Form best = {0};
#define TRY_FORM(M, R)                                                                   \
  if (R == s->h.taps &&                                                                  \
      (!best.taps || form_cost(kernels, s, (Form){M, R}) < form_cost(kernels, s, best))) \
    best = (Form){M, R};
  EACH_FORM(TRY_FORM)
  return best;
}

bool nnacl_winograd_pays(const Kernels *kernels, const Sweep *s) {
  return nnacl_winograd_fits(s) &&
         form_cost(kernels, s, cheapest_form(kernels, s)) <
             product_cost((double)sweep_pixels(s), (double)sweep_depth(s),
                          (double)divide_up(s->dest_c / s->groups, kernels->lanes));
}

static Axis window_axis(Axis axis, Form form) {
  axis.count = divide_up(axis.count, form.outputs);
  axis.stride = form.outputs;
  axis.taps = form.outputs + form.taps - 1;
  return axis;
}

Tiling nnacl_tiling(const Kernels *kernels, const Sweep *s) {
  Tiling t = {.kernels = kernels,
              .form = cheapest_form(kernels, s),
              .source_c = s->source_c / s->groups,
              .dest_c = s->dest_c / s->groups,
              .pixels = *s,
              .windows = *s};
  t.windows.h = window_axis(s->h, t.form);
  t.windows.w = window_axis(s->w, t.form);
  t.planes = t.windows.h.taps * t.windows.w.taps;
  return t;
}

TilingCycles nnacl_tiling_cycles(const Tiling *t) {
  const double product = (double)(t->blocking.pixels * t->planes) / 2 / (double)t->kernels->lanes;
  return (TilingCycles){WINDOW_COST * product, OUTPUT_COST * product, product};
}

// An odd number of cache lines apart, so that planes and strips fall into different cache sets.
Planes nnacl_strips(size_t tiles, size_t channels) {
  const size_t strip = round_up(tiles, 2) + (channels > STRIP_CHANNELS);
  return (Planes){
      NULL, size_mul(size_mul(strip, divide_up(channels, STRIP_CHANNELS)) | 1, STRIP_CHANNELS),
      strip * STRIP_CHANNELS, STRIP_CHANNELS};
}

static size_t corners_floats(size_t count) {
  size_t floats = 0;
  workspace_table(&floats, count);
  return floats;
}

size_t nnacl_tiles_workspace(const Tiling *t, const Sweep *tiles, size_t channels) {
  return size_add(corners_floats(t->blocking.pixels),
                  nnacl_patch_floats(tiles, &t->blocking, channels));
}

void nnacl_transform_tiles(const Tiling *t, const Sweep *tiles, const Block *block,
                           const float *source, Span channels, Planes v, float *workspace) {
  size_t *corners = (size_t *)workspace;
  const Patch patch = nnacl_patch(t->kernels, tiles, block, source, channels,
                                  workspace + corners_floats(t->blocking.pixels));
  nnacl_window_offsets(tiles, block, &patch, corners);
  const struct winograd_kernels *kernels = t->kernels->winograd;
  (tiles == &t->windows ? kernels->from_windows : kernels->from_outputs)(
      t->form, &(Tiles){patch.data, corners, block->pixels, channels.count, patch.row, patch.pixel},
      v);
}

size_t nnacl_taps_workspace(const Tiling *t) {
  return t->form.taps * t->form.taps * (TAP_ROWS * t->kernels->panel + STRIP_CHANNELS);
}

void nnacl_transform_taps(const Tiling *t, const float *weights, size_t group, Span rows,
                          Span columns, Planes u, float *taps) {
  const size_t panel = t->kernels->panel, side = t->form.taps;
  size_t corners[TAP_ROWS];
  for (size_t row = 0; row < rows.count; row += TAP_ROWS) {
    for (size_t column = 0; column < columns.count; column += panel) {
      const Span across = {columns.first + column, size_min(panel, columns.count - column)};
      const size_t count = size_min(TAP_ROWS, rows.count - row),
                   width = round_up(across.count, t->kernels->lanes),
                   length = count * width + STRIP_CHANNELS;
      for (size_t tap = 0; tap < side * side; tap++) {
        nnacl_pack_weights(t->kernels, &t->pixels, weights, group,
                           (Span){tap * t->source_c + rows.first + row, count}, across,
                           taps + tap * length);
      }
      strided_offsets(0, width, count, corners);
      t->kernels->winograd->from_taps(t->form,
                                      &(Tiles){taps, corners, count, width, side * length, length},
                                      planes_at(u, u.data, row, column));
    }
  }
}

typedef struct {
  const Tiling *tiling;
  const float *weights;
  Planes u;
  Split split;
} AllTaps;

static void transform_pieces(const void *context, size_t begin, size_t end, float *workspace) {
  const AllTaps *job = context;
  const Tiling *t = job->tiling;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    float *u = job->u.data + part.grid * planes_floats(t, job->u);
    nnacl_transform_taps(t, job->weights, part.grid, part.rows, part.columns,
                         planes_at(job->u, u, part.rows.first, part.columns.first), workspace);
  }
}

Planes nnacl_transformed_weights(Call *call, const Tiling *t, const float *weights) {
  const Work work = {
      t->pixels.groups,
      {t->source_c, TAP_ROWS, STRIP_CHANNELS, 0},
      {t->dest_c, TAP_COLUMNS, STRIP_CHANNELS, 0},
      (double)t->planes * TAP_COST / (double)t->kernels->lanes,  // they come from memory
      500};
  AllTaps job = {t, weights, nnacl_strips(t->source_c, t->dest_c), nnacl_split(call, work)};
  job.u.data = nnacl_scratch(call, size_mul(t->pixels.groups, planes_floats(t, job.u)));
  nnacl_parallel(call, split_job(transform_pieces, &job, &job.split, nnacl_taps_workspace(t)));
  return job.u;
}

static Span pixels_of_tiles(Span tiles, size_t side, size_t extent) {
  return (Span){tiles.first * side, size_min(tiles.count * side, extent - tiles.first * side)};
}

static Block pixels_of_block(const Tiling *t, const Block *tiles) {
  const Span rows = pixels_of_tiles(tiles->rows, t->form.outputs, t->pixels.h.count),
             columns = pixels_of_tiles(tiles->columns, t->form.outputs, t->pixels.w.count);
  return (Block){tiles->images, rows, columns, tiles->images.count * rows.count * columns.count};
}

// `to` points at the block's first pixel, and its images lie `apart`.
static void store_block(const Tiling *t, const Block *pixels, Planes m, TileResults to,
                        size_t apart, TilePlace *places) {
  const size_t side = t->form.outputs, height = pixels->rows.count, width = pixels->columns.count;
  for (size_t image = 0; image < pixels->images.count; image++) {
    for (size_t row = 0; row < height; row += side) {
      for (size_t column = 0; column < width; column += side) {
        places[to.count++] =
            (TilePlace){image * apart + row * to.row + column * to.pixel,
                        size_min(side, height - row), size_min(side, width - column)};
      }
    }
  }
  to.places = places;
  t->kernels->winograd->to_outputs(t->form, m, &to);
}

void nnacl_store_tiles(const Tiling *t, const Block *block, Planes m, Span channels, float *dest,
                       Epilogue epilogue, TilePlace *places) {
  const Sweep *s = &t->pixels;
  const Block pixels = pixels_of_block(t, block);
  const size_t at = block_dest_offset(s, &pixels) + channels.first, row = s->w.count * s->dest_c;
  const TileResults to = {dest + at,
                          NULL,
                          0,
                          channels.count,
                          row,
                          s->dest_c,
                          epilogue_at(epilogue, channels.first, at)};
  store_block(t, &pixels, m, to, s->h.count * row, places);
}

void nnacl_pool_tiles(const Tiling *t, const Block *block, Planes m, Span channels, SweepData data,
                      TilePlace *places, float *unpooled) {
  const Block pixels = pixels_of_block(t, block);
  const size_t row = pixels.columns.count * channels.count;
  const TileResults to = {unpooled,
                          NULL,
                          0,
                          channels.count,
                          row,
                          channels.count,
                          epilogue_at(data.epilogue, channels.first, 0)};
  store_block(t, &pixels, m, to, pixels.rows.count * row, places);
  nnacl_pool_block(t->kernels, t->pixels.dest_pool, &pixels, channels, unpooled, data.dest);
}

Span nnacl_nth_run(const Tiling *t, const Block *block, size_t index) {
  const Sweep *s = &t->pixels;
  const Block pixels = pixels_of_block(t, block);
  const Span rows = pixels.rows, columns = pixels.columns;
  if (index >= rows.count) return (Span){0, 0};
  return (Span){
      (block->images.first * s->h.count + rows.first + index) * s->w.count + columns.first,
      (runs_per_block(t) == 1 ? block->images.count * rows.count : 1) * columns.count};
}

Upcoming nnacl_upcoming_outputs(const Tiling *t, size_t index, const float *dest) {
  if (index >= t->blocking.blocks || runs_per_block(t) > 1 || t->pixels.dest_pool)
    return (Upcoming){0};
  const Block block = nnacl_nth_block(&t->blocking, index);
  const Span run = nnacl_nth_run(t, &block, 0);
  return (Upcoming){dest + run.first * t->pixels.dest_c, run.count * t->pixels.dest_c};
}
