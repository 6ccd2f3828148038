// A depthwise convolution's whole backward pass, in one trip over its input.
#include <string.h>

#include "conv/patch.h"
#include "depthwise/kernels.h"

enum {
  BLOCK_FLOATS = 32768,  // of dx
  FEWEST_PIXELS = 36,
  PIECE_PIXELS = 64,  // whose cache lines stay in the first level from one vector to the next
};

typedef struct {
  const Kernels *kernels;
  Sweep forward, hull;
  BackwardData data;
  Blocking blocking;
  size_t chunks, patch_at, x_offsets_at, dy_offsets_at;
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

static Span within(Span positions, size_t count) {
  return (Span){positions.first,
                size_min(positions.count, count - size_min(count, positions.first))};
}

// Large kernels go a few taps at a time, each adding to the dx of those before.
static void run_taps(const DepthwiseBackwardJob *job, const Sweep *phase, DepthwiseBackward all) {
  for (size_t r = 0; r < phase->h.taps; r += DEPTHWISE_TAPS) {
    for (size_t c = 0; c < phase->w.taps; c += DEPTHWISE_TAPS) {
      DepthwiseBackward some = all;
      size_t tap = sweep_weight_tap(phase, r, c) * all.channels;
      some.taps_h = size_min(DEPTHWISE_TAPS, phase->h.taps - r);
      some.taps_w = size_min(DEPTHWISE_TAPS, phase->w.taps - c);
      some.dy += r * all.dy_row + c * all.channels;
      some.w += tap, some.dw += tap;
      if (r + c > 0) some.addend = all.dx, some.ahead_step = 0;
      if (r + some.taps_h < phase->h.taps || c + some.taps_w < phase->w.taps) some.norm_sums = NULL;
      job->kernels->depthwise->depthwise_backward(&some);
    }
  }
}

static void run_phase(const DepthwiseBackwardJob *job, const Sweep *phase, Block block,
                      const Patch *dy, BackwardData data, size_t *ahead, float *workspace) {
  block.rows = within(block.rows, phase->h.count);
  block.columns = within(block.columns, phase->w.count);
  block.pixels = block.images.count * block.rows.count * block.columns.count;
  if (block.pixels == 0) return;
  size_t *x_offsets = (size_t *)(workspace + job->x_offsets_at),
         *dy_offsets = (size_t *)(workspace + job->dy_offsets_at);
  nnacl_dest_offsets(phase, &block, x_offsets);
  nnacl_window_offsets(phase, &block, dy, dy_offsets);
  const size_t channels = phase->dest_c, piece = even_piece(block.pixels, PIECE_PIXELS, 1);
  DepthwiseBackward run = {
      .x = data.x,
      .dy = dy->data + (size_t)(phase->h.origin - job->hull.h.origin) * dy->row +
            (size_t)(phase->w.origin - job->hull.w.origin) * channels,
      .w = data.weights,
      .addend = data.addend,
      .dx = data.dx,
      .dw = data.dw,
      .norm_sums = data.norm_sums,
      .norm = job->forward.source_norm,
      .channels = channels,
      .dy_row = dy->row,
      .w_tap_h = (ptrdiff_t)((size_t)phase->h.weight_step * phase->kernel_w * channels),
      .w_tap_w = (ptrdiff_t)((size_t)phase->w.weight_step * channels),
      .ahead_step = job->kernels->lanes};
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

static void run_block(const DepthwiseBackwardJob *job, size_t index, BackwardData data,
                      float *workspace) {
  const Sweep *s = &job->forward;
  const Block block = nnacl_nth_block(&job->hull, &job->blocking, index);
  const Patch dy = nnacl_patch(job->kernels, &job->hull, &block, data.dy, (Span){0, s->dest_c},
                               workspace + job->patch_at);
  size_t ahead = first_upcoming(s, &block);
  for (size_t r = 0; r < s->h.stride; r++) {
    for (size_t c = 0; c < s->w.stride; c++) {
      Sweep phase = sweep_phase(s, r, c);
      run_phase(job, &phase, block, &dy, data, &ahead, workspace);
    }
  }
}

static void run_chunks(const void *context, size_t begin, size_t end, float *workspace) {
  const DepthwiseBackwardJob *job = context;
  for (size_t chunk = begin; chunk < end; chunk++) {
    BackwardData data = nnacl_backward_chunk(&job->forward, job->data, chunk);
    memset(data.dw, 0, weights_length(&job->forward) * sizeof(float));
    Span blocks = nth_share(job->blocking.blocks, job->chunks, chunk);
    for (size_t i = 0; i < blocks.count; i++) run_block(job, blocks.first + i, data, workspace);
  }
}

void nnacl_depthwise_backward(Call *call, const Sweep *s, BackwardData data) {
  DepthwiseBackwardJob job = {.kernels = call->kernels, .forward = *s, .hull = *s};
  job.hull.h = hull_of_phases(&s->h);
  job.hull.w = hull_of_phases(&s->w);
  job.hull.source_norm = NULL;
  job.hull.source_norm_grad = data.dy_norm;
  size_t pixels = BLOCK_FLOATS / size_mul3(s->dest_c, s->h.stride, s->w.stride), workspace = 0;
  job.blocking = nnacl_blocking(&job.hull, size_max(pixels, FEWEST_PIXELS));
  job.chunks = nnacl_pixel_chunks(1, job.blocking.blocks);
  job.data = nnacl_backward_chunks(call, s, job.chunks, data);
  job.patch_at =
      workspace_floats(&workspace, nnacl_patch_floats(&job.hull, &job.blocking, s->dest_c));
  job.x_offsets_at = workspace_table(&workspace, job.blocking.pixels);
  job.dy_offsets_at = workspace_table(&workspace, job.blocking.pixels);
  size_t cycles = size_mul3(sweep_pixels(s) / job.chunks, sweep_depth(s), s->dest_c) / 4;
  nnacl_parallel(call, (Job){run_chunks, &job, job.chunks, cycles, workspace});
  nnacl_add_backward_chunks(call, s, job.chunks, job.data, data);
}
