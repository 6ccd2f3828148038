// Rotary positions: pair i of a head of `size` turns by position / theta^(2 i / size), or by
// position * frequencies[i].
#include "attention/kernels.h"
#include "net/operations.h"

enum { POSITIONS_PER_TASK = 256 };

typedef struct {
  const Kernels *kernels;
  size_t length, heads, size;
  double theta, direction;
  const int32_t *places;
  const float *frequencies, *turns, *x;
  float *y, *new_turns;
} Rope;

// Repeated rotation in doubles is as exact as a float can hold, and far cheaper than sin and cos.
static void table_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Rope *job = context;
  const size_t half = job->size / 2;
  double *cosines = (double *)workspace, *sines = cosines + half;
  double *step_cosines = sines + half, *step_sines = step_cosines + half;
  for (size_t task = begin; task < end; task++) {
    const Span positions = nth_piece(job->length, POSITIONS_PER_TASK, task);
    for (size_t i = 0; i < half; i++) {
      const double step =
          job->direction * (job->frequencies ? (double)job->frequencies[i]
                                             : pow(job->theta, -(double)i / (double)half));
      cosines[i] = cos(step * (double)positions.first), step_cosines[i] = cos(step);
      sines[i] = sin(step * (double)positions.first), step_sines[i] = sin(step);
    }
    float *turn = job->new_turns + positions.first * job->size;
    for (size_t left = positions.count; left > 0; left--, turn += job->size) {
      for (size_t i = 0; i < half; i++) {
        const double cosine = cosines[i], sine = sines[i];
        turn[i] = (float)cosine, turn[half + i] = (float)sine;
        cosines[i] = cosine * step_cosines[i] - sine * step_sines[i];
        sines[i] = sine * step_cosines[i] + cosine * step_sines[i];
      }
    }
  }
}

static void rope_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Rope *job = context;
  for (size_t row = begin; row < end; row++) {
    const size_t position = (job->places ? (uint32_t)job->places[row] : row) % job->length;
    const size_t at = row * job->heads * job->size;
    job->kernels->attention->rotate(job->x + at, job->turns + position * job->size, job->heads,
                                    job->size / 2, job->y + at);
  }
}

// The rows are sequences of `length` or, with `places`, those tokens of such sequences.
// `turns` has each position's cosines and then its sines, where the caller keeps them.
#define ROPE(X)                  \
  X(size_t, rows)                \
  X(size_t, length)              \
  X(size_t, heads)               \
  X(size_t, size)                \
  X(double, theta)               \
  X(OptionalFloats, frequencies) \
  X(OptionalFloats, turns)       \
  X(Flag, inverse)               \
  X(OptionalIntegers, places)    \
  X(Floats, x)                   \
  X(FloatsOut, y)
OPERATION(rope, ROPE) {
  const size_t size = args->size, total = size_mul3(args->rows, args->heads, size);
  Rope job = {.kernels = call->kernels,
              .length = args->length,
              .heads = args->heads,
              .size = size,
              .theta = args->theta,
              .direction = args->inverse ? -1 : 1,
              .places = BUFFER(places, args->rows),
              .frequencies = BUFFER(frequencies, size / 2),
              .turns = BUFFER(turns, size_mul(args->length, size)),
              .x = BUFFER(x, total),
              .y = BUFFER(y, total)};
  if (total == 0 || !require(call, size % 2 == 0 && job.length > 0 && job.theta > 0)) return;
  if (!job.turns) {
    job.turns = job.new_turns = nnacl_scratch(call, size_mul(job.length, size));
    const size_t table_cycles = size * (150 + size_min(job.length, POSITIONS_PER_TASK));
    nnacl_parallel(call, (Job){table_tasks, &job, divide_up(job.length, POSITIONS_PER_TASK),
                               table_cycles, 4 * size});
  }
  nnacl_parallel(call, (Job){rope_rows, &job, args->rows, 30 + job.heads * size / 2, 0});
}
