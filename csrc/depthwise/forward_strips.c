// The forward pass with 3x3 taps, strip by strip. It takes the results' moments in registers.
#include "base/split.h"
#include "depthwise/depthwise.h"
#include "depthwise/strip.h"

typedef struct {
  const Kernels *kernels;
  Sweep sweep;
  SweepData data;
  Blocking blocking;
  MomentParts moments;
  Split split;
  size_t copy_at, offsets_at;
} ForwardStrips;

static void convolve_block(const ForwardStrips *job, size_t index, Span channels,
                           float *workspace) {
  const Sweep *s = &job->sweep;
  const Block block = nnacl_nth_block(&job->blocking, index);
  Patch copy;
  const Gathering gathering =
      start_gathering(s, &block, job->data.source, workspace + job->copy_at, &copy);
  size_t *offsets = (size_t *)(workspace + job->offsets_at);
  nnacl_window_offsets(s, &block, &copy, offsets);
  const size_t at = block_dest_offset(s, &block), floats = block.pixels * s->dest_c;
  const StripConvolution convolution = {
      .copy = copy.data,
      .weights = job->data.weights,
      .offsets = offsets,
      .y = job->data.dest + at,
      .moments = job->moments.data ? nth_moment_part(&job->moments, index) : NULL,
      .pixels = block.pixels,
      .channels = s->dest_c,
      .copy_row = copy.row,
      .epilogue = epilogue_at(job->data.epilogue, 0, at)};
  for (size_t done = 0; done < channels.count; done += STRIP_CHANNELS) {
    const Strip strip = strip_at(channels, done, floats * s->h.stride * s->w.stride, floats);
    job->kernels->depthwise->gather(&gathering, &strip);
    job->kernels->depthwise->convolve_strip(&convolution, &strip);
  }
}

static void convolve_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const ForwardStrips *job = context;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    convolve_block(job, part.grid, part.rows, workspace);
  }
}

static bool has_three_taps(const Axis *axis) {
  return axis->taps == DEPTHWISE_TAPS && axis->spacing == 1 && axis->stride <= DEPTHWISE_TAPS;
}

// Without a norm the source needs no copy, and is read faster in the order of memory.
bool nnacl_goes_by_strips(const Sweep *s) {
  return s->source_norm && has_three_taps(&s->h) && has_three_taps(&s->w);
}

void nnacl_forward_strips(Call *call, const Sweep *s, SweepData data) {
  if (s->batch == 0) return;
  ForwardStrips job = {.kernels = call->kernels,
                       .sweep = *s,
                       .data = data,
                       .blocking = nnacl_round_blocking(s, strip_block_pixels(s))};
  size_t workspace = 0;
  job.copy_at = workspace_floats(&workspace, strip_floats(s, &job.blocking));
  job.offsets_at = workspace_table(&workspace, job.blocking.pixels);
  if (data.moments) job.moments = nnacl_moment_parts(call, job.blocking.blocks, s->dest_c);
  const double cycles = (double)(job.blocking.pixels * (3 + s->h.stride * s->w.stride)) / 4;
  const Side channels = {s->dest_c, s->dest_c, STRIP_CHANNELS, cycles};
  job.split = split_side(call, job.blocking.blocks, channels, STRIP_CHANNELS * cycles);
  nnacl_parallel(call, split_job(convolve_tasks, &job, &job.split, workspace));
  if (data.moments) nnacl_merge_moments(call, job.moments, data.moments);
}
