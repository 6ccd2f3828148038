// Layer normalisation and softmax. The dims of all four operations: rows, columns; softmax
// adds whether to take the logarithm.
#include "copy/copy.h"
#include "net/operations.h"
#include "norm/sum.h"
#include "rows/kernels.h"

typedef struct {
  const Kernels *kernels;
  size_t columns;
  bool logarithm;
  float eps;
  const float *source, *saved, *weight, *bias, *saved_inverses;
  float *result, *normal, *inverses;
} Rows;

// The first two buffers are always the source and the result.
static Rows rows_arguments(Call *call, const Arguments *args, size_t *length) {
  *length = size_mul(args->dims[0], args->dims[1]);
  return (Rows){.kernels = call->kernels,
                .columns = args->dims[1],
                .logarithm = args->dims[2],
                .source = input(call, &args->buffers[0], *length),
                .result = optional_output(call, &args->buffers[1], *length)};
}

static void each_row(Call *call, const Arguments *args, RangeFunction *run, const Rows *job) {
  if (job->result) nnacl_parallel(call, (Job){run, job, args->dims[0], 60 + job->columns, 0});
}

static void layer_norm_rows(const void *context, size_t begin, size_t end,
                            float *workspace UNUSED) {
  const Rows *job = context;
  for (size_t row = begin, at = begin * job->columns; row < end; row++, at += job->columns) {
    job->inverses[row] = job->kernels->rows->layer_norm(
        job->source + at, job->weight, job->bias, job->eps, job->normal ? job->normal + at : NULL,
        job->result + at, job->columns);
  }
}

// eps; x, y, weight, bias, normal?, inverse deviations
void nnacl_op_layer_norm(Call *call, const Arguments *args) {
  size_t length;
  Rows job = rows_arguments(call, args, &length);
  job.eps = (float)args->scalars[0];
  job.weight = input(call, &args->buffers[2], job.columns);
  job.bias = input(call, &args->buffers[3], job.columns);
  job.normal = optional_output(call, &args->buffers[4], length);
  job.inverses = output(call, &args->buffers[5], args->dims[0]);
  each_row(call, args, layer_norm_rows, &job);
}

static void layer_norm_grad_rows(const void *context, size_t begin, size_t end,
                                 float *workspace UNUSED) {
  const Rows *job = context;
  for (size_t row = begin, at = begin * job->columns; row < end; row++, at += job->columns) {
    job->kernels->rows->layer_norm_grad(job->source + at, job->saved + at, job->weight,
                                        job->saved_inverses[row], job->result + at, job->columns);
  }
}

// dy, dx?, weight, normal, inverse deviations, dweight?, dbias?
void nnacl_op_layer_norm_grad(Call *call, const Arguments *args) {
  size_t length, rows = args->dims[0], columns = args->dims[1];
  Rows job = rows_arguments(call, args, &length);
  job.weight = input(call, &args->buffers[2], columns);
  job.saved = input(call, &args->buffers[3], length);
  job.saved_inverses = input(call, &args->buffers[4], rows);
  if (args->buffers[5].data) {
    float *dweight = output(call, &args->buffers[5], columns),
          *dbias = output(call, &args->buffers[6], columns);
    float *zeros = nnacl_scratch(call, columns), *sums = nnacl_scratch(call, 2 * columns);
    nnacl_copy(call, NULL, zeros, columns);
    ColumnTerms terms = {
        SUM_NORM_GRAD, job.saved, job.source, rows, columns, 0, {zeros, NULL, NULL, NO_CLAMP}};
    nnacl_sum_columns(call, terms, 1, sums);
    if (running(call)) nnacl_copy(call, sums, dbias, columns);
    if (running(call)) nnacl_copy(call, sums + columns, dweight, columns);
  }
  each_row(call, args, layer_norm_grad_rows, &job);
}

static void softmax_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Rows *job = context;
  float largest;
  for (size_t at = begin * job->columns; at < end * job->columns; at += job->columns) {
    if (job->saved) {
      job->kernels->rows->softmax_grad(job->logarithm, job->source + at, job->saved + at,
                                       job->result + at, job->columns);
    } else {
      job->kernels->rows->softmax(job->logarithm, job->source + at, job->result + at, job->columns,
                                  &largest);
    }
  }
}

// x, y
void nnacl_op_softmax(Call *call, const Arguments *args) {
  size_t length;
  Rows job = rows_arguments(call, args, &length);
  each_row(call, args, softmax_rows, &job);
}

// dy, dx, y
void nnacl_op_softmax_grad(Call *call, const Arguments *args) {
  size_t length;
  Rows job = rows_arguments(call, args, &length);
  job.saved = input(call, &args->buffers[2], length);
  each_row(call, args, softmax_rows, &job);
}
