// Layer normalisation and softmax, which work on each row of a matrix.
#include "copy/copy.h"
#include "net/operations.h"
#include "norm/sum.h"
#include "rows/kernels.h"

typedef struct {
  const Kernels *kernels;
  size_t columns;
  bool logarithm, rms;
  float eps;
  const float *source, *saved, *weight, *bias, *saved_inverses, *addend;
  float *result, *normal, *inverses;
} Rows;

static void each_row(Call *call, RangeFunction *run, const Rows *job, size_t rows) {
  nnacl_parallel(call, (Job){run, job, rows, 60 + job->columns, 0});
}

static void layer_norm_rows(const void *context, size_t begin, size_t end,
                            float *workspace UNUSED) {
  const Rows *job = context;
  for (size_t row = begin, at = begin * job->columns; row < end; row++, at += job->columns) {
    const struct rows_kernels *kernels = job->kernels->rows;
    const float *x = job->source + at;
    float *normal = job->normal ? job->normal + at : NULL, *y = job->result + at;
    const float inverse =
        job->rms
            ? kernels->rms_norm(x, job->weight, job->eps, normal, y, job->columns)
            : kernels->layer_norm(x, job->weight, job->bias, job->eps, normal, y, job->columns);
    if (job->inverses) job->inverses[row] = inverse;
  }
}

// `normal` is y before the weight and bias, and `inverses` are those of the rows' deviations.
// With `rms`, the mean stays and there is no bias.
#define LAYER_NORM(X)          \
  X(size_t, rows)              \
  X(size_t, columns)           \
  X(double, eps)               \
  X(OptionalFlag, rms)         \
  X(Floats, x)                 \
  X(Floats, weight)            \
  X(OptionalFloats, bias)      \
  X(FloatsOut, y)              \
  X(OptionalFloatsOut, normal) \
  X(OptionalFloatsOut, inverses)
OPERATION(layer_norm, LAYER_NORM) {
  const size_t columns = args->columns, length = size_mul(args->rows, columns);
  Rows job = {.kernels = call->kernels,
              .columns = columns,
              .rms = args->rms,
              .eps = (float)args->eps,
              .source = BUFFER(x, length),
              .weight = BUFFER(weight, columns),
              .bias = BUFFER(bias, columns),
              .result = BUFFER(y, length),
              .normal = BUFFER(normal, length),
              .inverses = BUFFER(inverses, args->rows)};
  require(call, job.rms == !job.bias);
  if (length || job.inverses) each_row(call, layer_norm_rows, &job, args->rows);
}

static void layer_norm_grad_rows(const void *context, size_t begin, size_t end,
                                 float *workspace UNUSED) {
  const Rows *job = context;
  for (size_t row = begin, at = begin * job->columns; row < end; row++, at += job->columns) {
    job->kernels->rows->layer_norm_grad(
        !job->rms, job->source + at, job->saved + at, job->weight, job->saved_inverses[row],
        job->addend ? job->addend + at : NULL, job->result + at, job->columns);
  }
}

static void parameter_gradients(Call *call, const Rows *job, size_t rows, float *dweight,
                                float *dbias) {
  const size_t columns = job->columns;
  float *zeros = nnacl_scratch(call, columns), *sums = nnacl_scratch(call, 2 * columns);
  if (running(call)) nnacl_copy(call, NULL, zeros, columns);
  ColumnTerms terms = {
      SUM_NORM_GRAD, job->saved, job->source, rows, columns, 0, {zeros, NULL, NULL, NO_CLAMP}};
  nnacl_sum_columns(call, terms, 1, sums);
  if (running(call) && dbias) nnacl_copy(call, sums, dbias, columns);
  if (running(call) && dweight) nnacl_copy(call, sums + columns, dweight, columns);
}

#define LAYER_NORM_GRAD(X)      \
  X(size_t, rows)               \
  X(size_t, columns)            \
  X(OptionalFlag, rms)          \
  X(Floats, dy)                 \
  X(Floats, weight)             \
  X(Floats, normal)             \
  X(Floats, inverses)           \
  X(OptionalFloats, addend)     \
  X(OptionalFloatsOut, dx)      \
  X(OptionalFloatsOut, dweight) \
  X(OptionalFloatsOut, dbias)
OPERATION(layer_norm_grad, LAYER_NORM_GRAD) {
  const size_t columns = args->columns, length = size_mul(args->rows, columns);
  Rows job = {.kernels = call->kernels,
              .columns = columns,
              .rms = args->rms,
              .addend = BUFFER(addend, length),
              .source = BUFFER(dy, length),
              .weight = BUFFER(weight, columns),
              .saved = BUFFER(normal, length),
              .saved_inverses = BUFFER(inverses, args->rows),
              .result = BUFFER(dx, length)};
  float *dweight = BUFFER(dweight, columns), *dbias = BUFFER(dbias, columns);
  if (columns && (dweight || dbias)) parameter_gradients(call, &job, args->rows, dweight, dbias);
  if (job.result) each_row(call, layer_norm_grad_rows, &job, args->rows);
}

static void softmax_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Rows *job = context;
  for (size_t at = begin * job->columns; at < end * job->columns; at += job->columns) {
    if (job->saved) {
      job->kernels->rows->softmax_grad(job->logarithm, job->source + at, job->saved + at,
                                       job->result + at, job->columns);
    } else {
      job->kernels->rows->softmax(job->logarithm, job->source + at, job->result + at, job->columns);
    }
  }
}

#define SOFTMAX(X)   \
  X(size_t, rows)    \
  X(size_t, columns) \
  X(Flag, logarithm) \
  X(Floats, x)       \
  X(FloatsOut, y)
OPERATION(softmax, SOFTMAX) {
  const size_t length = size_mul(args->rows, args->columns);
  Rows job = {.kernels = call->kernels,
              .columns = args->columns,
              .logarithm = args->logarithm,
              .source = BUFFER(x, length),
              .result = BUFFER(y, length)};
  each_row(call, softmax_rows, &job, args->rows);
}

#define SOFTMAX_GRAD(X) \
  X(size_t, rows)       \
  X(size_t, columns)    \
  X(Flag, logarithm)    \
  X(Floats, dy)         \
  X(Floats, y)          \
  X(FloatsOut, dx)
OPERATION(softmax_grad, SOFTMAX_GRAD) {
  const size_t length = size_mul(args->rows, args->columns);
  Rows job = {.kernels = call->kernels,
              .columns = args->columns,
              .logarithm = args->logarithm,
              .source = BUFFER(dy, length),
              .saved = BUFFER(y, length),
              .result = BUFFER(dx, length)};
  each_row(call, softmax_rows, &job, args->rows);
}
