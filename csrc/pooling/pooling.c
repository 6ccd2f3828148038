// Max and average pooling. The forward pass is split by output row and the backward pass by input
// row, so overlapping windows never share a result between threads.
#include <string.h>

#include "base/axis.h"
#include "net/operations.h"
#include "pooling/kernels.h"

typedef struct {
  const Kernels *kernels;
  size_t batch, channels, pad_bottom, pad_right;
  bool count_padding, maximum;
  Axis h, w;
  Clamp clamp;
  const float *source, *saved_winners;
  float *dest, *winners;
} Pool;

static size_t counted_taps(const Pool *pool, const Axis *axis, size_t pad_after, size_t position,
                           AxisRun run) {
  if (!pool->count_padding) return run.taps.count;
  return size_min(axis->taps,
                  (size_t)((ptrdiff_t)(axis->source + pad_after) - axis_start(axis, position)));
}

static bool covers_once(const Axis *axis) {
  return axis->taps == axis->stride && axis_start(axis, axis->count) >= (ptrdiff_t)axis->source;
}

static bool windows_tile(const Pool *pool) {
  return covers_once(&pool->h) && covers_once(&pool->w);
}

// Visits one row of windows, over the rows `taps` of each, in runs that see the same columns.
static void pool_row(const Pool *pool, bool backward, size_t image, size_t row, Span taps) {
  size_t channels = pool->channels, x_row = pool->w.source * channels;
  size_t top = (size_t)axis_start(&pool->h, row) + taps.first;
  size_t counted_rows =
      counted_taps(pool, &pool->h, pool->pad_bottom, row, axis_run(&pool->h, row));
  PoolRun run = {.channels = channels,
                 .taps_h = taps.count,
                 .x_pixel = pool->w.stride * channels,
                 .x_row = x_row,
                 .window_w = pool->w.taps,
                 .alone = windows_tile(pool),
                 .clamp = pool->clamp};
  for (size_t column = 0; column < pool->w.count; column += run.pixels) {
    AxisRun across = axis_run(&pool->w, column);
    run.pixels = across.positions;
    run.taps_w = across.taps.count;
    run.first_tap = 1 + taps.first * pool->w.taps + across.taps.first;
    run.scale =
        1 / (float)(counted_rows * counted_taps(pool, &pool->w, pool->pad_right, column, across));
    size_t in = (image * pool->h.source + top) * x_row + across.source_first * channels;
    size_t out = ((image * pool->h.count + row) * pool->w.count + column) * channels;
    if (pool->maximum && backward) {
      pool->kernels->pooling->max_pool_grad(&run, pool->source + out, pool->saved_winners + out,
                                            pool->dest + in);
    } else if (pool->maximum) {
      pool->kernels->pooling->max_pool(&run, pool->source + in, pool->dest + out,
                                       pool->winners ? pool->winners + out : NULL);
    } else if (backward) {
      pool->kernels->pooling->average_pool_grad(&run, pool->source + out, pool->dest + in);
    } else {
      pool->kernels->pooling->average_pool(&run, pool->source + in, pool->dest + out);
    }
  }
}

static void forward_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Pool *pool = context;
  for (size_t line = begin; line < end; line++) {
    size_t row = line % pool->h.count;
    pool_row(pool, false, line / pool->h.count, row, axis_run(&pool->h, row).taps);
  }
}

static void backward_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Pool *pool = context;
  const Axis *h = &pool->h;
  size_t x_row = pool->w.source * pool->channels;
  for (size_t line = begin; line < end; line++) {
    if (!windows_tile(pool)) memset(pool->dest + line * x_row, 0, x_row * sizeof(float));
    ptrdiff_t y = (ptrdiff_t)(line % h->source);
    Span rows = span_inside(h->origin + (ptrdiff_t)h->taps - 1 - y, h->stride, h->count, h->taps);
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
      pool_row(pool, true, line / h->source, row, (Span){(size_t)(y - axis_start(h, row)), 1});
    }
  }
}

// dims: size, count, window, stride, pad before, pad after
static Axis axis_argument(Call *call, const size_t *d) {
  size_t last_start = size_mul(d[1] - 1, d[3]);
  require(call, d[0] && d[1] && d[3] && d[4] < d[2] &&
                    size_max(d[2], size_max(d[3], d[5])) <= INT32_MAX &&
                    last_start < size_add(d[0], d[4]));
  return forward_axis(d[0], d[1], d[3], d[2], 1, d[4]);
}

// The dims of all four operations: batch, channels, both axes, whether padding counts.
static void run_pool(Call *call, const Arguments *args, bool maximum, bool backward) {
  const size_t *d = args->dims;
  const Buffer *b = args->buffers;
  Pool pool = {.kernels = call->kernels,
               .batch = d[0],
               .channels = d[1],
               .h = axis_argument(call, d + 2),
               .pad_bottom = d[7],
               .w = axis_argument(call, d + 8),
               .pad_right = d[13],
               .count_padding = d[14],
               .maximum = maximum,
               .clamp = clamp_argument(args)};
  size_t window = size_mul(pool.h.taps, pool.w.taps);
  size_t in = size_mul4(pool.batch, pool.h.source, pool.w.source, pool.channels);
  size_t out = size_mul4(pool.batch, pool.h.count, pool.w.count, pool.channels);
  pool.source = input(call, &b[0], backward ? out : in);
  pool.dest = output(call, &b[1], backward ? in : out);
  if (maximum && backward) pool.saved_winners = input(call, &b[2], out);
  if (maximum && !backward) pool.winners = optional_output(call, &b[2], out);
  if (!require(call, window < INT32_MAX) || pool.batch == 0) return;
  size_t rows = pool.batch * (backward ? pool.h.source : pool.h.count);
  nnacl_parallel(call, (Job){backward ? backward_rows : forward_rows, &pool, rows,
                             size_mul(out, window) / rows / 4, 0});
}

// low, high; x, y, winners?
void nnacl_op_max_pool(Call *call, const Arguments *args) { run_pool(call, args, true, false); }

// dy, dx, winners
void nnacl_op_max_pool_grad(Call *call, const Arguments *args) { run_pool(call, args, true, true); }

// x, y
void nnacl_op_average_pool(Call *call, const Arguments *args) {
  run_pool(call, args, false, false);
}

// dy, dx
void nnacl_op_average_pool_grad(Call *call, const Arguments *args) {
  run_pool(call, args, false, true);
}
