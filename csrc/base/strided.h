// A walk through one shape in several arrays at once, each with strides of its own.
#pragma once

#include "base/arguments.h"
#include "base/size.h"

enum { WALKED_ARRAYS = 3 };

typedef struct {
  size_t length;
  ptrdiff_t strides[WALKED_ARRAYS];
} WalkAxis;

// The innermost axis comes first. Those from `rank` on have a length of 1.
typedef struct {
  size_t rank;
  WalkAxis axes[MAX_RANK];
} Walk;

static inline Walk single_step_walk(void) {
  Walk walk = {0};
  for (size_t i = 0; i < MAX_RANK; i++) walk.axes[i].length = 1;
  return walk;
}

// Merges the axis into the outermost one so far if every array steps evenly through both. The
// strides must have been checked against their arrays.
static inline void add_outer_axis(Walk *walk, WalkAxis axis) {
  if (axis.length == 1) return;
  WalkAxis *inner = &walk->axes[walk->rank ? walk->rank - 1 : 0];
  bool merges = walk->rank > 0;
  for (size_t i = 0; i < WALKED_ARRAYS; i++)
    merges = merges && axis.strides[i] == inner->strides[i] * (ptrdiff_t)inner->length;
  if (merges) {
    inner->length *= axis.length;
  } else {
    walk->axes[walk->rank++] = axis;
  }
}

// A step of a walk: its index along each axis, and its offset in each array.
typedef struct {
  size_t index[MAX_RANK];
  ptrdiff_t offsets[WALKED_ARRAYS];
} Place;

// Moves `steps` along an axis, at most to its end, from where it carries into the next.
static inline void advance(const Walk *walk, Place *place, size_t axis, size_t steps) {
  for (; axis < walk->rank; axis++, steps = 1) {
    size_t from = place->index[axis];
    size_t to = from + steps < walk->axes[axis].length ? from + steps : 0;
    place->index[axis] = to;
    for (size_t i = 0; i < WALKED_ARRAYS; i++)
      place->offsets[i] += ((ptrdiff_t)to - (ptrdiff_t)from) * walk->axes[axis].strides[i];
    if (to > 0) return;
  }
}

static inline Place nth_place(const Walk *walk, size_t n) {
  Place place = {0};
  for (size_t axis = 0; n > 0; n /= walk->axes[axis++].length) {
    place.index[axis] = n % walk->axes[axis].length;
    for (size_t i = 0; i < WALKED_ARRAYS; i++)
      place.offsets[i] += (ptrdiff_t)place.index[axis] * walk->axes[axis].strides[i];
  }
  return place;
}

// SIZE_MAX if it overflows.
static inline size_t shape_length(const Shape *shape) {
  size_t length = 1;
  for (size_t axis = 0; axis < shape->rank; axis++) length = size_mul(length, shape->of[axis]);
  return length;
}

static inline size_t stride_size(ptrdiff_t stride) {
  return stride < 0 ? -(size_t)stride : (size_t)stride;
}

// Whether a view that is not empty stays within an array of this length.
static inline bool view_fits(const Shape *shape, size_t offset, const Strides *strides,
                             size_t length) {
  size_t behind = 0, last = offset;
  for (size_t axis = 0; axis < shape->rank; axis++) {
    size_t *end = strides->of[axis] < 0 ? &behind : &last;
    *end = size_add(*end, size_mul(shape->of[axis] - 1, stride_size(strides->of[axis])));
  }
  return behind <= offset && last < size_min(length, SIZE_LIMIT);
}

// Steps along the two innermost axes.
typedef struct {
  size_t rows, columns;
} Rectangle;

// The most steps from a place, up to `limit`, that make whole rows or a part of one.
static inline Rectangle next_rectangle(const Walk *walk, const Place *place, size_t limit) {
  size_t columns = size_min(walk->axes[0].length - place->index[0], limit);
  if (columns < walk->axes[0].length) return (Rectangle){1, columns};
  size_t rows = walk->axes[1].length - place->index[1];
  return (Rectangle){rows * columns <= limit ? rows : limit / columns, columns};
}

// Runs the statements for each `rectangle`, which starts at `place`, in a span of a walk's steps.
#define EACH_RECTANGLE(place, rectangle, walk, span, ...)                   \
  do {                                                                      \
    Place place = nth_place(walk, (span).first);                            \
    for (size_t steps_left = (span).count; steps_left > 0;) {               \
      const Rectangle rectangle = next_rectangle(walk, &place, steps_left); \
      __VA_ARGS__;                                                          \
      steps_left -= rectangle.rows * rectangle.columns;                     \
      if (rectangle.rows > 1) {                                             \
        advance(walk, &place, 1, rectangle.rows);                           \
      } else {                                                              \
        advance(walk, &place, 0, rectangle.columns);                        \
      }                                                                     \
    }                                                                       \
  } while (0)
