// Depthwise convolution. With a depth multiplier, the input's channels are first repeated to match
// the output's.
#include <string.h>

#include "base/split.h"
#include "copy/copy.h"
#include "depthwise/depthwise.h"
#include "depthwise/kernels.h"
#include "norm/moments.h"
#include "sweep/patch.h"

enum {
  BLOCK_FLOATS = 32768,  // of the source
  PIECE_FLOATS = 4096,   // of dy, which all the taps read while it is in the first-level cache
  FEWEST_PIECE_PIXELS = 36,
  COPYING_TAPS = 5,  // as many take as long as copying a pixel
};

static Blocking source_blocking(const Sweep *s) {
  size_t pixels = BLOCK_FLOATS / size_mul3(s->source_c, s->h.stride, s->w.stride);
  return nnacl_round_blocking(s, size_clamp(pixels, FEWEST_PIECE_PIXELS, MOST_PART_ROWS));
}

// Without a padded copy, the pixels near a row's ends each see other taps, and so go one by one.
static bool repays_padding(const Sweep *s) {
  return is_dense(&s->h) && is_dense(&s->w) && s->w.count >= s->w.taps &&
         size_mul(s->w.taps - 1, sweep_depth(s)) / COPYING_TAPS >= s->w.count;
}

static bool forward_copies(const Sweep *s) { return s->source_norm || repays_padding(s); }

static size_t copied_floats(const Sweep *s, const Blocking *blocking, bool copies) {
  return copies ? nnacl_patch_floats(s, blocking, s->source_c) : 0;
}

static void narrow_axis(Axis *axis, Span positions) {
  axis->origin = axis_start(axis, positions.first);
  axis->count = positions.count;
  axis->dest_first = positions.first;
}

static Patch whole_source(size_t height, size_t width, size_t channels, const float *data) {
  return (Patch){data, height * width * channels, width * channels, channels};
}

// One block as a sweep of its own. Moves `source` to the block's first image or, if it `copies`,
// to a copy with its padding and any norm. Returns the offset of the first image's results.
static size_t narrow_to_block(const Kernels *kernels, Sweep *s, Block block, Span channels,
                              Patch *source, bool copies, float *copy) {
  if (copies) {
    *source = nnacl_patch(kernels, s, &block, source->data, channels, copy);
  } else {
    source->data += block.images.first * source->image + channels.first;
  }
  size_t offset = sweep_dest_offset(s, block.images.first, 0, 0) + channels.first;
  s->batch = block.images.count;
  narrow_axis(&s->h, block.rows);
  narrow_axis(&s->w, block.columns);
  if (!copies) return offset;
  s->w.origin = 0, s->w.source = axis_reach(&s->w, s->w.count);
  // Rows of padding are still left out.
  const Span rows = span_inside(s->h.origin, 1, axis_reach(&s->h, s->h.count), s->h.source);
  source->data += rows.first * source->row;
  s->h.origin = -(ptrdiff_t)rows.first, s->h.source = rows.count;
  return offset;
}

typedef struct {
  const Kernels *kernels;
  Sweep sweep;  // the forward one, if it goes by phases
  SweepData data;
  Blocking blocking;
  Patch source;
  MomentParts moments;
  Split split;
  size_t channels;  // of a task
} Depthwise;

// The arrays then start at the task's first channel. `offset` is that of its results.
static void narrow_to_channels(Depthwise *job, Span channels, size_t offset) {
  job->channels = channels.count;
  job->data.weights += channels.first;
  job->data.dest += offset;
  job->data.epilogue = epilogue_at(job->data.epilogue, channels.first, offset);
}

static void sweep_row(const Depthwise *job, const Sweep *s, size_t image, size_t row,
                      Span columns) {
  size_t channels = s->dest_c, source_row = job->source.row, source_pixel = job->source.pixel;
  size_t end = size_min(columns.first + columns.count, s->w.count);
  AxisRun down = axis_run(&s->h, row);
  DepthwiseRun run = {.channels = job->channels,
                      .taps_h = down.taps.count,
                      .x_pixel = s->w.stride * source_pixel,
                      .x_tap_h = s->h.spacing * source_row,
                      .x_tap_w = s->w.spacing * source_pixel,
                      .y_pixel = s->w.dest_step * channels,
                      .w_tap_h = (ptrdiff_t)((size_t)s->h.weight_step * s->kernel_w * channels),
                      .w_tap_w = (ptrdiff_t)((size_t)s->w.weight_step * channels)};
  for (size_t column = columns.first; column < end; column += run.pixels) {
    AxisRun across = axis_run(&s->w, column);
    size_t at = sweep_dest_offset(s, image, row, column);
    run.pixels = size_min(across.positions, end - column);
    run.taps_w = across.taps.count;
    run.x = job->source.data + image * job->source.image + down.source_first * source_row +
            across.source_first * source_pixel;
    run.w = job->data.weights + sweep_weight_tap(s, down.taps.first, across.taps.first) * channels;
    run.y = job->data.dest + at;
    run.epilogue = epilogue_at(job->data.epilogue, 0, at);
    job->kernels->depthwise->depthwise(&run);
  }
}

static void forward_blocks(const void *context, size_t begin, size_t end, float *workspace) {
  const Depthwise *all = context;
  const bool copies = forward_copies(&all->sweep);
  for (size_t task = begin; task < end; task++) {
    Depthwise job = *all;
    const Part part = nth_part(&job.split, task);
    const Block block = nnacl_nth_block(&job.blocking, part.grid);
    narrow_to_channels(
        &job, part.rows,
        narrow_to_block(job.kernels, &job.sweep, block, part.rows, &job.source, copies, workspace));
    for (size_t image = 0; image < block.images.count; image++) {
      for (size_t row = 0; row < block.rows.count; row++)
        sweep_row(&job, &job.sweep, image, row, (Span){0, block.columns.count});
    }
    if (all->moments.data) {
      take_moment_part(all->kernels, &all->moments, part.grid, all->data.dest,
                       block_pixels(&all->sweep, &block), part.rows);
    }
  }
}

// The positions of the stride phase that has the most.
static Sweep fullest_phase(const Sweep *forward) {
  Sweep phase = *forward;
  phase.h.count = divide_up(forward->h.source, forward->h.stride);
  phase.w.count = divide_up(forward->w.source, forward->w.stride);
  return phase;
}

// A block runs all the phases, which interleave in memory.
static void backward_blocks(const void *context, size_t begin, size_t end,
                            float *workspace UNUSED) {
  const Depthwise *all = context;
  const size_t column_phases = axis_phases(&all->sweep.w),
               phases = axis_phases(&all->sweep.h) * column_phases;
  for (size_t task = begin; task < end; task++) {
    Depthwise job = *all;
    const Part part = nth_part(&job.split, task);
    const Block b = nnacl_nth_block(&job.blocking, part.grid);
    narrow_to_channels(&job, part.rows, part.rows.first);
    job.source.data += part.rows.first;
    for (size_t phase = 0; phase < phases; phase++) {
      Sweep s = sweep_phase(&job.sweep, phase / column_phases, phase % column_phases);
      for (size_t image = b.images.first; image < b.images.first + b.images.count; image++) {
        for (size_t row = b.rows.first; row < size_min(b.rows.first + b.rows.count, s.h.count);
             row++)
          sweep_row(&job, &s, image, row, b.columns);
      }
    }
  }
}

// Cutting the channels costs about as much as a cache line more of each pixel.
static Split split_channels(const Call *call, const Sweep *s, size_t grids, size_t pixels) {
  const double cycles = (double)pixels * (double)(sweep_depth(s) + 6) / 8;
  const Side channels = {s->dest_c, s->dest_c, STRIP_CHANNELS, cycles};
  return split_side(call, grids, channels, STRIP_CHANNELS * cycles);
}

static void run_sweep(Call *call, const Sweep *s, SweepData data, bool backward) {
  if (s->batch == 0) return;
  const Sweep positions = backward ? fullest_phase(s) : *s;
  const Patch source = backward ? whole_source(s->h.count, s->w.count, s->dest_c, data.source)
                                : whole_source(s->h.source, s->w.source, s->dest_c, data.source);
  Depthwise job = {.kernels = call->kernels,
                   .sweep = *s,
                   .data = data,
                   .blocking = source_blocking(&positions),
                   .source = source};
  if (data.moments) job.moments = nnacl_moment_parts(call, job.blocking.blocks, s->dest_c);
  job.split = split_channels(call, s, job.blocking.blocks, job.blocking.pixels);
  nnacl_parallel(call, split_job(backward ? backward_blocks : forward_blocks, &job, &job.split,
                                 copied_floats(s, &job.blocking, !backward && forward_copies(s))));
  if (data.moments) nnacl_merge_moments(call, job.moments, data.moments);
}

// The input gradient. At stride 1 its only phase is one more forward pass, which may pad its
// source.
static void run_phases(Call *call, const Sweep *forward, SweepData data) {
  if (forward->h.stride > 1 || forward->w.stride > 1) {
    run_sweep(call, forward, data, true);
    return;
  }
  const Sweep phase = sweep_phase(forward, 0, 0);
  run_sweep(call, &phase, data, false);
}

typedef struct {
  const float *source, *addend;
  float *dest;
  size_t multiplier;
} Repetition;

static void repeat_values(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Repetition *job = context;
  for (size_t k = 0; k < job->multiplier; k++) {
    for (size_t i = begin; i < end; i++) job->dest[i * job->multiplier + k] = job->source[i];
  }
}

static void add_repeats(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Repetition *job = context;
  for (size_t i = begin; i < end; i++) {
    float sum = job->addend ? job->addend[i] : 0;
    for (size_t k = 0; k < job->multiplier; k++) sum += job->source[i * job->multiplier + k];
    job->dest[i] = sum;
  }
}

static size_t input_values(const Sweep *s) {
  return s->batch * s->h.source * s->w.source * s->source_c;
}

static Sweep without_multiplier(const Sweep *s) {
  Sweep wide = *s;
  wide.source_c = wide.groups = s->dest_c;
  return wide;
}

static const float *repeated_input(Call *call, const Sweep *s, const float *x) {
  size_t multiplier = s->dest_c / s->source_c;
  if (multiplier == 1) return x;
  Repetition job = {x, NULL, nnacl_scratch(call, size_mul(input_values(s), multiplier)),
                    multiplier};
  nnacl_parallel(call, (Job){repeat_values, &job, input_values(s), multiplier, 0});
  return job.dest;
}

void nnacl_depthwise_forward(Call *call, const Sweep *s, SweepData data) {
  Sweep wide = without_multiplier(s);
  data.source = repeated_input(call, s, data.source);
  if (nnacl_goes_by_strips(&wide)) {
    nnacl_forward_strips(call, &wide, data);
  } else {
    run_sweep(call, &wide, data, false);
  }
}

void nnacl_depthwise_grad_input(Call *call, const Sweep *s, SweepData data) {
  size_t multiplier = s->dest_c / s->source_c, length = size_mul(input_values(s), multiplier);
  if (multiplier == 1) {
    run_phases(call, s, data);
    return;
  }
  Sweep wide = without_multiplier(s);
  float *repeats = nnacl_scratch(call, length);
  nnacl_copy(call, NULL, repeats, length);
  run_phases(call, &wide,
             (SweepData){data.source, data.weights, repeats, {NULL, NULL, NO_CLAMP}, NULL});
  Repetition job = {repeats, data.epilogue.addend, data.dest, multiplier};
  nnacl_parallel(call, (Job){add_repeats, &job, input_values(s), multiplier, 0});
}

typedef struct {
  const Kernels *kernels;
  Sweep sweep;
  WeightsGradData data;
  Blocking blocking;
  Patch x;
  size_t chunks, channels;  // of a task
  Split split;
} DepthwiseWeights;

static void sum_taps(const DepthwiseWeights *job, size_t image, size_t r, Span taps, Span rows,
                     Span columns, float *dw) {
  const Sweep *s = &job->sweep;
  size_t channels = s->dest_c, source_row = job->x.row;
  size_t top = (size_t)axis_start(&s->h, rows.first) + r * s->h.spacing;
  size_t left = (size_t)axis_start(&s->w, columns.first) + taps.first * s->w.spacing;
  job->kernels->depthwise->depthwise_taps_grad(&(DepthwiseTaps){
      job->x.data + image * job->x.image + top * source_row + left * job->x.pixel,
      job->data.dy + sweep_dest_offset(s, image, rows.first, columns.first),
      dw + (r * s->w.taps + taps.first) * channels, job->channels, channels, taps.count, rows.count,
      columns.count, s->h.stride * source_row, s->w.stride * job->x.pixel,
      s->w.spacing * job->x.pixel, s->w.dest * channels});
}

// Taps go in threes over the columns that hold all three, and in smaller groups at the edges.
static void sum_rectangle(const DepthwiseWeights *job, size_t image, Span rows, Span columns,
                          float *dw) {
  const Sweep *s = &job->sweep;
  for (size_t first = 0; first < s->w.taps; first += DEPTHWISE_TAPS) {
    Axis group = s->w;
    group.origin += (ptrdiff_t)(first * group.spacing);
    group.taps = size_min(DEPTHWISE_TAPS, s->w.taps - first);
    group.count = columns.first + columns.count;
    for (size_t column = columns.first; column < group.count;) {
      AxisRun run = axis_run(&group, column);
      for (size_t r = 0; r < s->h.taps && run.taps.count; r++) {
        Span down = positions_among(&s->h, rows, r);
        if (down.count)
          sum_taps(job, image, r, (Span){first + run.taps.first, run.taps.count}, down,
                   (Span){column, run.positions}, dw);
      }
      column += run.positions;
    }
  }
}

static void sum_block(DepthwiseWeights job, size_t index, Span channels, float *dw,
                      float *workspace) {
  Sweep *s = &job.sweep;
  const Block block = nnacl_nth_block(&job.blocking, index);
  job.channels = channels.count;
  job.data.dy +=
      narrow_to_block(job.kernels, s, block, channels, &job.x, s->source_norm, workspace);
  Blocking pieces = nnacl_blocking(s, size_max(PIECE_FLOATS / s->dest_c, FEWEST_PIECE_PIXELS));
  for (size_t i = 0; i < pieces.blocks; i++) {
    Block piece = nnacl_nth_block(&pieces, i);
    for (size_t n = 0; n < piece.images.count; n++)
      sum_rectangle(&job, piece.images.first + n, piece.rows, piece.columns, dw);
  }
}

static void sum_chunks(const void *context, size_t begin, size_t end, float *workspace) {
  const DepthwiseWeights *job = context;
  const size_t taps = sweep_depth(&job->sweep), channels = job->sweep.dest_c;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    float *dw = job->data.dw + part.grid * taps * channels + part.rows.first;
    for (size_t tap = 0; tap < taps; tap++)
      memset(dw + tap * channels, 0, part.rows.count * sizeof(float));
    const Span blocks = nth_mixed_share(job->blocking.blocks, job->chunks, part.grid);
    for (size_t i = 0; i < blocks.count; i++)
      sum_block(*job, blocks.first + i, part.rows, dw, workspace);
  }
}

void nnacl_depthwise_grad_weights(Call *call, const Sweep *forward, WeightsGradData data) {
  DepthwiseWeights job = {
      .kernels = call->kernels, .sweep = without_multiplier(forward), .data = data};
  const Sweep *s = &job.sweep;
  job.blocking = source_blocking(s);
  job.chunks = nnacl_pixel_chunks(1, job.blocking.blocks, job.blocking.blocks);
  job.x = whole_source(s->h.source, s->w.source, s->dest_c, repeated_input(call, forward, data.x));
  job.data.dw = nnacl_chunk_gradients(call, s, job.chunks, data.dw);
  job.split = split_channels(call, s, job.chunks, sweep_pixels(s) / job.chunks);
  nnacl_parallel(call, split_job(sum_chunks, &job, &job.split,
                                 copied_floats(s, &job.blocking, s->source_norm)));
  nnacl_add_chunk_gradients(call, s, job.chunks, job.data.dw, data.dw, NO_PARTIALS);
}
