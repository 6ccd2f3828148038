// A window sliding along one axis of an image. Position i reads the source at
// origin + i * stride + tap * spacing, where that lies inside it.
#pragma once

#include "base/size.h"

typedef struct {
  size_t source, count, stride, taps, spacing;
  ptrdiff_t origin;
  ptrdiff_t first_weight, weight_step;  // the kernel index of tap 0, and from tap to tap
  size_t dest, dest_first, dest_step;   // the result's extent, and where the positions land in it
} Axis;

// How many positions a window has along an axis with `padding` on its two sides together. Zero
// where it does not fit.
static inline size_t window_count(size_t size, size_t kernel, size_t stride, size_t dilation,
                                  size_t padding) {
  if (size == 0 || kernel == 0 || stride == 0 || dilation == 0) return 0;
  size_t padded = size_add(size, padding), reach = size_mul(kernel - 1, dilation);
  return padded > SIZE_LIMIT || reach >= padded ? 0 : (padded - reach - 1) / stride + 1;
}

static inline Axis forward_axis(size_t source, size_t count, size_t stride, size_t taps,
                                size_t spacing, size_t pad) {
  return (Axis){source, count, stride, taps, spacing, -(ptrdiff_t)pad, 0, 1, count, 0, 1};
}

static inline ptrdiff_t axis_start(const Axis *axis, size_t position) {
  return axis->origin + (ptrdiff_t)(position * axis->stride);
}

// How much of the source and its padding `positions` neighbours cover.
static inline size_t axis_reach(const Axis *axis, size_t positions) {
  return (positions - 1) * axis->stride + (axis->taps - 1) * axis->spacing + 1;
}

// The positions among `positions` at which a tap lies inside the source.
static inline Span positions_among(const Axis *axis, Span positions, size_t tap) {
  ptrdiff_t start = axis_start(axis, positions.first) + (ptrdiff_t)(tap * axis->spacing);
  Span inside = span_inside(start, axis->stride, positions.count, axis->source);
  return (Span){positions.first + inside.first, inside.count};
}

// Neighbouring positions that see the same taps.
typedef struct {
  size_t positions, source_first;
  Span taps;
} AxisRun;

static inline AxisRun axis_run(const Axis *axis, size_t position) {
  ptrdiff_t start = axis_start(axis, position);
  Span taps = span_inside(start, axis->spacing, axis->taps, axis->source);
  if (taps.count == 0) return (AxisRun){1, 0, taps};
  AxisRun run = {1, (size_t)start + taps.first * axis->spacing, taps};
  if (taps.count == axis->taps) {
    size_t room = axis->source - (size_t)start - axis_reach(axis, 1);
    run.positions = size_min(axis->count - position, room / axis->stride + 1);
  }
  return run;
}

static inline size_t common_divisor(size_t a, size_t b) { return b ? common_divisor(b, a % b) : a; }

// The input gradient of a strided convolution splits by the input's position modulo the stride.
// Each such phase is a dense convolution of dy with some of the taps, reversed. This counts the
// phases that have taps.
static inline size_t axis_phases(const Axis *forward) {
  return size_min(forward->taps,
                  forward->stride / common_divisor(forward->stride, forward->spacing));
}

static inline Axis axis_phase(const Axis *forward, size_t index) {
  size_t divisor = common_divisor(forward->stride, forward->spacing);
  size_t step = forward->stride / divisor, taps = divide_up(forward->taps - index, step);
  ptrdiff_t last = (ptrdiff_t)(index + (taps - 1) * step), stride = (ptrdiff_t)forward->stride;
  ptrdiff_t reach = forward->origin + last * (ptrdiff_t)forward->spacing;
  ptrdiff_t phase = (reach % stride + stride) % stride;
  return (Axis){.source = forward->count,
                .count = span_inside(phase, forward->stride, SIZE_MAX, forward->source).count,
                .stride = 1,
                .taps = taps,
                .spacing = forward->spacing / divisor,
                .origin = (phase - reach) / stride,
                .first_weight = last,
                .weight_step = -(ptrdiff_t)step,
                .dest = forward->source,
                .dest_first = (size_t)phase,
                .dest_step = forward->stride};
}
