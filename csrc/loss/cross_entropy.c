#include "loss/cross_entropy.h"

#include "net/operations.h"

typedef struct {
  const Kernels *kernels;
  Entropy entropy;
  const float *logits, *probabilities, *factors;
  const int32_t *labels;
  float *gradient, *terms;
  int32_t *hits;
} EntropyRows;

EntropySum nnacl_start_entropy(Call *call, const EntropyArguments *args) {
  const float *divisor = BUFFER(divisor, 1);
  EntropySum sum = {
      {args->classes, (float)args->smoothing, 0, BUFFER(class_weights, args->classes)},
      args->scale,
      0,
      BUFFER(value, 1),
      BUFFER(correct, 1),
      BUFFER(terms, args->rows),
      NULL};
  if (!running(call)) return sum;
  if (divisor && *divisor != 0) sum.scale /= *divisor;
  sum.entropy.scale = (float)sum.scale;
  *sum.value = 0;
  if (sum.correct) *sum.correct = 0;
  return sum;
}

static bool is_first_largest(const float *logits, size_t classes, size_t label) {
  if (label >= classes) return false;
  bool beaten = false;
  for (size_t i = 0; i < label; i++) beaten |= !(logits[i] < logits[label]);
  for (size_t i = label; i < classes; i++) beaten |= !(logits[i] <= logits[label]);
  return !beaten;
}

static void entropy_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const EntropyRows *job = context;
  const size_t classes = job->entropy.classes;
  for (size_t row = begin, at = begin * classes; row < end; row++, at += classes) {
    const int32_t label = job->labels ? job->labels[row] : 0;
    if (job->hits) job->hits[row] = is_first_largest(job->logits + at, classes, (size_t)label);
    if (label < 0) {
      job->terms[row] = 0;
      memset(job->gradient + at, 0, classes * sizeof(float));
      continue;
    }
    Entropy entropy = job->entropy;
    if (job->factors) entropy.scale *= job->factors[row];
    job->terms[row] = job->kernels->loss->cross_entropy(
        &entropy, job->logits + at, job->probabilities ? job->probabilities + at : NULL,
        (uint32_t)label, job->gradient + at);
  }
}

void nnacl_add_entropy(Call *call, EntropySum *sum, size_t rows, const float *logits,
                       const float *probabilities, const int32_t *labels, float *gradient) {
  EntropyRows job = {call->kernels, sum->entropy, logits,   probabilities,
                     sum->factors,  labels,       gradient, nnacl_scratch(call, rows),
                     NULL};
  if (sum->correct) job.hits = (int32_t *)nnacl_scratch(call, rows);
  nnacl_parallel(call, (Job){entropy_rows, &job, rows, 150 + 2 * sum->entropy.classes, 0});
  if (!running(call)) return;
  for (size_t row = 0; row < rows; row++) sum->sum += job.terms[row];
  for (size_t row = 0; sum->terms && row < rows; row++) sum->terms[row] = job.terms[row];
  for (size_t row = 0; sum->correct && row < rows; row++) *sum->correct += job.hits[row];
  *sum->value = (float)(sum->sum * sum->scale);
}

// The prediction is logits. The target is either probabilities or labels.
#define CROSS_ENTROPY(X)           \
  ENTROPY(X)                       \
  X(Floats, prediction)            \
  X(OptionalFloats, probabilities) \
  X(OptionalIntegers, labels)      \
  X(FloatsOut, gradient)
OPERATION(cross_entropy, CROSS_ENTROPY) {
  const size_t length = size_mul(args->rows, args->classes);
  const float *logits = BUFFER(prediction, length), *probabilities = BUFFER(probabilities, length);
  const int32_t *labels = BUFFER(labels, args->rows);
  float *gradient = BUFFER(gradient, length);
  require(call, !probabilities != !labels && (labels || !args->correct.data));
  EntropySum sum = nnacl_start_entropy(call, &GATHER(EntropyArguments, ENTROPY));
  nnacl_add_entropy(call, &sum, args->rows, logits, probabilities, labels, gradient);
}
