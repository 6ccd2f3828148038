// Dropout and noise.
#include "net/operations.h"
#include "random/kernels.h"
#include "random/stream.h"

typedef struct {
  const Kernels *kernels;
  uint64_t key, first;
  size_t length;
  float *y;
  const float *x;
  double rate;
  const int32_t *places;
  size_t width;
} Draws;

#define DRAWS(X)     \
  STREAM(X)          \
  X(size_t, rows)    \
  X(size_t, columns) \
  X(FloatsOut, y)

typedef struct {
  DRAWS(DECLARE_ARGUMENT)
} DrawArguments;

static Draws draws_for(Call *call, const DrawArguments *args) {
  const size_t length = size_mul(args->rows, args->columns);
  const Stream stream = stream_for(call, &GATHER(StreamArguments, STREAM));
  return (Draws){.kernels = call->kernels,
                 .key = stream.key,
                 .first = stream.first_row * args->columns,
                 .length = length,
                 .y = BUFFER(y, length)};
}

static void dropout_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Draws *job = context;
  Span s = strip_span(job->length, begin, end);
  job->kernels->random->dropout(job->key, job->rate, (uint32_t)(job->first + s.first),
                                job->x + s.first, job->y + s.first, s.count);
}

#define DROPOUT(X) \
  DRAWS(X)         \
  X(double, rate)  \
  X(Floats, x)
OPERATION(dropout, DROPOUT) {
  Draws job = draws_for(call, &GATHER(DrawArguments, DRAWS));
  job.x = BUFFER(x, job.length);
  job.rate = args->rate;
  require(call, job.rate >= 0 && job.rate <= 1);
  nnacl_parallel(call, strip_job(dropout_strips, &job, job.length, 8));
}

static void dropout_tokens(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Draws *job = context;
  for (size_t token = begin, at = begin * job->width; token < end; token++, at += job->width) {
    const uint64_t first = job->first + (uint32_t)job->places[token] * job->width;
    job->kernels->random->dropout(job->key, job->rate, (uint32_t)first, job->x + at, job->y + at,
                                  job->width);
  }
}

// The rows are the tokens at these places of sequences of `length`. Each gets the mask that
// dropout would give it there.
#define PACKED_DROPOUT(X) \
  DROPOUT(X)              \
  X(size_t, length)       \
  X(Integers, places)
OPERATION(packed_dropout, PACKED_DROPOUT) {
  Draws job = draws_for(call, &GATHER(DrawArguments, DRAWS));
  job.x = BUFFER(x, job.length);
  job.rate = args->rate;
  job.places = BUFFER(places, args->rows);
  job.width = args->columns;
  job.first *= args->length;
  require(call, job.rate >= 0 && job.rate <= 1);
  nnacl_parallel(call, (Job){dropout_tokens, &job, args->rows, 30 + job.width, 0});
}

static void uniform_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Draws *job = context;
  Span s = strip_span(job->length, begin, end);
  job->kernels->random->uniform(job->key, (uint32_t)(job->first + s.first), job->y + s.first,
                                s.count);
}

// From 0 to below 1.
OPERATION(random_uniform, DRAWS) {
  Draws job = draws_for(call, &GATHER(DrawArguments, DRAWS));
  nnacl_parallel(call, strip_job(uniform_strips, &job, job.length, 8));
}

static void normal_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Draws *job = context;
  Span s = strip_span(job->length, begin, end);
  job->kernels->random->normal(stir(job->key, 0), stir(job->key, 1),
                               (uint32_t)(job->first + s.first), job->y + s.first, s.count);
}

OPERATION(random_normal, DRAWS) {
  Draws job = draws_for(call, &GATHER(DrawArguments, DRAWS));
  nnacl_parallel(call, strip_job(normal_strips, &job, job.length, 30));
}
