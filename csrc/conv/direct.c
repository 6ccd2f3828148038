// Direct convolution, forward and for dx: pixels are the product's rows, taps and source channels
// its depth, and result channels its columns.
#include "base/split.h"
#include "conv/conv.h"
#include "norm/moments.h"
#include "sweep/pooled.h"

enum {
  DEPTH_PIECE = 256,     // keeps a panel of weights in the first-level cache
  BLOCK_FLOATS = 16384,  // of source and result together
  FEWEST_PIXELS = 96,
  MOST_PIXELS = 768,
  ONE_BLOCK_PIXELS = 192,
  MOST_COLUMNS = 256,
  PIXEL_MULTIPLE = 12,
  MOST_UNPACKED_FLOATS = 8192,  // of weights; the tiles would wait long for more to arrive
};

typedef struct {
  const Kernels *kernels;
  Sweep sweep;
  SweepData data;
  Blocking blocking;
  size_t depth, columns;  // of one group
  size_t depth_piece, depth_pieces;
  Split split;  // its rows are the groups or, if there is one, a block's pixels
  // With several blocks, the weights are packed once for all. With one, each task packs its own
  // just before use, which spares a trip through memory.
  float *packed;
  bool reads_unpacked;  // the weights serve as they lie
  MomentParts moments;
  size_t phase, phases;  // its place among those that run in one job
  size_t patch_at, weights_at, unpooled_at, a_rows_at, c_rows_at, a_steps_at;
} Direct;

// Points the product at these of one group's weights.
static void find_weights(const Direct *job, size_t group, Span steps, Span columns, float *room,
                         Product *product) {
  if (job->reads_unpacked) {
    product->b = job->data.weights + steps.first * job->columns + columns.first;
    product->b_down = job->columns;
  } else if (job->packed) {
    const size_t row = round_up(job->columns, job->kernels->lanes);
    product->b =
        job->packed + (group * job->depth + steps.first) * row + columns.first * steps.count;
  } else {
    nnacl_pack_weights(job->kernels, &job->sweep, job->data.weights, group, steps, columns, room);
    product->b = room;
  }
}

static void take_block_moments(const void *context, size_t index, Span channels) {
  const Direct *job = context;
  const Block block = nnacl_nth_block(&job->blocking, index);
  take_moment_part(job->kernels, &job->moments, index, job->data.dest,
                   block_pixels(&job->sweep, &block), channels);
}

static bool cuts_blocks(const Direct *job) {
  return job->sweep.groups == 1 && job->split.rows.pieces > 1;
}

// Stride phases share out the memory in which their blocks interleave.
static Upcoming upcoming_dest(const Direct *job, size_t index) {
  const Sweep *s = &job->sweep;
  if (job->phases == 1 || index >= job->blocking.blocks)
    return nnacl_upcoming_dest(s, &job->blocking, index, job->data.dest);
  const Block block = nnacl_nth_block(&job->blocking, index);
  const Upcoming all = {job->data.dest + block_dest_offset(s, &block),
                        block.pixels * job->phases * s->dest_c};
  const size_t left = (size_t)(job->data.dest + dest_length(s, s->batch) - all.data);
  return upcoming_share((Upcoming){all.data, size_min(all.length, left)}, job->phases, job->phase);
}

static void convolve_part(const Direct *job, Part part, float *workspace) {
  const Sweep *s = &job->sweep;
  const size_t index = part.grid;
  const Block block = nnacl_nth_block(&job->blocking, index);
  const Span groups = s->groups > 1 ? part.rows : (Span){0, 1}, columns = part.columns;
  const Span pixels = s->groups > 1 ? (Span){0, block.pixels} : span_below(part.rows, block.pixels);
  if (pixels.count == 0) return;
  Upcoming source = {0}, dest = {0};
  if (job->split.rows.pieces == 1 && columns.first == 0)
    source = nnacl_upcoming_source(s, &job->blocking, index + 1, job->data.source);
  if (job->split.rows.pieces * job->split.columns.pieces == 1) dest = upcoming_dest(job, index + 1);
  size_t channels = s->source_c / s->groups;
  size_t *a_rows = (size_t *)(workspace + job->a_rows_at),
         *c_rows = (size_t *)(workspace + job->c_rows_at);
  size_t *a_steps = (size_t *)(workspace + job->a_steps_at);
  Patch patch = nnacl_patch(job->kernels, s, &block, job->data.source,
                            (Span){groups.first * channels, groups.count * channels},
                            workspace + job->patch_at);
  nnacl_window_offsets(s, &block, &patch, a_rows);
  float *unpooled = workspace + job->unpooled_at;
  if (s->dest_pool) {
    strided_offsets(0, columns.count, block.pixels, c_rows);
  } else {
    nnacl_dest_offsets(s, &block, c_rows);
  }
  for (size_t piece = 0; piece < job->depth_pieces; piece++) {
    Span steps = nth_piece(job->depth, job->depth_piece, piece);
    nnacl_tap_offsets(s, &patch, steps, a_steps);
    for (size_t g = 0; g < groups.count; g++) {
      size_t group = groups.first + g, channel = group * job->columns + columns.first;
      size_t shares = job->depth_pieces * groups.count, share = piece * groups.count + g;
      Product product = {
          patch.data + g * channels,
          NULL,
          s->dest_pool ? unpooled : job->data.dest + channel,
          a_rows + pixels.first,
          a_steps,
          c_rows + pixels.first,
          pixels.count,
          steps.count,
          columns.count,
          epilogue_at(job->data.epilogue, channel, channel),
          {upcoming_share(source, shares, share), upcoming_share(dest, shares, share)},
          0,
          may_pair_steps(channels, job->depth, job->columns)};
      find_weights(job, group, steps, columns, workspace + job->weights_at, &product);
      if (piece > 0) product.epilogue.bias = NULL, product.epilogue.addend = product.c;
      if (piece + 1 < job->depth_pieces) product.epilogue.clamp = NO_CLAMP;
      job->kernels->matmul->multiply(&product);
    }
  }
  if (s->dest_pool)
    nnacl_pool_block(job->kernels, s->dest_pool, &block, columns, unpooled, job->data.dest);
  if (!job->moments.data || cuts_blocks(job)) return;
  const size_t together = columns.count == job->columns ? groups.count : 1;
  for (size_t g = groups.first; g < groups.first + groups.count; g += together) {
    take_block_moments(job, index,
                       (Span){g * job->columns + columns.first, together * columns.count});
  }
}

static void convolve_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Direct *job = context;
  for (size_t task = begin; task < end; task++)
    convolve_part(job, nth_part(&job->split, task), workspace);
}

static Work work_of(const Call *call, const Direct *job) {
  const Sweep *s = &job->sweep;
  const size_t pixels = job->blocking.pixels, panel = job->kernels->panel;
  const double steps = (double)job->depth + 8, product = steps / 2 / (double)job->kernels->lanes;
  const double copying = (double)nnacl_patch_floats(s, &job->blocking, s->source_c / s->groups) / 4;
  const size_t two_vectors = size_min(panel, size_max(2 * job->kernels->lanes, 16));
  const size_t unit =
      job->blocking.blocks > 1 ? panel : column_unit(call, job->columns, two_vectors);
  Side columns = {job->columns, even_piece(job->columns, MOST_COLUMNS, panel), unit, 0};
  const double column = steps * (job->blocking.blocks > 1 ? .125 : .5),
               pixel = 4 + steps / (job->blocking.blocks > 1 ? 16 : 4);
  const double start = 300 + 2 * (double)pixels;
  if (s->groups > 1) {
    const Side groups = {s->groups, s->groups, 1, copying + (double)pixels * pixel};
    return (Work){job->blocking.blocks, groups, columns, (double)pixels * product + column, start};
  }
  // A block that is cut needs another job for its moments. Two threads never gain by that.
  const size_t threads = call_threads(call), each = threads <= 2 ? 1 : job->data.moments ? 2 : 4;
  const bool is_ample = job->blocking.blocks * divide_up(job->columns, panel) >= each * threads;
  columns.cycles = column;
  return (Work){job->blocking.blocks,
                {pixels, pixels, is_ample || s->dest_pool ? pixels : PIXEL_MULTIPLE, pixel},
                columns,
                product,
                start + copying};
}

static bool has_taps_in_order(const Axis *axis) {
  return axis->first_weight == 0 && axis->weight_step == 1;
}

// A plan has room for the packing, since it cannot know where the weights will lie.
static bool weights_serve_unpacked(const Call *call, const Sweep *s, const float *weights) {
  return !call->planning && weights_length(s) <= MOST_UNPACKED_FLOATS && !s->transposed &&
         s->groups == 1 && s->w.taps == s->kernel_w && has_taps_in_order(&s->h) &&
         has_taps_in_order(&s->w) &&
         serves_unpacked(call->kernels, &(Patch){.data = weights, .pixel = s->dest_c}, s->dest_c);
}

// Packs the weights too. Gives the workspace.
static size_t plan(Call *call, const Sweep *s, SweepData data, Direct *planned) {
  Direct job = {.kernels = call->kernels,
                .sweep = *s,
                .data = data,
                .depth = sweep_depth(s),
                .columns = s->dest_c / s->groups,
                .phases = 1,
                .reads_unpacked = weights_serve_unpacked(call, s, data.weights)};
  size_t pixels = size_clamp(BLOCK_FLOATS / (s->source_c + s->dest_c), FEWEST_PIXELS, MOST_PIXELS);
  job.blocking =
      nnacl_round_blocking(s, sweep_pixels(s) <= ONE_BLOCK_PIXELS ? ONE_BLOCK_PIXELS : pixels);
  if (s->dest_pool) job.blocking = nnacl_whole_windows(s, job.blocking);
  job.depth_piece = even_piece(job.depth, DEPTH_PIECE, 16);
  job.depth_pieces = divide_up(job.depth, job.depth_piece);
  if (data.moments) job.moments = nnacl_moment_parts(call, job.blocking.blocks, s->dest_c);
  const Work work = work_of(call, &job);
  size_t workspace = 0;
  if (job.blocking.blocks == 1) {
    job.weights_at = workspace_floats(&workspace, job.depth_piece * work.columns.most);
  } else if (!job.reads_unpacked) {
    job.packed = nnacl_packed_weights(call, s, data.weights, job.depth_piece);
  }
  if (s->dest_pool)
    job.unpooled_at = workspace_floats(&workspace, job.blocking.pixels * work.columns.most);
  job.patch_at = workspace_floats(&workspace, nnacl_patch_floats(s, &job.blocking, s->source_c));
  job.a_rows_at = workspace_table(&workspace, job.blocking.pixels);
  job.c_rows_at = workspace_table(&workspace, job.blocking.pixels);
  job.a_steps_at = workspace_table(&workspace, job.depth_piece);
  job.split = nnacl_split(call, work);
  *planned = job;
  return workspace;
}

void nnacl_direct(Call *call, const Sweep *s, SweepData data) {
  Direct job;
  const size_t workspace = plan(call, s, data, &job);
  nnacl_parallel(call, split_job(convolve_tasks, &job, &job.split, workspace));
  if (!data.moments) return;
  if (cuts_blocks(&job))
    nnacl_take_block_moments(call, (BlockMoments){take_block_moments, &job, job.blocking.blocks,
                                                  job.blocking.pixels, s->dest_c});
  nnacl_merge_moments(call, job.moments, data.moments);
}

typedef struct {
  Direct each[PHASES_AT_ONCE];
  size_t count, items;
} Phases;

// An item has the same share of each phase's tasks, and so one part of dy and of dx.
static void convolve_phases(const void *context, size_t begin, size_t end, float *workspace) {
  const Phases *job = context;
  for (size_t item = begin; item < end; item++) {
    for (const Direct *phase = job->each; phase < job->each + job->count; phase++) {
      const Span tasks = nth_mixed_share(phase->split.tasks, job->items, item);
      convolve_tasks(phase, tasks.first, tasks.first + tasks.count, workspace);
    }
  }
}

void nnacl_direct_phases(Call *call, const Sweep *phases, size_t count, SweepData data) {
  Phases job = {.count = count, .items = 1};
  const size_t used = call->used;
  size_t workspace = 0, cycles = 0;
  for (size_t i = 0; i < count; i++) {
    workspace = size_max(workspace, plan(call, &phases[i], data, &job.each[i]));
    job.each[i].phase = i, job.each[i].phases = count;
    const Split *split = &job.each[i].split;
    job.items = size_max(job.items, split->tasks);
    cycles = size_add(cycles, size_mul(split->tasks, split->task_cycles));
  }
  nnacl_parallel(call, (Job){convolve_phases, &job, job.items, cycles / job.items, workspace});
  call->used = used;
}
