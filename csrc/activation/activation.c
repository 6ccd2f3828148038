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

static Activation activation_argument(Call *call, const Arguments *args) {
  require(call, args->dims[0] < ACTIVATION_KINDS);
  return (Activation){(ActivationKind)args->dims[0], (float)args->scalars[0],
                      (float)args->scalars[1]};
}

// kind, length; alpha, beta; x, y
void nnacl_op_activation(Call *call, const Arguments *args) {
  size_t length = args->dims[1];
  activate(call, activation_argument(call, args), NULL, input(call, &args->buffers[0], length),
           output(call, &args->buffers[1], length), length);
}

// kind, length; alpha, beta; dy, x (y for sigmoid and tanh), dx
void nnacl_op_activation_grad(Call *call, const Arguments *args) {
  size_t length = args->dims[1];
  activate(call, activation_argument(call, args), input(call, &args->buffers[0], length),
           input(call, &args->buffers[1], length), output(call, &args->buffers[2], length), length);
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

// rows, channels; values, x, slopes, y
void nnacl_op_sloped(Call *call, const Arguments *args) {
  size_t rows = args->dims[0], channels = args->dims[1], length = size_mul(rows, channels);
  const Buffer *b = args->buffers;
  Sloped job = {call->kernels,
                input(call, &b[0], length),
                input(call, &b[1], length),
                input(call, &b[2], channels),
                output(call, &b[3], length),
                channels};
  nnacl_parallel(call, (Job){sloped_rows, &job, rows, channels / 2, 0});
}

// rows, channels; dy, x, dslopes
void nnacl_op_slope_grad(Call *call, const Arguments *args) {
  size_t rows = args->dims[0], channels = args->dims[1], length = size_mul(rows, channels);
  ColumnTerms terms = {.kind = SUM_SLOPE_GRAD,
                       .dy = input(call, &args->buffers[0], length),
                       .x = input(call, &args->buffers[1], length),
                       .rows = rows,
                       .columns = channels};
  nnacl_sum_columns(call, terms, 1, output(call, &args->buffers[2], channels));
}
