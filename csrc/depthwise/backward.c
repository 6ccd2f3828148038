// A depthwise convolution's whole backward pass, in one trip over its input.
#include <string.h>

#include "depthwise/depthwise.h"
#include "depthwise/kernels.h"
#include "sweep/blockwise.h"
#include "sweep/patch.h"

enum {
  BLOCK_FLOATS = 32768,  // of dx
  FEWEST_PIXELS = 36,
  WANTED_BLOCKS = 16,  // at least, since threads that share a block cut its channels, which is slow
  CUTTING_CHANNELS = 64,  // whose work takes as long as a cut costs
  PIECE_PIXELS = 64,      // whose cache lines stay in the first level from one vector to the next
};

typedef struct {
  const Kernels *kernels;
  Sweep forward, hull;
  Blocking blocking;
  size_t patch_at, x_offsets_at, dy_offsets_at;
} DepthwiseBackwardJob;

// The window over dy that holds the windows of all the stride phases.
static Axis hull_of_phases(const Axis *forward) {
  ptrdiff_t first = PTRDIFF_MAX, end = PTRDIFF_MIN;
  for (size_t i = 0; i < axis_phases(forward); i++) {
    Axis phase = axis_phase(forward, i);
    if (phase.origin < first) first = phase.origin;
    if (phase.origin + (ptrdiff_t)phase.taps > end) end = phase.origin + (ptrdiff_t)phase.taps;
  }
  Axis hull = forward_axis(forward->count, divide_up(forward->source, forward->stride), 1,
                           (size_t)(end - first), 1, 0);
  hull.origin = first;
  return hull;
}

// Large kernels go a few taps at a time, each adding to the dx of those before.
static void run_taps(const DepthwiseBackwardJob *job, const Sweep *phase, DepthwiseBackward all) {
  for (size_t r = 0; r < phase->h.taps; r += DEPTHWISE_TAPS) {
    for (size_t c = 0; c < phase->w.taps; c += DEPTHWISE_TAPS) {
      DepthwiseBackward some = all;
      size_t tap = sweep_weight_tap(phase, r, c) * phase->dest_c;
      some.taps_h = size_min(DEPTHWISE_TAPS, phase->h.taps - r);
      some.taps_w = size_min(DEPTHWISE_TAPS, phase->w.taps - c);
      some.dy += r * all.dy_row + c * all.dy_pixel;
      some.w += tap, some.dw += tap;
      if (r + c > 0) some.addend = all.dx, some.ahead_step = 0;
      if (r + some.taps_h < phase->h.taps || c + some.taps_w < phase->w.taps) some.norm_sums = NULL;
      job->kernels->depthwise->depthwise_backward(&some);
    }
  }
}

static void run_phase(const DepthwiseBackwardJob *job, const Sweep *phase, Block block,
                      const Patch *dy, const BackwardTask *task, size_t *ahead, float *workspace) {
  block.rows = span_below(block.rows, phase->h.count);
  block.columns = span_below(block.columns, phase->w.count);
  block.pixels = block.images.count * block.rows.count * block.columns.count;
  if (block.pixels == 0) return;
  size_t *x_offsets = (size_t *)(workspace + job->x_offsets_at),
         *dy_offsets = (size_t *)(workspace + job->dy_offsets_at);
  nnacl_dest_offsets(phase, &block, x_offsets);
  nnacl_window_offsets(phase, &block, dy, dy_offsets);
  const size_t channels = phase->dest_c, piece = even_piece(block.pixels, PIECE_PIXELS, 1);
  const BackwardData *data = &task->data;
  const size_t c = task->x.first;
  const Affine norm =
      job->forward.source_norm ? affine_from(job->forward.source_norm, c) : (Affine){0};
  DepthwiseBackward run = {
      .x = data->x + c,
      .dy = dy->data + (size_t)(phase->h.origin - job->hull.h.origin) * dy->row +
            (size_t)(phase->w.origin - job->hull.w.origin) * dy->pixel,
      .w = data->weights + c,
      .addend = data->addend ? data->addend + c : NULL,
      .dx = data->dx + c,
      .dw = data->dw + c,
      .norm_sums = data->norm_sums ? data->norm_sums + c : NULL,
      .norm = job->forward.source_norm ? &norm : NULL,
      .channels = task->x.count,
      .dy_row = dy->row,
      .dy_pixel = dy->pixel,
      .sums_apart = channels,
      .w_tap_h = (ptrdiff_t)((size_t)phase->h.weight_step * phase->kernel_w * channels),
      .w_tap_w = (ptrdiff_t)((size_t)phase->w.weight_step * channels),
      .ahead_step = task->x.count == channels ? job->kernels->lanes : 0};
  for (size_t first = 0; first < block.pixels; first += piece) {
    run.x_offsets = x_offsets + first, run.dy_offsets = dy_offsets + first;
    run.pixels = size_min(piece, block.pixels - first);
    run.ahead = *ahead;
    *ahead += run.pixels * channels;
    run_taps(job, phase, run);
  }
}

// Where to start prefetching x and dx: a piece on or, since phases interleave, a whole block on.
static size_t first_upcoming(const Sweep *s, const Block *block) {
  size_t phases = s->h.stride * s->w.stride;
  size_t row = block->images.first * s->h.source + block->rows.first * s->h.stride;
  size_t distance =
      phases > 1 ? block->pixels * phases : even_piece(block->pixels, PIECE_PIXELS, 1);
  return (row * s->w.source + block->columns.first * s->w.stride + distance) * s->source_c;
}

static void run_block(const void *context, const BackwardTask *task, size_t index,
                      float *workspace) {
  const DepthwiseBackwardJob *job = context;
  const Sweep *s = &job->forward;
  for (size_t tap = 0; !task->adds && tap < sweep_depth(s); tap++)
    memset(task->data.dw + tap * s->dest_c + task->x.first, 0, task->x.count * sizeof(float));
  const Block block = nnacl_nth_block(&job->blocking, index);
  const Patch dy = nnacl_patch(job->kernels, &job->hull, &block, task->data.dy, task->x,
                               workspace + job->patch_at);
  size_t ahead = first_upcoming(s, &block);
  for (size_t r = 0; r < s->h.stride; r++) {
    for (size_t c = 0; c < s->w.stride; c++) {
      Sweep phase = sweep_phase(s, r, c);
      run_phase(job, &phase, block, &dy, task, &ahead, workspace);
    }
  }
}

void nnacl_depthwise_backward(Call *call, const Sweep *s, BackwardData data) {
  DepthwiseBackwardJob job = {.kernels = call->kernels, .forward = *s, .hull = *s};
  job.hull.h = hull_of_phases(&s->h);
  job.hull.w = hull_of_phases(&s->w);
  job.hull.source_norm = NULL;
  job.hull.source_norm_grad = data.dy_norm;
  size_t pixels = BLOCK_FLOATS / size_mul3(s->dest_c, s->h.stride, s->w.stride), workspace = 0;
  pixels = size_min(pixels, divide_up(sweep_pixels(&job.hull), WANTED_BLOCKS));
  job.blocking = nnacl_round_blocking(&job.hull, size_max(pixels, FEWEST_PIXELS));
  job.patch_at =
      workspace_floats(&workspace, nnacl_patch_floats(&job.hull, &job.blocking, s->dest_c));
  job.x_offsets_at = workspace_table(&workspace, job.blocking.pixels);
  job.dy_offsets_at = workspace_table(&workspace, job.blocking.pixels);
  const size_t blocks = job.blocking.blocks;
  const double cycles =
      (double)job.blocking.pixels * (double)(sweep_depth(s) + 4 * s->h.stride * s->w.stride) / 4;
  // dy's channels go with x's. A task with only some of them cannot fetch ahead.
  const Blockwise pass = {.run_block = run_block,
                          .context = &job,
                          .groups = 1,
                          .blocks = blocks,
                          .chunks = nnacl_pixel_chunks(1, blocks, blocks),
                          .workspace = workspace,
                          .x = {s->dest_c, s->dest_c, NARROWEST_CHANNELS, cycles},
                          .dy = {1, 1, 1, CUTTING_CHANNELS * cycles}};
  nnacl_blockwise_backward(call, s, &pass, data);
}
