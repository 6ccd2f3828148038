#include "activation/activation.h"

#include "activation/kernels.h"
#include "base/float_mode.h"
#include "net/operations.h"
#include "norm/sum.h"

typedef struct {
  const Kernels *kernels;
  Activation f;
  const float *dy, *x;
  float *result;
  size_t length;
} Activate;

static void activate_strips(const void *context, size_t begin, size_t end,
                            float *workspace UNUSED) {
  const Activate *job = context;
  Span s = strip_span(job->length, begin, end);
  if (job->dy) {
    job->kernels->activation->activate_grad(job->f, job->dy + s.first, job->x + s.first,
                                            job->result + s.first, s.count);
  } else {
    job->kernels->activation->activate(job->f, job->x + s.first, job->result + s.first, s.count);
  }
}

static void activate(Call *call, Activation f, const float *dy, const float *x, float *result,
                     size_t length) {
  bool exponential = f.kind >= ACTIVATION_ELU ||
                     (!dy && (f.kind == ACTIVATION_SIGMOID || f.kind == ACTIVATION_TANH));
  Activate job = {call->kernels, f, dy, x, result, length};
  nnacl_parallel(call, strip_job(activate_strips, &job, length, exponential ? 12 : 4));
}

void nnacl_activate_now(Activation f, const float *dy, const float *x, float *result,
                        size_t length) {
  Call call = nnacl_running_call(NULL, 0);
  FloatMode mode = swap_float_mode(KERNEL_FLOAT_MODE);
  activate(&call, f, dy, x, result, length);
  swap_float_mode(mode);
}

#define ACTIVATION(X)    \
  ACTIVATION_FUNCTION(X) \
  X(Floats, x)           \
  X(FloatsOut, y)
OPERATION(activation, ACTIVATION) {
  const Activation f = {args->kind, (float)args->alpha, (float)args->beta};
  const float *x = BUFFER(x, args->length);
  activate(call, f, NULL, x, BUFFER(y, args->length), args->length);
}

// For sigmoid and tanh, x is the activation's result.
#define ACTIVATION_GRAD(X) \
  ACTIVATION_FUNCTION(X)   \
  X(Floats, dy)            \
  X(Floats, x)             \
  X(FloatsOut, dx)
OPERATION(activation_grad, ACTIVATION_GRAD) {
  const Activation f = {args->kind, (float)args->alpha, (float)args->beta};
  const float *dy = BUFFER(dy, args->length), *x = BUFFER(x, args->length);
  activate(call, f, dy, x, BUFFER(dx, args->length), args->length);
}

typedef struct {
  const Kernels *kernels;
  const float *values, *x, *slopes;
  float *y;
  size_t channels;
} Sloped;

static void sloped_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Sloped *job = context;
  size_t at = begin * job->channels;
  job->kernels->activation->sloped(job->values + at, job->x + at, job->slopes, job->y + at,
                                   end - begin, job->channels);
}

#define SLOPED(X)     \
  X(size_t, rows)     \
  X(size_t, channels) \
  X(Floats, values)   \
  X(Floats, x)        \
  X(Floats, slopes)   \
  X(FloatsOut, y)
OPERATION(sloped, SLOPED) {
  const size_t channels = args->channels, length = size_mul(args->rows, channels);
  Sloped job = {call->kernels,     BUFFER(values, length),
                BUFFER(x, length), BUFFER(slopes, channels),
                BUFFER(y, length), channels};
  if (length) nnacl_parallel(call, (Job){sloped_rows, &job, args->rows, channels / 2, 0});
}

#define SLOPE_GRAD(X) \
  X(size_t, rows)     \
  X(size_t, channels) \
  X(Floats, dy)       \
  X(Floats, x)        \
  X(FloatsOut, dslopes)
OPERATION(slope_grad, SLOPE_GRAD) {
  const size_t length = size_mul(args->rows, args->channels);
  ColumnTerms terms = {.kind = SUM_SLOPE_GRAD,
                       .dy = BUFFER(dy, length),
                       .x = BUFFER(x, length),
                       .rows = args->rows,
                       .columns = args->channels};
  nnacl_sum_columns(call, terms, 1, BUFFER(dslopes, args->channels));
}
