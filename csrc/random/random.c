// Random numbers as a hash of the seed, the step, the operation's position in its graph and the
// element's index. Rows count from `first_row`, so a part of a batch gets its part of the numbers.
#include "net/operations.h"
#include "random/kernels.h"

typedef struct {
  const Kernels *kernels;
  uint64_t key, first;
  size_t length;
  float *y;
  const float *x;
  double rate;
} Draws;

// With SplitMix64's constants.
static uint64_t stir(uint64_t state, uint64_t value) {
  uint64_t z = state + value + 0x9e3779b97f4a7c15u;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
  return z ^ (z >> 31);
}

#define DRAWS(X)      \
  X(size_t, rows)     \
  X(size_t, columns)  \
  X(size_t, position) \
  X(FloatsOut, y)     \
  X(Counts, seed)     \
  X(Counts, step)     \
  X(Counts, first_row)

typedef struct {
  DRAWS(DECLARE_ARGUMENT)
} DrawArguments;

static Draws draws_for(Call *call, const DrawArguments *args) {
  size_t length = size_mul(args->rows, args->columns);
  Draws draws = {.kernels = call->kernels, .length = length, .y = BUFFER(y, length)};
  const uint64_t *seed = BUFFER(seed, 1), *step = BUFFER(step, 1), *row = BUFFER(first_row, 1);
  if (running(call)) {
    draws.key = stir(stir(stir(0, *seed), *step), args->position);
    draws.first = *row * args->columns;
  }
  return draws;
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
