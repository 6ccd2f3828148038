// activation(gate) * x, as in a gated feed-forward layer. The activation is never stored.
#include "activation/kernels.h"
#include "net/operations.h"

typedef struct {
  const struct activation_kernels *kernels;
  Activation f;
  size_t length;
  const float *gate, *x, *dy;
  float *y, *dgate, *dx;
} Gated;

static void gated_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Gated *job = context;
  float open[STRIP], slopes[STRIP];
  for (size_t strip = begin; strip < end; strip++) {
    const Span s = strip_span(job->length, strip, strip + 1);
    const float *gate = job->gate + s.first, *x = job->x + s.first;
    job->kernels->activate(job->f, gate, open, s.count);
    if (job->y) job->kernels->multiply(open, x, job->y + s.first, s.count);
    if (job->dgate) job->kernels->multiply(job->dy + s.first, x, slopes, s.count);
    if (job->dx) job->kernels->multiply(job->dy + s.first, open, job->dx + s.first, s.count);
    if (job->dgate)
      job->kernels->activate_grad(job->f, slopes, gate, job->dgate + s.first, s.count);
  }
}

#define GATED_INPUTS(X)  \
  ACTIVATION_FUNCTION(X) \
  X(Floats, gate)        \
  X(Floats, x)

#define GATED_JOB(...)                                       \
  {.kernels = call->kernels->activation,                     \
   .f = {args->kind, (float)args->alpha, (float)args->beta}, \
   .length = args->length,                                   \
   .gate = BUFFER(gate, args->length),                       \
   .x = BUFFER(x, args->length),                             \
   __VA_ARGS__}

#define GATED(X)  \
  GATED_INPUTS(X) \
  X(FloatsOut, y)
OPERATION(gated, GATED) {
  const Gated job = GATED_JOB(.y = BUFFER(y, args->length));
  nnacl_parallel(call, strip_job(gated_strips, &job, job.length, 14));
}

// For activations whose gradient is a function of their input.
#define GATED_GRAD(X)         \
  GATED_INPUTS(X)             \
  X(Floats, dy)               \
  X(OptionalFloatsOut, dgate) \
  X(OptionalFloatsOut, dx)
OPERATION(gated_grad, GATED_GRAD) {
  const Gated job = GATED_JOB(.dy = BUFFER(dy, args->length), .dgate = BUFFER(dgate, args->length),
                              .dx = BUFFER(dx, args->length));
  nnacl_parallel(call, strip_job(gated_strips, &job, job.length, 28));
}
