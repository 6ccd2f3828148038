// Broadcasting arithmetic and dropout.
#include <string.h>

#include "arithmetic/kernels.h"
#include "net/operations.h"

enum { RANK = 8, LAST = RANK - 1 };

typedef struct {
  const Kernels *kernels;
  BinaryRows all;
  size_t length, shape[RANK], a_strides[RANK], b_strides[RANK];
} Binary;

static void binary_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Binary *job = context;
  Span span = strip_span(job->length, begin, end);
  while (span.count > 0) {
    BinaryRows op = job->all;
    size_t index[RANK];
    for (size_t axis = RANK, rest = span.first; axis-- > 0; rest /= job->shape[axis]) {
      index[axis] = rest % job->shape[axis];
      op.a += index[axis] * job->a_strides[axis];
      op.b += index[axis] * job->b_strides[axis];
    }
    op.y += span.first;
    op.columns = size_min(job->shape[LAST] - index[LAST], span.count);
    op.rows = op.columns < job->shape[LAST]
                  ? 1
                  : size_min(job->shape[LAST - 1] - index[LAST - 1], span.count / op.columns);
    job->kernels->arithmetic->binary(&op);
    span.first += op.rows * op.columns;
    span.count -= op.rows * op.columns;
  }
}

// Returns the operand's length.
static size_t broadcast_strides(Call *call, const size_t *shape, const size_t *result,
                                size_t *strides) {
  size_t length = 1;
  for (size_t axis = RANK; axis-- > 0; length = size_mul(length, shape[axis])) {
    require(call, shape[axis] == 1 || shape[axis] == result[axis]);
    strides[axis] = shape[axis] == 1 ? 0 : length;
  }
  return length;
}

// kind, the shapes of y, a and b at full rank; low, high; a, b, y
void nnacl_op_binary(Call *call, const Arguments *args) {
  const size_t *shape = args->dims + 1;
  Binary job = {.kernels = call->kernels, .length = 1};
  for (size_t axis = 0; axis < RANK; axis++)
    job.length = size_mul(job.length, job.shape[axis] = shape[axis]);
  require(call, args->dims[0] < BINARY_KINDS);
  const float *a =
      input(call, &args->buffers[0], broadcast_strides(call, shape + RANK, shape, job.a_strides));
  const float *b = input(call, &args->buffers[1],
                         broadcast_strides(call, shape + 2 * RANK, shape, job.b_strides));
  job.all = (BinaryRows){.kind = (BinaryKind)args->dims[0],
                         .a = a,
                         .b = b,
                         .y = output(call, &args->buffers[2], job.length),
                         .a_row = job.a_strides[LAST - 1],
                         .a_step = job.a_strides[LAST],
                         .b_row = job.b_strides[LAST - 1],
                         .b_step = job.b_strides[LAST],
                         .clamp = clamp_argument(args)};
  nnacl_parallel(call, strip_job(binary_strips, &job, job.length, 4));
}

typedef struct {
  const Kernels *kernels;
  Dropout mask;
  const float *x;
  float *y;
  size_t length, first;
} Drop;

static void dropout_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Drop *job = context;
  Span s = strip_span(job->length, begin, end);
  job->kernels->arithmetic->dropout(&job->mask, (uint32_t)(job->first + s.first), job->x + s.first,
                                    job->y + s.first, s.count);
}

// With SplitMix64's constants.
static uint64_t stir(uint64_t state, uint64_t value) {
  uint64_t z = state + value + 0x9e3779b97f4a7c15u;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
  return z ^ (z >> 31);
}

// rows, columns, layer; rate; x, y, counter (three uint64: seed, step, the first row's number)
void nnacl_op_dropout(Call *call, const Arguments *args) {
  uint64_t counter[3];
  size_t length = size_mul(args->dims[0], args->dims[1]);
  double rate = args->scalars[0];
  Drop job = {.kernels = call->kernels,
              .x = input(call, &args->buffers[0], length),
              .y = output(call, &args->buffers[1], length),
              .length = length};
  const float *stored = input(call, &args->buffers[2], sizeof counter / (sizeof(float)));
  if (!require(call, rate >= 0 && rate <= 1) || !running(call)) return;
  memcpy(counter, stored, sizeof counter);
  uint64_t key = stir(stir(stir(0, counter[0]), counter[1]), args->dims[2]);
  job.mask = (Dropout){{(uint32_t)key, (uint32_t)(key >> 32)},
                       (uint32_t)(rate * 0x1p31),
                       rate < 1 ? (float)(1 / (1 - rate)) : 0};
  job.first = (size_t)counter[2] * args->dims[1];
  nnacl_parallel(call, strip_job(dropout_strips, &job, length, 8));
}
