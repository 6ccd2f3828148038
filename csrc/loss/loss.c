// Losses. Each writes its value, times `scale`, and its gradient.
#include "loss/kernels.h"
#include "net/operations.h"

typedef struct {
  const Kernels *kernels;
  LossKind kind;
  float setting, scale;  // the label smoothing, or Huber's delta
  const float *prediction, *target;
  const int32_t *labels;
  float *dy, *terms;
  size_t length;
} Loss;

static void add_terms(Call *call, Loss *loss, Job job, double scale, float *value) {
  loss->terms = nnacl_scratch(call, job.items);
  nnacl_parallel(call, job);
  if (!running(call)) return;
  double sum = 0;
  for (size_t i = 0; i < job.items; i++) sum += loss->terms[i];
  *value = (float)(sum * scale);
}

static void cross_entropy_rows(const void *context, size_t begin, size_t end,
                               float *workspace UNUSED) {
  const Loss *job = context;
  for (size_t row = begin, at = begin * job->length; row < end; row++, at += job->length) {
    const uint32_t label = job->labels ? (uint32_t)job->labels[row] : 0;
    job->terms[row] = job->kernels->loss->cross_entropy(
        job->prediction + at, job->target ? job->target + at : NULL, label, job->setting,
        job->scale, job->dy + at, job->length);
  }
}

// The prediction is logits. The target is either probabilities or labels.
#define CROSS_ENTROPY(X)           \
  X(size_t, rows)                  \
  X(size_t, classes)               \
  X(double, smoothing)             \
  X(double, scale)                 \
  X(Floats, prediction)            \
  X(OptionalFloats, probabilities) \
  X(OptionalIntegers, labels)      \
  X(FloatsOut, value)              \
  X(FloatsOut, gradient)
OPERATION(cross_entropy, CROSS_ENTROPY) {
  const size_t length = size_mul(args->rows, args->classes);
  Loss loss = {.kernels = call->kernels,
               .setting = (float)args->smoothing,
               .scale = (float)args->scale,
               .prediction = BUFFER(prediction, length),
               .target = BUFFER(probabilities, length),
               .labels = BUFFER(labels, args->rows),
               .dy = BUFFER(gradient, length),
               .length = args->classes};
  require(call, !loss.target != !loss.labels);
  Job job = {cross_entropy_rows, &loss, args->rows, 150 + 3 * args->classes, 0};
  add_terms(call, &loss, job, args->scale, BUFFER(value, 1));
}

static void pointwise_strips(const void *context, size_t begin, size_t end,
                             float *workspace UNUSED) {
  const Loss *job = context;
  for (size_t strip = begin; strip < end; strip++) {
    Span s = strip_span(job->length, strip, strip + 1);
    job->terms[strip] = job->kernels->loss->pointwise_loss(
        job->kind, job->setting, job->scale, job->prediction + s.first, job->target + s.first,
        job->dy + s.first, s.count);
  }
}

#define POINTWISE_LOSS(X) \
  X(LossKind, kind)       \
  X(size_t, length)       \
  X(double, delta)        \
  X(double, scale)        \
  X(Floats, prediction)   \
  X(Floats, target)       \
  X(FloatsOut, value)     \
  X(FloatsOut, gradient)
OPERATION(pointwise_loss, POINTWISE_LOSS) {
  Loss loss = {.kernels = call->kernels,
               .kind = args->kind,
               .setting = (float)args->delta,
               .scale = (float)args->scale,
               .prediction = BUFFER(prediction, args->length),
               .target = BUFFER(target, args->length),
               .dy = BUFFER(gradient, args->length),
               .length = args->length};
  Job job = strip_job(pointwise_strips, &loss, loss.length, loss.kind == LOSS_LOGISTIC ? 30 : 4);
  add_terms(call, &loss, job, args->scale, BUFFER(value, 1));
}
