// A norm and the activation after it. What lies between them exists only a few rows at a time.
#include "activation/kernels.h"
#include "net/operations.h"
#include "norm/shape.h"
#include "norm/sum.h"

enum { PIECE_FLOATS = 1024, ROW_MULTIPLE = 4 };

typedef struct {
  const Kernels *kernels;
  Norm norm;
  Activation f;
  const float *x, *saved, *bias, *dy;
  float *result, *sums;
  size_t chunks, piece;  // in a sample; and the rows that are taken at a time
} Activated;

static void run_chunks(const void *context, size_t begin, size_t end, float *normalized) {
  const Activated *job = context;
  const Norm *n = &job->norm;
  const Kernels *kernels = job->kernels;
  for (size_t chunk = begin; chunk < end; chunk++) {
    const size_t sample = chunk / job->chunks;
    const Span rows = nth_share(n->rows, job->chunks, chunk % job->chunks);
    const Affine affine =
        saved_affine(job->saved + sample * n->channels, n->entries, job->bias, NO_CLAMP);
    float *sums = job->sums ? job->sums + chunk * NORM_SUM_ROWS * n->channels : NULL;
    if (sums) memset(sums, 0, NORM_SUM_ROWS * n->channels * sizeof(float));
    for (size_t row = 0; row < rows.count; row += job->piece) {
      const Extent e = {size_min(job->piece, rows.count - row), n->channels, n->channels};
      const size_t at = (sample * n->rows + rows.first + row) * n->channels,
                   length = e.rows * n->channels;
      float *result = job->result + at;
      if (!job->dy) {
        kernels->norm->normalize(&affine, job->x + at, NULL, result, e);
        kernels->activation->activate(job->f, result, result, length);
        continue;
      }
      kernels->norm->normalize(&affine, job->x + at, NULL, normalized, e);
      kernels->activation->activate_grad(job->f, job->dy + at, normalized, result, length);
      if (sums) kernels->norm->mask_and_sum(&affine, job->x + at, result, e, sums);
    }
  }
}

#define ACTIVATED(X)      \
  NORM(X)                 \
  X(ActivationKind, kind) \
  X(double, alpha)        \
  X(double, beta)         \
  X(Floats, x)            \
  X(Floats, saved)        \
  X(Floats, bias)

typedef struct {
  ACTIVATED(DECLARE_ARGUMENT)
} ActivatedArguments;

static Activated checked(Call *call, const ActivatedArguments *args) {
  const Norm n = checked_norm(call, GATHER(Norm, NORM));
  return (Activated){.kernels = call->kernels,
                     .norm = n,
                     .f = {args->kind, (float)args->alpha, (float)args->beta},
                     .x = BUFFER(x, n.length),
                     .saved = BUFFER(saved, NORM_SAVED_ROWS * n.entries),
                     .bias = BUFFER(bias, n.channels)};
}

static void run(Call *call, Activated job, float *sums) {
  const Norm *n = &job.norm;
  if (call->status != NNACL_OK || n->samples == 0) return;
  const size_t width = NORM_SUM_ROWS * n->channels;
  job.piece = round_up(divide_up(PIECE_FLOATS, n->channels), ROW_MULTIPLE);
  // Without sums to add up, finer chunks cost nothing, and serve more threads.
  job.chunks = sums ? nnacl_row_chunks(n->samples, n->rows, n->channels)
                    : size_max(1, n->rows / job.piece / 4);
  if (sums) job.sums = nnacl_scratch(call, size_mul3(n->samples, job.chunks, width));
  const size_t cycles = 50 + n->rows / job.chunks * n->channels * (job.dy ? 3 : 2);
  nnacl_parallel(call, (Job){run_chunks, &job, n->samples * job.chunks, cycles,
                             job.dy ? size_mul(job.piece, n->channels) : 0});
  if (sums)
    nnacl_sum_columns(call, (ColumnTerms){.x = job.sums, .rows = job.chunks, .columns = width},
                      n->samples, sums);
}

#define NORM_ACTIVATION(X) \
  ACTIVATED(X)             \
  X(FloatsOut, y)
OPERATION(norm_activation, NORM_ACTIVATION) {
  Activated job = checked(call, &GATHER(ActivatedArguments, ACTIVATED));
  job.result = BUFFER(y, job.norm.length);
  run(call, job, NULL);
}

// Back through the activation alone, whose gradient must be a function of its input. The sums are
// those that norm_grad_sums would take of the result.
#define NORM_ACTIVATION_GRAD(X) \
  ACTIVATED(X)                  \
  X(Floats, dy)                 \
  X(FloatsOut, dnormalized)     \
  X(OptionalFloatsOut, sums)
OPERATION(norm_activation_grad, NORM_ACTIVATION_GRAD) {
  Activated job = checked(call, &GATHER(ActivatedArguments, ACTIVATED));
  job.dy = BUFFER(dy, job.norm.length);
  job.result = BUFFER(dnormalized, job.norm.length);
  run(call, job, BUFFER(sums, NORM_SUM_ROWS * job.norm.entries));
}
