// dW, alone or with dx. dx is a convolution of dy, and dW is taken as that convolution's weight
// gradient, so that both use one transform of dy, and x is read in the tiles in which dx is
// written.
#include "winograd/tiling.h"

enum {
  BLOCK_FLOATS = 32768,
  FEWEST_TILES = 32,
  CHUNK_TILES = 64,    // at least, or adding the chunks would cost too much
  MOST_CHANNELS = 64,  // of x and of dy, in the piece of dW that stays in the cache
};

typedef struct {
  Tiling tiling;  // of dx: its source is dy
  Sweep forward, x_tiles;
  BackwardData data;
  Planes u, du, dy, x, dx;
  size_t x_piece, dy_piece, x_pieces, dy_pieces, chunks;
  size_t du_at, dy_at, x_at, places_at, transform_at;
} WinogradBackward;

typedef struct {
  size_t group;
  Span x, dy;  // channels, counted over all groups
} Piece;

static void store_dx(const WinogradBackward *job, size_t index, const Block *block, Piece piece,
                     BackwardData data, float *workspace) {
  const Tiling *t = &job->tiling;
  float *u = job->u.data + piece.group * planes_floats(t, job->u);
  PlaneProduct p = {planes_at(job->dy, workspace + job->dy_at, 0, 0),
                    planes_at(job->u, u, 0, piece.x.first - piece.group * t->dest_c),
                    planes_at(job->dx, workspace + job->x_at, 0, 0),
                    t->planes,
                    block->pixels,
                    t->source_c,
                    piece.x.count,
                    false,
                    {nnacl_upcoming_outputs(t, index + 1, data.x)}};
  if (data.dy_norm)
    p.upcoming[1] = nnacl_upcoming_source(&t->windows, &t->blocking, index + 1, data.dy_norm->x);
  t->kernels->winograd->multiply_tiles(&p);
  nnacl_store_tiles(t, block, p.c, piece.x, data.dx, (Epilogue){NULL, data.addend, NO_CLAMP},
                    (TilePlace *)(workspace + job->places_at));
  for (size_t i = 0; data.norm_sums && i < runs_per_block(t); i++) {
    const Span run = nnacl_nth_run(t, block, i);
    const size_t channels = job->forward.source_c, at = run.first * channels;
    t->kernels->norm->mask_and_sum(job->forward.source_norm, data.x + at, data.dx + at, run.count,
                                   channels, data.norm_sums);
  }
}

static void run_block(const WinogradBackward *job, size_t index, bool adds, Piece piece,
                      BackwardData data, float *workspace) {
  const Tiling *t = &job->tiling;
  const Block block = nnacl_nth_block(&t->windows, &t->blocking, index);
  PlaneProduct p = {.a = planes_at(job->x, workspace + job->x_at, 0, 0),
                    .b = planes_at(job->dy, workspace + job->dy_at, 0, 0),
                    .c = planes_at(job->du, workspace + job->du_at, 0, 0),
                    .planes = t->planes,
                    .rows = piece.x.count,
                    .depth = block.pixels,
                    .columns = piece.dy.count,
                    .adds = adds};
  float *transform = workspace + job->transform_at;
  nnacl_transform_tiles(t, &t->windows, &block, data.dy, piece.dy, p.b, transform);
  nnacl_transform_tiles(t, &job->x_tiles, &block, data.x, piece.x, p.a, transform);
  if (piece.dy.count == job->forward.dest_c)
    p.upcoming[0] = nnacl_upcoming_source(&t->windows, &t->blocking, index + 1, data.dy);
  if (piece.x.count == job->forward.source_c) {
    p.upcoming[1] = data.dx ? nnacl_upcoming_outputs(t, index, data.dx)
                            : nnacl_upcoming_outputs(t, index + 1, data.x);
  }
  t->kernels->winograd->sum_over_tiles(&p);
  if (data.dx) store_dx(job, index, &block, piece, data, workspace);
}

// The taps of dx's convolution are the weights' in reverse.
static void store_dw(const WinogradBackward *job, Piece piece, float *dw, float *workspace) {
  const Tiling *t = &job->tiling;
  const size_t filters = job->forward.dest_c, tap = t->dest_c * filters, side = t->form.taps;
  TilePlace *places = (TilePlace *)(workspace + job->places_at);
  const size_t first = piece.x.first - piece.group * t->dest_c;
  for (size_t i = 0; i < piece.x.count; i++)
    places[i].corner = (side * side - 1) * tap + (first + i) * filters + piece.dy.first;
  t->kernels->winograd->to_taps(
      t->form, planes_at(job->du, workspace + job->du_at, 0, 0),
      &(TileResults){dw, places, piece.x.count, piece.dy.count, -side * tap, -tap, {0}});
}

static void run_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const WinogradBackward *job = context;
  const Tiling *t = &job->tiling;
  for (size_t task = begin; task < end; task++) {
    const size_t row = task / job->dy_pieces, part = row / job->x_pieces;
    const size_t chunk = part / job->forward.groups, group = part % job->forward.groups;
    Piece piece = {group, nth_piece(t->dest_c, job->x_piece, row % job->x_pieces),
                   nth_piece(t->source_c, job->dy_piece, task % job->dy_pieces)};
    piece.x.first += group * t->dest_c, piece.dy.first += group * t->source_c;
    const BackwardData data = nnacl_backward_chunk(&job->forward, job->data, chunk);
    const Span blocks = nth_share(t->blocking.blocks, job->chunks, chunk);
    for (size_t i = 0; i < blocks.count; i++)
      run_block(job, blocks.first + i, i > 0, piece, data, workspace);
    store_dw(job, piece, data.dw, workspace);
  }
}

static Axis output_axis(const Axis *windows, size_t extent) {
  return forward_axis(extent, windows->count, windows->stride, windows->stride, 1, 0);
}

static void cut_into_tasks(const Call *call, WinogradBackward *job) {
  Tiling *t = &job->tiling;
  job->x_piece = t->dest_c, job->dy_piece = t->source_c;
  if (!job->data.dx) {
    job->x_piece = size_min(t->dest_c, even_piece(t->dest_c, MOST_CHANNELS, STRIP_CHANNELS));
    job->dy_piece = size_min(t->source_c, even_piece(t->source_c, MOST_CHANNELS, STRIP_CHANNELS));
  }
  job->x_pieces = divide_up(t->dest_c, job->x_piece);
  job->dy_pieces = divide_up(t->source_c, job->dy_piece);
  const size_t tile_floats = t->planes * (round_up(job->x_piece, STRIP_CHANNELS) +
                                          round_up(job->dy_piece, STRIP_CHANNELS));
  t->blocking = nnacl_blocking(&t->windows, size_max(BLOCK_FLOATS / tile_floats, FEWEST_TILES));
  job->chunks =
      nnacl_pixel_chunks(job->forward.groups * job->x_pieces * job->dy_pieces,
                         size_min(t->blocking.blocks, sweep_pixels(&t->windows) / CHUNK_TILES));
  if (job->data.dx) return;
  job->x_piece = piece_for_threads(
      call, job->x_piece, job->chunks * job->forward.groups * job->x_pieces * job->dy_pieces);
  job->x_pieces = divide_up(t->dest_c, job->x_piece);
}

void nnacl_winograd_backward(Call *call, const Sweep *s, BackwardData data) {
  Sweep back = sweep_phase(s, 0, 0);
  back.source_norm_grad = data.dy_norm;
  WinogradBackward job = {
      .tiling = nnacl_tiling(call->kernels, &back), .forward = *s, .x_tiles = *s, .data = data};
  const Tiling *t = &job.tiling;
  job.x_tiles.h = output_axis(&t->windows.h, s->h.source);
  job.x_tiles.w = output_axis(&t->windows.w, s->w.source);
  cut_into_tasks(call, &job);
  job.data = nnacl_backward_chunks(call, s, job.chunks, data);
  if (data.dx) job.u = nnacl_transformed_weights(call, t, data.weights);

  const size_t tiles = t->blocking.pixels;
  job.du = nnacl_strips(job.x_piece, job.dy_piece);
  job.dy = nnacl_strips(tiles, job.dy_piece);
  job.dx = nnacl_strips(tiles, job.x_piece);  // takes the place of x, which dW has done with
  job.x = (Planes){NULL, job.dx.plane, STRIP_CHANNELS, round_up(job.x_piece, STRIP_CHANNELS)};
  size_t workspace = 0;
  job.du_at = workspace_floats(&workspace, planes_floats(t, job.du));
  job.dy_at = workspace_floats(&workspace, planes_floats(t, job.dy));
  job.x_at = workspace_floats(&workspace, planes_floats(t, job.dx));
  job.places_at = places_workspace(&workspace, size_max(tiles, job.x_piece));
  job.transform_at =
      workspace_floats(&workspace, size_max(nnacl_tiles_workspace(t, &t->windows, job.dy_piece),
                                            nnacl_tiles_workspace(t, &job.x_tiles, job.x_piece)));
  const size_t cycles = size_mul4(sweep_pixels(&t->windows) / job.chunks + 4, t->planes,
                                  job.x_piece + 16, job.dy_piece + 16) /
                        24;
  nnacl_parallel(call, (Job){run_tasks, &job, job.chunks * s->groups * job.x_pieces * job.dy_pieces,
                             cycles, workspace});
  nnacl_add_backward_chunks(call, s, job.chunks, job.data, data);
}
