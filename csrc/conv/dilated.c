// With a wide dilation, most windows have taps in the padding. Rather than copy and multiply those
// zeros, the sweep is cut into rectangles that lie inside the source, each with the taps that it
// has.
#include "conv/conv.h"
#include "copy/copy.h"
#include "norm/moments.h"

enum { NARROWEST_SPACING = 4, MOST_TAPS = 7 };
static const double MOST_SHARE_INSIDE = 0.8;  // of the taps, for it to pay to read dy once for each

static bool is_cut(const Axis *axis) {
  const bool is_padded =
      axis->origin < 0 || (size_t)axis->origin + axis_reach(axis, axis->count) > axis->source;
  return axis->spacing >= NARROWEST_SPACING && axis->taps <= MOST_TAPS && is_padded;
}

static Span positions_of_tap(const Axis *axis, size_t tap) {
  return positions_among(axis, (Span){0, axis->count}, tap);
}

static Axis part_of_axis(Axis axis, Span positions, Span taps) {
  axis.origin = axis_start(&axis, positions.first) + (ptrdiff_t)(taps.first * axis.spacing);
  axis.first_weight += (ptrdiff_t)taps.first * axis.weight_step;
  axis.dest_first += positions.first * axis.dest_step;
  axis.count = positions.count, axis.taps = taps.count;
  return axis;
}

// The positions from `first` on that have the same taps inside the source, if they have any.
static Axis stretch_from(const Axis *axis, size_t first) {
  if (!is_cut(axis)) return *axis;
  const Span taps = span_inside(axis_start(axis, first), axis->spacing, axis->taps, axis->source);
  if (taps.count == 0) return (Axis){0};
  const Span last = positions_of_tap(axis, taps.first + taps.count - 1);
  size_t end = last.first + last.count;
  if (taps.first > 0) {
    const Span next = positions_of_tap(axis, taps.first - 1);
    if (next.count > 0 && next.first > first) end = size_min(end, next.first);
  }
  return part_of_axis(*axis, (Span){first, end - first}, taps);
}

static bool every_position_has_taps(const Axis *axis) {
  for (size_t first = 0, count; first < axis->count; first += count) {
    if ((count = stretch_from(axis, first).count) == 0) return false;
  }
  return true;
}

bool nnacl_is_widely_dilated(const Sweep *s) {
  return (is_cut(&s->h) || is_cut(&s->w)) && !s->dest_pool && every_position_has_taps(&s->h) &&
         every_position_has_taps(&s->w);
}

void nnacl_dilated(Call *call, const Sweep *s, SweepData data) {
  const size_t used = call->used;
  Sweep part = *s;
  SweepData plain = data;
  plain.moments = NULL;
  for (size_t row = 0; row < s->h.count; row += part.h.count) {
    part.h = stretch_from(&s->h, row);
    for (size_t column = 0; column < s->w.count; column += part.w.count, call->used = used) {
      part.w = stretch_from(&s->w, column);
      nnacl_direct(call, &part, plain);
    }
  }
  if (!data.moments) return;
  const Norm norm = {
      .samples = 1, .rows = sweep_pixels(s), .channels = s->dest_c, .groups = s->dest_c};
  nnacl_take_moments(call, checked_norm(call, norm), data.dest, data.moments);
}

static double share_inside(const Axis *axis) {
  if (!is_cut(axis)) return 1;
  double inside = 0;
  for (size_t tap = 0; tap < axis->taps; tap++) inside += (double)positions_of_tap(axis, tap).count;
  return inside / (double)axis->taps / (double)axis->count;
}

bool nnacl_has_sparse_taps(const Sweep *s) {
  return !s->dest_pool && share_inside(&s->h) * share_inside(&s->w) < MOST_SHARE_INSIDE;
}

// Each tap is a 1x1 convolution of the pixels for which it lies inside.
void nnacl_dilated_grad_weights(Call *call, const Sweep *s, WeightsGradData data) {
  const size_t used = call->used, taps = s->h.taps * s->w.taps, floats = weights_length(s) / taps;
  for (size_t tap = 0; tap < taps; tap++, call->used = used) {
    const size_t r = tap / s->w.taps, c = tap % s->w.taps;
    Sweep part = *s;
    part.h = part_of_axis(s->h, positions_of_tap(&s->h, r), (Span){r, 1});
    part.w = part_of_axis(s->w, positions_of_tap(&s->w, c), (Span){c, 1});
    float *dw = data.dw + tap * floats;
    if (sweep_pixels(&part) == 0) {
      nnacl_copy(call, NULL, dw, floats);
    } else {
      nnacl_direct_grad_weights(call, &part, (WeightsGradData){data.dy, data.x, dw});
    }
  }
}
