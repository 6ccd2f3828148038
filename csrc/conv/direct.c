// Direct convolution, forward and for dx: pixels are the product's rows, taps and source channels
// its depth, and result channels its columns.
#include "conv/patch.h"
#include "norm/moments.h"

enum {
  DEPTH_PIECE = 256,     // keeps a panel of weights in the first-level cache
  BLOCK_FLOATS = 16384,  // of source and result together
  FEWEST_PIXELS = 96,
  MOST_PIXELS = 768,
  ONE_BLOCK_PIXELS = 192,
  MOST_COLUMNS = 256,
};

typedef struct {
  const Kernels *kernels;
  Sweep sweep;
  SweepData data;
  Blocking blocking;
  size_t depth, columns;  // of one group
  size_t depth_piece, column_piece, group_piece;
  size_t depth_pieces, column_pieces, group_pieces;
  // With several blocks, the weights are packed once for all. With one, each task packs its own
  // just before use, which spares a trip through memory.
  float *packed;
  MomentParts moments;
  size_t patch_at, weights_at, a_rows_at, c_rows_at, a_steps_at;
} Direct;

static float *packed_weights(const Direct *job, size_t group, Span steps, Span columns) {
  size_t row = round_up(job->columns, job->kernels->lanes);
  return job->packed + (group * job->depth + steps.first) * row + columns.first * steps.count;
}

static void pack_tasks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Direct *job = context;
  for (size_t task = begin; task < end; task++) {
    size_t rest = task / job->column_pieces, group = rest / job->depth_pieces;
    Span steps = nth_piece(job->depth, job->depth_piece, rest % job->depth_pieces);
    Span columns = nth_piece(job->columns, job->column_piece, task % job->column_pieces);
    nnacl_pack_weights(job->kernels, &job->sweep, job->data.weights, group, steps, columns,
                       packed_weights(job, group, steps, columns));
  }
}

static void convolve_block(const Direct *job, size_t index, Span groups, Span columns,
                           float *workspace) {
  const Sweep *s = &job->sweep;
  const Block pixels = nnacl_nth_block(s, &job->blocking, index), *block = &pixels;
  Upcoming source = {0}, dest = {0};
  if (job->group_pieces == 1 && columns.first == 0)
    source = nnacl_upcoming_source(s, &job->blocking, index + 1, job->data.source);
  if (job->group_pieces * job->column_pieces == 1)
    dest = nnacl_upcoming_dest(s, &job->blocking, index + 1, job->data.dest);
  size_t channels = s->source_c / s->groups;
  size_t *a_rows = (size_t *)(workspace + job->a_rows_at),
         *c_rows = (size_t *)(workspace + job->c_rows_at);
  size_t *a_steps = (size_t *)(workspace + job->a_steps_at);
  Patch patch = nnacl_patch(job->kernels, s, block, job->data.source,
                            (Span){groups.first * channels, groups.count * channels},
                            workspace + job->patch_at);
  nnacl_window_offsets(s, block, &patch, a_rows);
  nnacl_dest_offsets(s, block, c_rows);
  for (size_t piece = 0; piece < job->depth_pieces; piece++) {
    Span steps = nth_piece(job->depth, job->depth_piece, piece);
    nnacl_tap_offsets(s, &patch, steps, a_steps);
    for (size_t g = 0; g < groups.count; g++) {
      size_t group = groups.first + g, channel = group * job->columns + columns.first;
      size_t shares = job->depth_pieces * groups.count, share = piece * groups.count + g;
      float *b =
          job->packed ? packed_weights(job, group, steps, columns) : workspace + job->weights_at;
      if (!job->packed)
        nnacl_pack_weights(job->kernels, s, job->data.weights, group, steps, columns, b);
      Product product = {
          patch.data + g * channels,
          b,
          job->data.dest + channel,
          a_rows,
          a_steps,
          c_rows,
          block->pixels,
          steps.count,
          columns.count,
          epilogue_at(job->data.epilogue, channel, channel),
          {upcoming_share(source, shares, share), upcoming_share(dest, shares, share)}};
      if (piece > 0) product.epilogue.bias = NULL, product.epilogue.addend = product.c;
      if (piece + 1 < job->depth_pieces) product.epilogue.clamp = NO_CLAMP;
      job->kernels->matmul->multiply(&product);
    }
  }
  const size_t together = columns.count == job->columns ? groups.count : 1;
  for (size_t g = groups.first; job->moments.data && g < groups.first + groups.count;
       g += together) {
    take_moment_part(job->kernels, &job->moments, index, job->data.dest, block_pixels(s, block),
                     (Span){g * job->columns + columns.first, together * columns.count});
  }
}

static void convolve_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Direct *job = context;
  for (size_t task = begin; task < end; task++) {
    size_t rest = task / job->column_pieces;
    convolve_block(job, rest / job->group_pieces,
                   nth_piece(job->sweep.groups, job->group_piece, rest % job->group_pieces),
                   nth_piece(job->columns, job->column_piece, task % job->column_pieces),
                   workspace);
  }
}

static void cut_into_tasks(Direct *job, size_t tasks) {
  const Sweep *s = &job->sweep;
  size_t pixels = size_clamp(BLOCK_FLOATS / (s->source_c + s->dest_c), FEWEST_PIXELS, MOST_PIXELS);
  job->blocking =
      nnacl_blocking(s, sweep_pixels(s) <= ONE_BLOCK_PIXELS ? ONE_BLOCK_PIXELS : pixels);
  size_t splits = divide_up(tasks, job->blocking.blocks);
  job->group_piece = divide_up(s->groups, splits);
  job->group_pieces = divide_up(s->groups, job->group_piece);
  size_t columns = divide_up(job->columns, divide_up(splits, job->group_pieces));
  size_t widest = even_piece(job->columns, MOST_COLUMNS, job->kernels->panel);
  job->column_piece =
      size_min(widest, size_max(columns / job->kernels->panel, 1) * job->kernels->panel);
  job->column_pieces = divide_up(job->columns, job->column_piece);
  job->depth_piece = even_piece(job->depth, DEPTH_PIECE, 16);
  job->depth_pieces = divide_up(job->depth, job->depth_piece);
}

void nnacl_direct(Call *call, const Sweep *s, SweepData data) {
  Direct job = {.kernels = call->kernels,
                .sweep = *s,
                .data = data,
                .depth = sweep_depth(s),
                .columns = s->dest_c / s->groups};
  cut_into_tasks(&job, wanted_tasks(call));
  if (data.moments) job.moments = nnacl_moment_parts(call, job.blocking.blocks, s->dest_c);
  size_t piece_floats = job.depth_piece * job.column_piece, workspace = 0;
  if (job.blocking.blocks > 1) {
    job.packed = nnacl_scratch(
        call, size_mul3(s->groups, job.depth, round_up(job.columns, call->kernels->lanes)));
    nnacl_parallel(call, (Job){pack_tasks, &job, s->groups * job.depth_pieces * job.column_pieces,
                               piece_floats / 2, 0});
  } else {
    job.weights_at = workspace_floats(&workspace, piece_floats);
  }
  job.patch_at = workspace_floats(
      &workspace,
      nnacl_patch_floats(s, &job.blocking, job.group_piece * (s->source_c / s->groups)));
  job.a_rows_at = workspace_table(&workspace, job.blocking.pixels);
  job.c_rows_at = workspace_table(&workspace, job.blocking.pixels);
  job.a_steps_at = workspace_table(&workspace, job.depth_piece);
  size_t cycles =
      size_mul4(job.blocking.pixels + 4, job.depth + 8, job.column_piece, job.group_piece) / 16;
  nnacl_parallel(
      call, (Job){convolve_tasks, &job, job.blocking.blocks * job.group_pieces * job.column_pieces,
                  cycles, workspace});
  if (data.moments) nnacl_merge_moments(call, job.moments, data.moments);
}
