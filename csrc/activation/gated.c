// activation(gate) * x, as in a gated feed-forward layer. The activation is never stored.
#include "activation/kernels.h"
#include "net/operations.h"

typedef struct {
  const struct activation_kernels *kernels;
  Activation f;
  size_t length;
  Gating arrays;
} Gated;

static void gated_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Gated *job = context;
  const Span span = strip_span(job->length, begin, end);
  job->kernels->gate(job->f, &job->arrays, span.first, span.count);
}

#define GATED_INPUTS(X)  \
  ACTIVATION_FUNCTION(X) \
  X(Floats, gate)        \
  X(Floats, x)

#define GATED_JOB(...)                                                                        \
  {                                                                                           \
    .kernels = call->kernels->activation,                                                     \
    .f = {args->kind, (float)args->alpha, (float)args->beta}, .length = args->length,         \
    .arrays = {.gate = BUFFER(gate, args->length), .x = BUFFER(x, args->length), __VA_ARGS__} \
  }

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
                              .y = BUFFER(dx, args->length));
  nnacl_parallel(call, strip_job(gated_strips, &job, job.length, 28));
}
