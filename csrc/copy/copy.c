// The strided copy under transposes, slices, broadcasts, concatenation and padding.
#include "copy/copy.h"

#include "base/strided.h"
#include "copy/kernels.h"
#include "net/operations.h"

enum { SOURCE, DESTINATION };
enum { TILE_SIDE = 64, TILE_FLOATS = TILE_SIDE * TILE_SIDE };

typedef struct {
  const Kernels *kernels;
  const float *x;
  float *y;
  size_t length;
  Walk walk;
  ptrdiff_t start[2];
} Copy;

static MatrixCopy matrix_at(const Copy *job, const Place *place, Rectangle size) {
  const ptrdiff_t *step = job->walk.axes[0].strides, *row = job->walk.axes[1].strides;
  return (MatrixCopy){job->x + job->start[SOURCE] + place->offsets[SOURCE],
                      job->y + job->start[DESTINATION] + place->offsets[DESTINATION],
                      (ptrdiff_t)size.rows,
                      (ptrdiff_t)size.columns,
                      row[SOURCE],
                      step[SOURCE],
                      row[DESTINATION],
                      step[DESTINATION]};
}

static void copy_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Copy *job = context;
  Span span = strip_span(job->length, begin, end);
  EACH_RECTANGLE(place, rectangle, &job->walk, span, {
    MatrixCopy matrix = matrix_at(job, &place, rectangle);
    job->kernels->copy->copy(&matrix);
  });
}

static void copy_run(Call *call, const float *x, ptrdiff_t x_step, float *y, size_t length) {
  Copy job = {call->kernels, x, y, length, single_step_walk(), {0}};
  add_outer_axis(&job.walk, (WalkAxis){length, {x_step, 1}});
  nnacl_parallel(call, strip_job(copy_strips, &job, length, 2));
}

void nnacl_repeat(Call *call, const float *word, float *destination, size_t length) {
  copy_run(call, word, 0, destination, length);
}

void nnacl_copy(Call *call, const float *source, float *destination, size_t length) {
  if (!source) {
    nnacl_repeat(call, &(float){0}, destination, length);
  } else if (source != destination) {
    copy_run(call, source, 1, destination, length);
  }
}

void nnacl_copy_now(const float *source, float *destination, size_t length) {
  Call call = nnacl_running_call(NULL, 0);
  nnacl_copy(&call, source, destination, length);
}

typedef struct {
  const Copy *copy;
  Rectangle tile;
  Walk tiles;
} Transposition;

static void transpose_tiles(const void *context, size_t begin, size_t end,
                            float *workspace UNUSED) {
  const Transposition *job = context;
  const WalkAxis *axes = job->copy->walk.axes;
  Place place = nth_place(&job->tiles, begin);
  for (size_t i = begin; i < end; i++, advance(&job->tiles, &place, 0, 1)) {
    Rectangle size = {nth_piece(axes[1].length, job->tile.rows, place.index[1]).count,
                      nth_piece(axes[0].length, job->tile.columns, place.index[0]).count};
    MatrixCopy matrix = matrix_at(job->copy, &place, size);
    job->copy->kernels->copy->transpose(&matrix);
  }
}

// Makes the axis count tiles, and returns their side along it.
static size_t cut_into_tiles(WalkAxis *axis, size_t other_side) {
  size_t side = size_min(axis->length, round_up(TILE_FLOATS / other_side, TILE_SIDE));
  axis->length = divide_up(axis->length, side);
  for (size_t i = 0; i < WALKED_ARRAYS; i++) axis->strides[i] *= (ptrdiff_t)side;
  return side;
}

// The destination is contiguous along the first axis of the walk, and the source along the second.
static void transpose(Call *call, const Copy *copy) {
  Transposition job = {.copy = copy, .tiles = copy->walk};
  WalkAxis *axes = job.tiles.axes;
  job.tile.columns = cut_into_tiles(&axes[0], size_min(axes[1].length, TILE_SIDE));
  job.tile.rows = cut_into_tiles(&axes[1], job.tile.columns);
  size_t tiles = 1;
  for (size_t axis = 0; axis < job.tiles.rank; axis++) tiles *= axes[axis].length;
  nnacl_parallel(call, (Job){transpose_tiles, &job, tiles, 30 + copy->length / tiles / 2, 0});
}

// Makes the axis along which the source is contiguous the second, if the copy is a transposition.
static bool find_transposition(Walk *walk) {
  const ptrdiff_t *steps = walk->axes[0].strides;
  if (steps[DESTINATION] != 1 || stride_size(steps[SOURCE]) <= 1) return false;
  for (size_t axis = 1; axis < walk->rank; axis++) {
    WalkAxis found = walk->axes[axis];
    if (found.strides[SOURCE] != 1) continue;
    memmove(&walk->axes[2], &walk->axes[1], (axis - 1) * sizeof found);
    walk->axes[1] = found;
    return true;
  }
  return false;
}

// Walks forwards through the destination's memory, from `job->start`. Fails if the destination's
// axes interleave, as they do when an element would be written twice.
static bool order_axes(Copy *job, const Shape *shape, const Strides *x, const Strides *y) {
  WalkAxis sorted[MAX_RANK];
  size_t count = 0;
  for (size_t axis = 0; axis < shape->rank; axis++) {
    if (shape->of[axis] == 1) continue;
    WalkAxis next = {shape->of[axis], {x->of[axis], y->of[axis]}};
    for (size_t array = SOURCE; y->of[axis] < 0 && array <= DESTINATION; array++) {
      job->start[array] += next.strides[array] * (ptrdiff_t)(next.length - 1);
      next.strides[array] *= -1;
    }
    size_t i = count++;
    for (; i > 0 && sorted[i - 1].strides[DESTINATION] > next.strides[DESTINATION]; i--)
      sorted[i] = sorted[i - 1];
    sorted[i] = next;
  }
  size_t reach = 0;
  for (size_t i = 0; i < count; i++) {
    size_t stride = (size_t)sorted[i].strides[DESTINATION];
    if (stride <= reach) return false;
    reach += (sorted[i].length - 1) * stride;
    add_outer_axis(&job->walk, sorted[i]);
  }
  return true;
}

// The buffers may be longer than the views, which must not overlap unless they are the same.
#define COPY(X)         \
  X(Shape, shape)       \
  X(size_t, x_offset)   \
  X(Strides, x_strides) \
  X(size_t, y_offset)   \
  X(Strides, y_strides) \
  X(Words, x)           \
  X(WordsOut, y)
OPERATION(copy, COPY) {
  const Shape *shape = &args->shape;
  Copy job = {call->kernels,      args->x.data,
              args->y.data,       shape_length(shape),
              single_step_walk(), {(ptrdiff_t)args->x_offset, (ptrdiff_t)args->y_offset}};
  bool ranks_agree = args->x_strides.rank == shape->rank && args->y_strides.rank == shape->rank;
  if (!require(call, ranks_agree) || job.length == 0) return;
  require(call, view_fits(shape, args->x_offset, &args->x_strides, args->x.length) &&
                    view_fits(shape, args->y_offset, &args->y_strides, args->y.length) &&
                    order_axes(&job, shape, &args->x_strides, &args->y_strides));
  if (!running(call)) return;
  if (find_transposition(&job.walk)) {
    transpose(call, &job);
  } else {
    const WalkAxis *inner = &job.walk.axes[0];
    bool runs = inner->length >= 16 && inner->strides[DESTINATION] == 1 &&
                stride_size(inner->strides[SOURCE]) <= 1;
    nnacl_parallel(call, strip_job(copy_strips, &job, job.length, runs ? 2 : 8));
  }
}
