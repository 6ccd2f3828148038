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
  size_t x_length, y_length;
  const float *source, *saved_winners;  // winners are integers, in vectors of floats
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
                 .y_pixel = channels,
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

#define POOL(X)         \
  X(size_t, batch)      \
  X(size_t, channels)   \
  X(size_t, in_h)       \
  X(size_t, in_w)       \
  X(size_t, out_h)      \
  X(size_t, out_w)      \
  X(size_t, window_h)   \
  X(size_t, window_w)   \
  X(size_t, stride_h)   \
  X(size_t, stride_w)   \
  X(size_t, pad_top)    \
  X(size_t, pad_bottom) \
  X(size_t, pad_left)   \
  X(size_t, pad_right)

typedef struct {
  POOL(DECLARE_ARGUMENT)
} PoolShape;

// Every window must hold some of the input.
static Axis checked_axis(Call *call, size_t size, size_t count, size_t window, size_t stride,
                         size_t before, size_t after) {
  const bool valid = require(call, size && count && stride && before < window &&
                                       size_max(window, size_max(stride, after)) <= INT32_MAX &&
                                       size_mul(count - 1, stride) < size_add(size, before));
  return valid ? forward_axis(size, count, stride, window, 1, before) : (Axis){0};
}

static Pool checked_pool(Call *call, PoolShape s) {
  require(call, size_mul(s.window_h, s.window_w) < INT32_MAX);
  return (Pool){
      .kernels = call->kernels,
      .batch = s.batch,
      .channels = s.channels,
      .h = checked_axis(call, s.in_h, s.out_h, s.window_h, s.stride_h, s.pad_top, s.pad_bottom),
      .w = checked_axis(call, s.in_w, s.out_w, s.window_w, s.stride_w, s.pad_left, s.pad_right),
      .pad_bottom = s.pad_bottom,
      .pad_right = s.pad_right,
      .x_length = size_mul4(s.batch, s.in_h, s.in_w, s.channels),
      .y_length = size_mul4(s.batch, s.out_h, s.out_w, s.channels)};
}

static void run_pool(Call *call, const Pool *pool, bool backward) {
  if (call->status != NNACL_OK || pool->y_length == 0) return;
  size_t rows = pool->batch * (backward ? pool->h.source : pool->h.count);
  size_t cycles = size_mul3(pool->y_length, pool->h.taps, pool->w.taps) / rows / 4;
  nnacl_parallel(call, (Job){backward ? backward_rows : forward_rows, pool, rows, cycles, 0});
}

#define MAX_POOL(X) \
  POOL(X)           \
  X(Clamp, clamp)   \
  X(Floats, x)      \
  X(FloatsOut, y)   \
  X(OptionalIntegersOut, winners)
OPERATION(max_pool, MAX_POOL) {
  Pool pool = checked_pool(call, GATHER(PoolShape, POOL));
  pool.maximum = true;
  pool.clamp = args->clamp;
  pool.source = BUFFER(x, pool.x_length);
  pool.dest = BUFFER(y, pool.y_length);
  pool.winners = (float *)BUFFER(winners, pool.y_length);
  run_pool(call, &pool, false);
}

#define MAX_POOL_GRAD(X) \
  POOL(X)                \
  X(Floats, dy)          \
  X(Integers, winners)   \
  X(FloatsOut, dx)
OPERATION(max_pool_grad, MAX_POOL_GRAD) {
  Pool pool = checked_pool(call, GATHER(PoolShape, POOL));
  pool.maximum = true;
  pool.source = BUFFER(dy, pool.y_length);
  pool.saved_winners = (const float *)BUFFER(winners, pool.y_length);
  pool.dest = BUFFER(dx, pool.x_length);
  run_pool(call, &pool, true);
}

#define AVERAGE_POOL(X)  \
  POOL(X)                \
  X(Flag, count_padding) \
  X(Floats, x)           \
  X(FloatsOut, y)
OPERATION(average_pool, AVERAGE_POOL) {
  Pool pool = checked_pool(call, GATHER(PoolShape, POOL));
  pool.count_padding = args->count_padding;
  pool.source = BUFFER(x, pool.x_length);
  pool.dest = BUFFER(y, pool.y_length);
  run_pool(call, &pool, false);
}

#define AVERAGE_POOL_GRAD(X) \
  POOL(X)                    \
  X(Flag, count_padding)     \
  X(Floats, dy)              \
  X(FloatsOut, dx)
OPERATION(average_pool_grad, AVERAGE_POOL_GRAD) {
  Pool pool = checked_pool(call, GATHER(PoolShape, POOL));
  pool.count_padding = args->count_padding;
  pool.source = BUFFER(dy, pool.y_length);
  pool.dest = BUFFER(dx, pool.x_length);
  run_pool(call, &pool, true);
}
