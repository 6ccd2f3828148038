// dW, alone or with dx. dx is a convolution of dy, and dW is taken as that convolution's weight
// gradient, so that both use one transform of dy, and x is read in the tiles in which dx is
// written.
#include "sweep/blockwise.h"
#include "winograd/tiling.h"
#include "winograd/winograd.h"

enum {
  BLOCK_FLOATS = 32768,
  FEWEST_TILES = 32,
  CHUNK_TILES = 64,    // at least, or adding the chunks would cost too much
  MOST_CHANNELS = 64,  // of x and of dy, in the piece of dW that stays in the cache
};
// A task first fetches its dy and pads it, which takes longer than the transform itself.
static const double COST_OF_GATHERING = 2.5;

typedef struct {
  Tiling tiling;  // of dx: its source is dy
  Sweep forward, x_tiles;
  Planes u, du, dy, x, dx;
  size_t du_at, dy_at, x_at, places_at, transform_at;
} WinogradBackward;

static bool has_whole_blocks(const WinogradBackward *job, const BackwardTask *task) {
  return task->x.count == job->forward.source_c && task->dy.count == job->forward.dest_c;
}

static void store_dx(const WinogradBackward *job, const BackwardTask *task, size_t index,
                     const Block *block, float *workspace) {
  const Tiling *t = &job->tiling;
  const BackwardData *data = &task->data;
  PlaneProduct p = {.a = planes_at(job->dy, workspace + job->dy_at, 0, 0),
                    .b = planes_at(job->u, job->u.data, 0, task->x.first),
                    .c = planes_at(job->dx, workspace + job->x_at, 0, 0),
                    .planes = t->planes,
                    .rows = block->pixels,
                    .depth = t->source_c,
                    .columns = task->x.count};
  if (data->dw && has_whole_blocks(job, task)) {
    p.upcoming[0] = nnacl_upcoming_outputs(t, index + 1, data->x);
    if (data->dy_norm)
      p.upcoming[1] = nnacl_upcoming_source(&t->windows, &t->blocking, index + 1, data->dy_norm->x);
  }
  t->kernels->winograd->multiply_tiles(&p);
  nnacl_store_tiles(t, block, p.c, task->x, data->dx, (Epilogue){NULL, data->addend, NO_CLAMP},
                    (TilePlace *)(workspace + job->places_at));
  for (size_t i = 0; i < runs_per_block(t); i++)
    nnacl_take_norm_sums(t->kernels, &job->forward, task, nnacl_nth_run(t, block, i));
}

static void add_to_dw(const WinogradBackward *job, const BackwardTask *task, size_t index,
                      const Block *block, float *workspace) {
  const Tiling *t = &job->tiling;
  const BackwardData *data = &task->data;
  PlaneProduct p = {.a = planes_at(job->x, workspace + job->x_at, 0, 0),
                    .b = planes_at(job->dy, workspace + job->dy_at, 0, 0),
                    .c = planes_at(job->du, workspace + job->du_at, 0, 0),
                    .planes = t->planes,
                    .rows = task->x.count,
                    .depth = block->pixels,
                    .columns = task->dy.count,
                    .adds = task->adds};
  nnacl_transform_tiles(t, &job->x_tiles, block, data->x, task->x, p.a,
                        workspace + job->transform_at);
  if (task->dy.count == job->forward.dest_c)
    p.upcoming[0] = nnacl_upcoming_source(&t->windows, &t->blocking, index + 1, data->dy);
  if (task->x.count == job->forward.source_c) {
    p.upcoming[1] = data->dx ? nnacl_upcoming_outputs(t, index, data->dx)
                             : nnacl_upcoming_outputs(t, index + 1, data->x);
  }
  t->kernels->winograd->sum_over_tiles(&p);
}

static void run_block(const void *context, const BackwardTask *task, size_t index,
                      float *workspace) {
  const WinogradBackward *job = context;
  const Tiling *t = &job->tiling;
  const Block block = nnacl_nth_block(&t->blocking, index);
  nnacl_transform_tiles(t, &t->windows, &block, task->data.dy, task->dy,
                        planes_at(job->dy, workspace + job->dy_at, 0, 0),
                        workspace + job->transform_at);
  if (task->data.dw) add_to_dw(job, task, index, &block, workspace);
  if (task->data.dx) store_dx(job, task, index, &block, workspace);
}

// The taps of dx's convolution are the weights' in reverse.
static void store_dw(const void *context, const BackwardTask *task, float *workspace) {
  const WinogradBackward *job = context;
  const Tiling *t = &job->tiling;
  const size_t filters = job->forward.dest_c, tap = t->dest_c * filters, side = t->form.taps;
  TilePlace *places = (TilePlace *)(workspace + job->places_at);
  const size_t first = task->x.first - task->group * t->dest_c;
  for (size_t i = 0; i < task->x.count; i++)
    places[i].corner = (side * side - 1) * tap + (first + i) * filters + task->dy.first;
  t->kernels->winograd->to_taps(
      t->form, planes_at(job->du, workspace + job->du_at, 0, 0),
      &(TileResults){task->data.dw, places, task->x.count, task->dy.count, -side * tap, -tap, {0}});
}

static Axis output_axis(const Axis *windows, size_t extent) {
  return forward_axis(extent, windows->count, windows->stride, windows->stride, 1, 0);
}

static Side channels_side(size_t channels, bool whole) {
  const size_t most = whole ? channels : even_piece(channels, MOST_CHANNELS, STRIP_CHANNELS);
  return (Side){channels, size_min(channels, most), STRIP_CHANNELS, 0};
}

static Blockwise cut_into_blocks(WinogradBackward *job, bool has_dx) {
  Tiling *t = &job->tiling;
  Blockwise pass = {.run_block = run_block,
                    .store_dw = store_dw,
                    .context = job,
                    .groups = job->forward.groups,
                    .x = channels_side(t->dest_c, has_dx),
                    .dy = channels_side(t->source_c, has_dx)};
  const size_t tile_floats =
      t->planes * (round_up(pass.x.most, STRIP_CHANNELS) + round_up(pass.dy.most, STRIP_CHANNELS));
  t->blocking =
      nnacl_round_blocking(&t->windows, size_max(BLOCK_FLOATS / tile_floats, FEWEST_TILES));
  const size_t pieces =
      pass.groups * divide_up(t->dest_c, pass.x.most) * divide_up(t->source_c, pass.dy.most);
  pass.blocks = t->blocking.blocks;
  pass.chunks = nnacl_pixel_chunks(pieces, pass.blocks, sweep_pixels(&t->windows) / CHUNK_TILES);
  const TilingCycles cycles = nnacl_tiling_cycles(t);
  pass.dy.cycles = COST_OF_GATHERING * cycles.window;
  pass.x.cycles = pass.dx_cycles = cycles.output;
  pass.product_cycles = cycles.product;
  return pass;
}

void nnacl_winograd_backward(Call *call, const Sweep *s, BackwardData data) {
  Sweep back = sweep_phase(s, 0, 0);
  back.source_norm_grad = data.dy_norm;
  WinogradBackward job = {
      .tiling = nnacl_tiling(call->kernels, &back), .forward = *s, .x_tiles = *s};
  const Tiling *t = &job.tiling;
  job.x_tiles.h = output_axis(&t->windows.h, s->h.source);
  job.x_tiles.w = output_axis(&t->windows.w, s->w.source);
  Blockwise pass = cut_into_blocks(&job, data.dx);
  if (data.dx) job.u = nnacl_transformed_weights(call, t, data.weights);

  const size_t tiles = t->blocking.pixels, xs = pass.x.most, dys = pass.dy.most;
  job.du = nnacl_strips(xs, dys);
  job.dy = nnacl_strips(tiles, dys);
  job.dx = nnacl_strips(tiles, xs);  // takes the place of x, which dW has done with
  job.x = (Planes){NULL, job.dx.plane, STRIP_CHANNELS, round_up(xs, STRIP_CHANNELS)};
  job.du_at = workspace_floats(&pass.workspace, planes_floats(t, job.du));
  job.dy_at = workspace_floats(&pass.workspace, planes_floats(t, job.dy));
  job.x_at = workspace_floats(&pass.workspace, planes_floats(t, job.dx));
  job.places_at = places_workspace(&pass.workspace, size_max(tiles, xs));
  job.transform_at =
      workspace_floats(&pass.workspace, size_max(nnacl_tiles_workspace(t, &t->windows, dys),
                                                 nnacl_tiles_workspace(t, &job.x_tiles, xs)));
  nnacl_blockwise_backward(call, s, &pass, data);
}
