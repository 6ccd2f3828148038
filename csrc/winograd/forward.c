// The forward pass, or dx alone. The smaller operand is transformed once, for all threads, and the
// other piece by piece, just before it is used.
#include "norm/moments.h"
#include "winograd/tiling.h"
#include "winograd/winograd.h"

enum {
  // Where the weights are shared.
  BLOCK_FLOATS = 32768,
  FEWEST_TILES = 24,
  FEWEST_TASK_TILES = 8,
  // Where the source is.
  SHARED_BLOCK_TILES = 96,
  SHARED_CHANNELS = 64,
  DEPTH_PIECE = 32,
  COLUMN_PIECE = 64,
};

typedef struct {
  Tiling tiling;
  SweepData data;
  Planes u, v, m;  // with data where all threads share them
  MomentParts moments;
  size_t depth_piece;
  Split split;  // of the channels and of the lines, in each group of each block
  size_t operand_at, m_at, places_at, transform_at, unpooled_at;
} Winograd;

static Planes shared_tiles(const Winograd *job, size_t block_and_group, size_t channel) {
  return planes_at(job->v, job->v.data + block_and_group * planes_floats(&job->tiling, job->v), 0,
                   channel);
}

static void transform_source(const void *context, size_t begin, size_t end, float *workspace) {
  const Winograd *job = context;
  const Tiling *t = &job->tiling;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    const size_t groups = t->pixels.groups;
    const Block block = nnacl_nth_block(&t->blocking, part.grid / groups);
    const Span channels = {part.grid % groups * t->source_c + part.rows.first, part.rows.count};
    nnacl_transform_tiles(t, &t->windows, &block, job->data.source, channels,
                          shared_tiles(job, part.grid, part.rows.first), workspace);
  }
}

static bool cuts_blocks(const Winograd *job) { return job->split.columns.pieces > 1; }

// A block's lines are its images or, if it has only one, its rows of tiles.
static size_t block_lines(const Blocking *b) { return b->images > 1 ? b->images : b->rows; }

static Block some_lines(const Blocking *blocking, Block block, Span lines) {
  Span *all = blocking->images > 1 ? &block.images : &block.rows;
  *all = (Span){all->first + lines.first, span_below(lines, all->count).count};
  block.pixels = block.images.count * block.rows.count * block.columns.count;
  return block;
}

static void take_block_moments(const void *context, size_t index, Span channels) {
  const Winograd *job = context;
  const Tiling *t = &job->tiling;
  const Block block = nnacl_nth_block(&t->blocking, index);
  for (size_t run = 0; run < runs_per_block(t); run++) {
    take_moment_part(t->kernels, &job->moments, index * runs_per_block(t) + run, job->data.dest,
                     nnacl_nth_run(t, &block, run), channels);
  }
}

static void convolve_part(const Winograd *job, Part part, float *workspace) {
  const Tiling *t = &job->tiling;
  const size_t index = part.grid / t->pixels.groups, group = part.grid % t->pixels.groups;
  const Span columns = part.rows;
  Block block = nnacl_nth_block(&t->blocking, index);
  if (cuts_blocks(job)) block = some_lines(&t->blocking, block, part.columns);
  if (block.pixels == 0) return;
  float *operand = workspace + job->operand_at, *transform = workspace + job->transform_at;
  PlaneProduct p = {.c = planes_at(job->m, workspace + job->m_at, 0, 0),
                    .planes = t->planes,
                    .rows = block.pixels,
                    .columns = columns.count,
                    .fetches_a = job->v.data};
  for (size_t first = 0; first < t->source_c; first += p.depth, p.adds = true) {
    p.depth = size_min(job->depth_piece, t->source_c - first);
    if (job->v.data) {
      p.a = shared_tiles(job, index * t->pixels.groups + group, first);
      p.b = planes_at(job->u, operand, 0, 0);
      nnacl_transform_taps(t, job->data.weights, group, (Span){first, p.depth}, columns, p.b,
                           transform);
    } else {
      p.a = planes_at(job->v, operand, 0, 0);
      p.b = planes_at(job->u, job->u.data + group * planes_floats(t, job->u), 0, columns.first);
      nnacl_transform_tiles(t, &t->windows, &block, job->data.source,
                            (Span){group * t->source_c, p.depth}, p.a, transform);
    }
    if (!job->v.data && columns.count == t->dest_c && !cuts_blocks(job)) {
      p.upcoming[0] = upcoming_share(
          nnacl_upcoming_source(&t->windows, &t->blocking, index + 1, job->data.source),
          t->pixels.groups, group);
      if (group == 0) p.upcoming[1] = nnacl_upcoming_outputs(t, index, job->data.dest);
    }
    t->kernels->winograd->multiply_tiles(&p);
  }
  const Span channels = {group * t->dest_c + columns.first, columns.count};
  TilePlace *places = (TilePlace *)(workspace + job->places_at);
  if (t->pixels.dest_pool) {
    nnacl_pool_tiles(t, &block, p.c, channels, job->data, places, workspace + job->unpooled_at);
    return;
  }
  nnacl_store_tiles(t, &block, p.c, channels, job->data.dest, job->data.epilogue, places);
  if (job->moments.data && !cuts_blocks(job)) take_block_moments(job, index, channels);
}

static void convolve_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Winograd *job = context;
  for (size_t task = begin; task < end; task++)
    convolve_part(job, nth_part(&job->split, task), workspace);
}

static Side result_channels(const Tiling *t, size_t most) {
  const TilingCycles cycles = nnacl_tiling_cycles(t);
  return (Side){t->dest_c, most, STRIP_CHANNELS,
                (double)t->source_c * cycles.product + cycles.output};
}

// Cutting the channels repeats the source's transform, and narrows the tiles. Cutting the lines
// has more tasks read the weights, and needs another job for the moments.
static Work work_of_blocks(const Call *call, const Tiling *t) {
  const TilingCycles cycles = nnacl_tiling_cycles(t);
  const size_t grids = t->blocking.blocks * t->pixels.groups, lines = block_lines(&t->blocking);
  const size_t fewest = divide_up(FEWEST_TASK_TILES * lines, t->blocking.pixels);
  const size_t threads = call_threads(call);
  const bool is_ample = threads <= 2 || grids >= 4 * threads;
  const double depth = (double)t->source_c, share = 1 / (double)lines;
  const double broadcasts = BROADCAST_VECTORS * (double)t->kernels->lanes * cycles.product;
  Side channels = result_channels(t, t->dest_c);
  const double cell = channels.cycles * share;
  channels.cycles = depth * (double)t->planes / 16;
  return (Work){
      grids,
      channels,
      {lines, lines, is_ample ? lines : fewest, depth * (cycles.window + broadcasts) * share},
      cell,
      500};
}

static void share_weights(Call *call, Winograd *job, size_t *workspace) {
  Tiling *t = &job->tiling;
  const size_t tile_floats =
      t->planes * (round_up(t->source_c, STRIP_CHANNELS) + round_up(t->dest_c, STRIP_CHANNELS));
  t->blocking =
      nnacl_round_blocking(&t->windows, size_max(BLOCK_FLOATS / tile_floats, FEWEST_TILES));
  job->depth_piece = t->source_c;
  job->u = nnacl_transformed_weights(call, t, job->data.weights);
  job->v = nnacl_strips(t->blocking.pixels, t->source_c);
  job->operand_at = workspace_floats(workspace, planes_floats(t, job->v));
  job->transform_at =
      workspace_floats(workspace, nnacl_tiles_workspace(t, &t->windows, t->source_c));
  job->split = nnacl_split(call, work_of_blocks(call, t));
}

static void share_source(Call *call, Winograd *job, size_t *workspace) {
  Tiling *t = &job->tiling;
  t->blocking = nnacl_blocking(&t->windows, SHARED_BLOCK_TILES);
  job->depth_piece = DEPTH_PIECE;
  job->v = nnacl_strips(t->blocking.pixels, t->source_c);
  const size_t parts = t->blocking.blocks * t->pixels.groups;
  const TilingCycles cycles = nnacl_tiling_cycles(t);
  job->v.data = nnacl_scratch(call, size_mul(parts, planes_floats(t, job->v)));
  job->split = split_side(
      call, parts, (Side){t->source_c, SHARED_CHANNELS, STRIP_CHANNELS, cycles.window}, 1000);
  nnacl_parallel(call, split_job(transform_source, job, &job->split,
                                 nnacl_tiles_workspace(t, &t->windows, SHARED_CHANNELS)));
  job->u = nnacl_strips(DEPTH_PIECE, COLUMN_PIECE);
  job->operand_at = workspace_floats(workspace, planes_floats(t, job->u));
  job->transform_at = workspace_floats(workspace, nnacl_taps_workspace(t));
  job->split = split_side(call, parts, result_channels(t, COLUMN_PIECE),
                          (double)t->source_c * cycles.window / 2);
}

void nnacl_winograd(Call *call, const Sweep *s, SweepData data) {
  Winograd job = {.tiling = nnacl_tiling(call->kernels, s), .data = data};
  const Tiling *t = &job.tiling;
  size_t workspace = 0;
  const bool few_tiles = sweep_pixels(&t->windows) <= t->dest_c && t->dest_c > COLUMN_PIECE;
  (few_tiles ? share_source : share_weights)(call, &job, &workspace);
  job.m = nnacl_strips(t->blocking.pixels, job.split.rows.piece);
  job.m_at = workspace_floats(&workspace, planes_floats(t, job.m));
  job.places_at = places_workspace(&workspace, t->blocking.pixels);
  const size_t pixels = t->blocking.pixels * t->form.outputs * t->form.outputs;
  if (s->dest_pool)
    job.unpooled_at = workspace_floats(&workspace, size_mul(pixels, job.split.rows.piece));
  if (data.moments)
    job.moments = nnacl_moment_parts(call, t->blocking.blocks * runs_per_block(t), s->dest_c);
  nnacl_parallel(call, split_job(convolve_tasks, &job, &job.split, workspace));
  if (!data.moments) return;
  if (cuts_blocks(&job))
    nnacl_take_block_moments(
        call, (BlockMoments){take_block_moments, &job, t->blocking.blocks, pixels, s->dest_c});
  nnacl_merge_moments(call, job.moments, data.moments);
}
