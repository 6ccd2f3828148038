// Constants and ramps.
#include "arithmetic/kernels.h"
#include "copy/copy.h"
#include "net/operations.h"

typedef struct {
  const Kernels *kernels;
  Ramp ramp;
  float *y;
  size_t length;
} Fill;

static void ramp_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Fill *job = context;
  Span s = strip_span(job->length, begin, end);
  job->kernels->arithmetic->ramp(job->ramp, s.first, job->y + s.first, s.count);
}

static bool fits_integer(double value) { return value >= INT32_MIN && value <= INT32_MAX; }

// y[i] = start + i * step, rounded from a double. Integers must stay in range.
#define FILL(X)     \
  X(size_t, length) \
  X(double, start)  \
  X(double, step)   \
  X(Flag, integers) \
  X(WordsOut, y)
OPERATION(fill, FILL) {
  size_t length = args->length;
  Fill job = {call->kernels, {args->start, args->step, args->integers}, BUFFER(y, length), length};
  if (length == 0) return;
  double last = args->start + (double)(length - 1) * args->step;
  if (!require(call, !args->integers || (fits_integer(args->start) && fits_integer(last)))) return;
  if (args->step != 0) {
    nnacl_parallel(call, strip_job(ramp_strips, &job, length, 4));
    return;
  }
  float word = (float)args->start;
  if (args->integers) memcpy(&word, &(int32_t){(int32_t)args->start}, sizeof word);
  nnacl_repeat(call, &word, job.y, length);
}
