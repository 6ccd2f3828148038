// Losses. Each writes its value, times `scale`, and its gradient.
#include <string.h>

#include "loss/kernels.h"
#include "net/operations.h"

typedef struct {
  const Kernels *kernels;
  LossKind kind;
  float setting, scale;  // the label smoothing, or Huber's delta
  const float *prediction, *target, *labels;
  float *dy, *terms;
  size_t length;
} Loss;

static Loss loss_arguments(Call *call, const Arguments *args, size_t length) {
  return (Loss){.kernels = call->kernels,
                .setting = (float)args->scalars[0],
                .scale = (float)args->scalars[1],
                .prediction = input(call, &args->buffers[0], length),
                .dy = output(call, &args->buffers[1], length)};
}

static void add_terms(Call *call, const Arguments *args, Loss *loss, Job job) {
  float *value = output(call, &args->buffers[2], 1);
  loss->terms = nnacl_scratch(call, job.items);
  nnacl_parallel(call, job);
  if (!running(call)) return;
  double sum = 0;
  for (size_t i = 0; i < job.items; i++) sum += loss->terms[i];
  *value = (float)(sum * args->scalars[1]);
}

static void cross_entropy_rows(const void *context, size_t begin, size_t end,
                               float *workspace UNUSED) {
  const Loss *job = context;
  for (size_t row = begin, at = begin * job->length; row < end; row++, at += job->length) {
    uint32_t label = 0;
    if (job->labels) memcpy(&label, job->labels + row, sizeof label);
    job->terms[row] = job->kernels->loss->cross_entropy(
        job->prediction + at, job->target ? job->target + at : NULL, label, job->setting,
        job->scale, job->dy + at, job->length);
  }
}

// rows, classes; smoothing, scale; logits, dy, value, probabilities?, labels? (uint32)
void nnacl_op_cross_entropy(Call *call, const Arguments *args) {
  size_t rows = args->dims[0], classes = args->dims[1];
  Loss loss = loss_arguments(call, args, size_mul(rows, classes));
  loss.length = classes;
  loss.target = optional_input(call, &args->buffers[3], size_mul(rows, classes));
  loss.labels = optional_input(call, &args->buffers[4], rows);
  require(call, !loss.target != !loss.labels);
  add_terms(call, args, &loss, (Job){cross_entropy_rows, &loss, rows, 150 + 3 * classes, 0});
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

// kind, length; delta, scale; prediction, dy, value, target
void nnacl_op_pointwise_loss(Call *call, const Arguments *args) {
  size_t length = args->dims[1];
  Loss loss = loss_arguments(call, args, length);
  require(call, args->dims[0] < LOSS_KINDS);
  loss.kind = (LossKind)args->dims[0];
  loss.length = length;
  loss.target = input(call, &args->buffers[3], length);
  add_terms(call, args, &loss,
            strip_job(pointwise_strips, &loss, length, loss.kind == LOSS_LOGISTIC ? 30 : 4));
}
