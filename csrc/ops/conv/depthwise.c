// Depthwise convolution. With a depth multiplier, the input's channels are first repeated to match
// the output's.
#include <string.h>

#include "ops/conv/conv.h"
#include "ops/copy.h"

enum { SEGMENT_FLOATS = 2048 };  // of dy, which all the taps read while it is in cache

typedef struct {
  const Kernels *kernels;
  Sweep sweep;  // the forward one
  SweepData data;
  bool backward;
  size_t rows, segments, segment;  // tasks in an image
} Depthwise;

static void sweep_row(const Depthwise *job, const Sweep *s, size_t image, size_t row,
                      Span columns) {
  size_t channels = s->dest_c, source_row = s->w.source * channels;
  size_t end = size_min(columns.first + columns.count, s->w.count);
  AxisRun down = axis_run(&s->h, row);
  DepthwiseRun run = {.channels = channels,
                      .taps_h = down.taps.count,
                      .x_pixel = s->w.stride * channels,
                      .x_tap_h = s->h.spacing * source_row,
                      .x_tap_w = s->w.spacing * channels,
                      .y_pixel = s->w.dest_step * channels,
                      .w_tap_h = (ptrdiff_t)((size_t)s->h.weight_step * s->kernel_w * channels),
                      .w_tap_w = (ptrdiff_t)((size_t)s->w.weight_step * channels)};
  for (size_t column = columns.first; column < end; column += run.pixels) {
    AxisRun across = axis_run(&s->w, column);
    size_t at = sweep_dest_offset(s, image, row, column);
    run.pixels = size_min(across.positions, end - column);
    run.taps_w = across.taps.count;
    run.x = job->data.source + (image * s->h.source + down.source_first) * source_row +
            across.source_first * channels;
    run.w = job->data.weights + sweep_weight_tap(s, down.taps.first, across.taps.first) * channels;
    run.y = job->data.dest + at;
    run.epilogue = epilogue_at(job->data.epilogue, 0, at);
    job->kernels->depthwise(&run);
  }
}

// For dx a task runs all the phases, which interleave in memory.
static void sweep_tasks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Depthwise *job = context;
  size_t row_phases = job->backward ? axis_phases(&job->sweep.h) : 1;
  size_t column_phases = job->backward ? axis_phases(&job->sweep.w) : 1;
  for (size_t task = begin; task < end; task++) {
    size_t line = task / job->segments, image = line / job->rows, row = line % job->rows;
    Span columns = {task % job->segments * job->segment, job->segment};
    for (size_t r = 0; r < row_phases; r++) {
      for (size_t c = 0; c < column_phases; c++) {
        Sweep s = job->backward ? sweep_phase(&job->sweep, r, c) : job->sweep;
        if (row < s.h.count) sweep_row(job, &s, image, row, columns);
      }
    }
  }
}

static void run_sweep(Call *call, const Sweep *s, SweepData data, bool backward) {
  size_t rows = backward ? divide_up(s->h.source, s->h.stride) : s->h.count;
  size_t columns = backward ? divide_up(s->w.source, s->w.stride) : s->w.count;
  size_t segment = even_piece(columns, 256, 4);
  Depthwise job = {call->kernels, *s, data, backward, rows, divide_up(columns, segment), segment};
  size_t cycles = 200 + size_mul3(segment, sweep_depth(s), s->dest_c) / 8;
  nnacl_parallel(call, (Job){sweep_tasks, &job, s->batch * rows * job.segments, cycles, 0});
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
  run_sweep(call, &wide, data, false);
}

void nnacl_depthwise_grad_input(Call *call, const Sweep *s, SweepData data) {
  size_t multiplier = s->dest_c / s->source_c, length = size_mul(input_values(s), multiplier);
  if (multiplier == 1) {
    run_sweep(call, s, data, true);
    return;
  }
  Sweep wide = without_multiplier(s);
  float *repeats = nnacl_scratch(call, length);
  nnacl_copy(call, NULL, repeats, length);
  run_sweep(call, &wide, (SweepData){data.source, data.weights, repeats, {NULL, NULL, NO_CLAMP}},
            true);
  Repetition job = {repeats, data.epilogue.addend, data.dest, multiplier};
  nnacl_parallel(call, (Job){add_repeats, &job, input_values(s), multiplier, 0});
}

typedef struct {
  const Kernels *kernels;
  Sweep sweep;
  WeightsGradData data;
  size_t row_piece, column_piece, row_pieces, column_pieces, chunks;
} DepthwiseWeights;

// The positions among `positions` at which a tap lies inside the source.
static Span positions_of_tap(const Axis *axis, Span positions, size_t tap, size_t *source_first) {
  ptrdiff_t start = axis_start(axis, positions.first) + (ptrdiff_t)(tap * axis->spacing);
  Span inside = span_inside(start, axis->stride, positions.count, axis->source);
  *source_first = (size_t)start + inside.first * axis->stride;
  return (Span){positions.first + inside.first, inside.count};
}

static void sum_rectangle(const DepthwiseWeights *job, size_t image, Span rows, Span columns,
                          float *dw) {
  const Sweep *s = &job->sweep;
  size_t channels = s->dest_c, source_row = s->w.source * channels, top, left;
  for (size_t r = 0; r < s->h.taps; r++) {
    Span down = positions_of_tap(&s->h, rows, r, &top);
    for (size_t c = 0; c < s->w.taps && down.count; c++) {
      Span across = positions_of_tap(&s->w, columns, c, &left);
      if (across.count == 0) continue;
      job->kernels->depthwise_tap_grad(
          &(DepthwiseTap){job->data.x + (image * s->h.source + top) * source_row + left * channels,
                          job->data.dy + sweep_dest_offset(s, image, down.first, across.first),
                          dw + (r * s->w.taps + c) * channels, channels, down.count, across.count,
                          s->h.stride * source_row, s->w.stride * channels, s->w.count * channels});
    }
  }
}

static void sum_chunks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const DepthwiseWeights *job = context;
  const Sweep *s = &job->sweep;
  size_t length = sweep_depth(s) * s->dest_c;
  for (size_t chunk = begin; chunk < end; chunk++) {
    float *dw = memset(job->data.dw + chunk * length, 0, length * sizeof(float));
    Span pieces = nth_share(s->batch * job->row_pieces * job->column_pieces, job->chunks, chunk);
    for (size_t piece = pieces.first; piece < pieces.first + pieces.count; piece++) {
      size_t rest = piece / job->column_pieces;
      sum_rectangle(job, rest / job->row_pieces,
                    nth_piece(s->h.count, job->row_piece, rest % job->row_pieces),
                    nth_piece(s->w.count, job->column_piece, piece % job->column_pieces), dw);
    }
  }
}

void nnacl_depthwise_grad_weights(Call *call, const Sweep *forward, WeightsGradData data) {
  DepthwiseWeights job = {
      .kernels = call->kernels, .sweep = without_multiplier(forward), .data = data};
  const Sweep *s = &job.sweep;
  size_t pixels = size_max(SEGMENT_FLOATS / s->dest_c, 14);
  job.column_piece = even_piece(s->w.count, pixels, 1);
  job.column_pieces = divide_up(s->w.count, job.column_piece);
  job.row_piece = even_piece(s->h.count, pixels / job.column_piece, 1);
  job.row_pieces = divide_up(s->h.count, job.row_piece);
  job.chunks = nnacl_pixel_chunks(
      1, size_min(s->batch * job.row_pieces * job.column_pieces, sweep_pixels(s) / 24));
  job.data.x = repeated_input(call, forward, data.x);
  job.data.dw = nnacl_chunk_gradients(call, s, job.chunks, data.dw);
  size_t cycles = size_mul3(sweep_pixels(s) / job.chunks, sweep_depth(s), s->dest_c) / 6;
  nnacl_parallel(call, (Job){sum_chunks, &job, job.chunks, cycles, 0});
  nnacl_add_chunk_gradients(call, s, job.chunks, job.data.dw, data.dw);
}
