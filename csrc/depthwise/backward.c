// A depthwise convolution's whole backward pass, in one trip over its input.
#include <string.h>

#include "depthwise/depthwise.h"
#include "depthwise/strip.h"
#include "sweep/blockwise.h"

enum {
  WANTED_BLOCKS = 16,  // at least, since threads that share a block cut its channels, which is slow
  CUTTING_CHANNELS = 64,  // whose work takes as long as a cut costs
  PIECE_PIXELS = 64,      // whose lines stay in the first-level cache for all vectors and taps
};

typedef struct {
  const Kernels *kernels;
  Sweep forward, hull;
  Blocking blocking;
  size_t copy_at, phases_at, offsets_at;
} DepthwiseBackwardJob;

// A block's pixels in one stride phase, and all the taps that reach them.
typedef struct {
  const size_t *x_offsets, *copy_offsets;
  const float *copy;
  size_t pixels, taps_h, taps_w, first_weight;
  ptrdiff_t w_tap_h, w_tap_w;
} Phase;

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

// `offsets` has room for two tables of the block's pixels.
static Phase phase_of(const DepthwiseBackwardJob *job, const Sweep *s, Block block, const Patch *dy,
                      size_t *offsets) {
  block.rows = span_below(block.rows, s->h.count);
  block.columns = span_below(block.columns, s->w.count);
  block.pixels = block.images.count * block.rows.count * block.columns.count;
  nnacl_dest_offsets(s, &block, offsets);
  nnacl_window_offsets(s, &block, dy, offsets + block.pixels);
  return (Phase){.x_offsets = offsets,
                 .copy_offsets = offsets + block.pixels,
                 .copy = dy->data + (size_t)(s->h.origin - job->hull.h.origin) * dy->row +
                         (size_t)(s->w.origin - job->hull.w.origin) * dy->pixel,
                 .pixels = block.pixels,
                 .taps_h = s->h.taps,
                 .taps_w = s->w.taps,
                 .first_weight = sweep_weight_tap(s, 0, 0) * s->dest_c,
                 .w_tap_h = (ptrdiff_t)((size_t)s->h.weight_step * s->kernel_w * s->dest_c),
                 .w_tap_w = (ptrdiff_t)((size_t)s->w.weight_step * s->dest_c)};
}

// Large kernels go a few taps at a time, each adding to the dx of those before.
static void run_taps(const Kernels *kernels, const BackwardData *data, const Phase *phase,
                     DepthwiseBackward *run, const Strip *strip) {
  for (size_t r = 0; r < phase->taps_h; r += DEPTHWISE_TAPS) {
    for (size_t c = 0; c < phase->taps_w; c += DEPTHWISE_TAPS) {
      const size_t tap =
          phase->first_weight + r * (size_t)phase->w_tap_h + c * (size_t)phase->w_tap_w;
      run->taps_h = size_min(DEPTHWISE_TAPS, phase->taps_h - r);
      run->taps_w = size_min(DEPTHWISE_TAPS, phase->taps_w - c);
      run->copy = phase->copy + r * run->copy_row + c * STRIP_CHANNELS;
      run->w = data->weights + tap, run->dw = data->dw + tap;
      run->addend = r + c > 0 ? data->dx : data->addend;
      const bool is_last = r + run->taps_h == phase->taps_h && c + run->taps_w == phase->taps_w;
      run->norm_sums = is_last ? data->norm_sums : NULL;
      kernels->depthwise->depthwise_backward(run, strip);
    }
  }
}

static void run_phase(const Kernels *kernels, const BackwardData *data, const Phase *phase,
                      DepthwiseBackward *run, const Strip *strip) {
  run->w_tap_h = phase->w_tap_h, run->w_tap_w = phase->w_tap_w;
  for (size_t first = 0; first < phase->pixels; first += run->pixels) {
    const size_t left = phase->pixels - first;
    run->pixels = left < PIECE_PIXELS + PIECE_PIXELS / 2 ? left : PIECE_PIXELS;
    run->x_offsets = phase->x_offsets + first, run->copy_offsets = phase->copy_offsets + first;
    run_taps(kernels, data, phase, run, strip);
  }
}

static void run_block(const void *context, const BackwardTask *task, size_t index,
                      float *workspace) {
  const DepthwiseBackwardJob *job = context;
  const Kernels *kernels = job->kernels;
  const Sweep *s = &job->forward;
  const BackwardData *data = &task->data;
  for (size_t tap = 0; !task->adds && tap < sweep_depth(s); tap++)
    memset(data->dw + tap * s->dest_c + task->x.first, 0, task->x.count * sizeof(float));
  const Block block = nnacl_nth_block(&job->blocking, index);
  Patch dy;
  const Gathering gathering =
      start_gathering(&job->hull, &block, data->dy, workspace + job->copy_at, &dy);
  Phase *phases = (Phase *)(workspace + job->phases_at);
  const size_t count = s->h.stride * s->w.stride;
  size_t *offsets = (size_t *)(workspace + job->offsets_at), pixels = 0;
  for (size_t i = 0; i < count; pixels += phases[i++].pixels) {
    const Sweep phase = sweep_phase(s, i / s->w.stride, i % s->w.stride);
    phases[i] = phase_of(job, &phase, block, &dy, offsets + 2 * pixels);
  }
  // The taps' loop has more time to ask for dy than the copying has, if dy is laid out like x.
  const bool is_like_x = s->h.count == s->h.source && s->w.count == s->w.source;
  const float *coming_dy = is_like_x ? data->dy : data->x;
  DepthwiseBackward run = {.x = data->x,
                           .coming = {data->x, data->dx, coming_dy,
                                      is_like_x && data->dy_norm ? data->dy_norm->x : coming_dy},
                           .dx = data->dx,
                           .norm = s->source_norm,
                           .channels = s->dest_c,
                           .copy_row = dy.row};
  for (size_t done = 0; done < task->x.count; done += STRIP_CHANNELS) {
    Strip strip = strip_at(task->x, done, block.pixels * s->dest_c, pixels * s->dest_c);
    if (is_like_x) strip.copied_ahead = 0;
    kernels->depthwise->gather(&gathering, &strip);
    for (size_t i = 0; i < count; i++) run_phase(kernels, data, &phases[i], &run, &strip);
  }
}

void nnacl_depthwise_backward(Call *call, const Sweep *s, BackwardData data) {
  DepthwiseBackwardJob job = {.kernels = call->kernels, .forward = *s, .hull = *s};
  job.hull.h = hull_of_phases(&s->h);
  job.hull.w = hull_of_phases(&s->w);
  job.hull.source_norm = NULL;
  job.hull.source_norm_grad = data.dy_norm;
  const size_t share = divide_up(sweep_pixels(&job.hull), WANTED_BLOCKS);
  job.blocking = nnacl_round_blocking(
      &job.hull, size_clamp(share, FEWEST_STRIP_PIXELS, strip_block_pixels(s)));
  size_t workspace = 0;
  const size_t phases = size_mul(s->h.stride, s->w.stride);
  job.copy_at = workspace_floats(&workspace, strip_floats(&job.hull, &job.blocking));
  job.phases_at = workspace_floats(&workspace, size_mul(phases, sizeof(Phase) / sizeof(float)));
  job.offsets_at = workspace_table(&workspace, size_mul3(2, phases, job.blocking.pixels));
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
                          .x = {s->dest_c, s->dest_c, STRIP_CHANNELS, cycles},
                          .dy = {1, 1, 1, CUTTING_CHANNELS * cycles}};
  nnacl_blockwise_backward(call, s, &pass, data);
}
