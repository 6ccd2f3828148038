// Losses that are a sum over the elements. Each writes its value, times `scale`, and its gradient.
#include "loss/kernels.h"
#include "net/operations.h"

typedef struct {
  const Kernels *kernels;
  LossKind kind;
  float delta, scale;
  const float *prediction, *target, *positive_weights;
  float *dy, *terms;
  size_t length;
} Loss;

static void pointwise_strips(const void *context, size_t begin, size_t end,
                             float *workspace UNUSED) {
  const Loss *job = context;
  for (size_t strip = begin; strip < end; strip++) {
    Span s = strip_span(job->length, strip, strip + 1);
    job->terms[strip] = job->kernels->loss->pointwise_loss(
        job->kind, job->delta, job->scale, job->prediction + s.first, job->target + s.first,
        job->positive_weights ? job->positive_weights + s.first : NULL, job->dy + s.first, s.count);
  }
}

#define POINTWISE_LOSS(X)             \
  X(LossKind, kind)                   \
  X(size_t, length)                   \
  X(double, delta)                    \
  X(double, scale)                    \
  X(Floats, prediction)               \
  X(Floats, target)                   \
  X(OptionalFloats, positive_weights) \
  X(FloatsOut, value)                 \
  X(FloatsOut, gradient)
OPERATION(pointwise_loss, POINTWISE_LOSS) {
  Loss loss = {.kernels = call->kernels,
               .kind = args->kind,
               .delta = (float)args->delta,
               .scale = (float)args->scale,
               .prediction = BUFFER(prediction, args->length),
               .target = BUFFER(target, args->length),
               .positive_weights = BUFFER(positive_weights, args->length),
               .dy = BUFFER(gradient, args->length),
               .length = args->length};
  float *value = BUFFER(value, 1);
  Job job = strip_job(pointwise_strips, &loss, loss.length, loss.kind == LOSS_LOGISTIC ? 30 : 4);
  loss.terms = nnacl_scratch(call, job.items);
  nnacl_parallel(call, job);
  if (!running(call)) return;
  double sum = 0;
  for (size_t i = 0; i < job.items; i++) sum += loss.terms[i];
  *value = (float)(sum * args->scale);
}
