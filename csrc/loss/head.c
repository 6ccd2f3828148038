// A dense layer and its cross-entropy, with their gradients. It takes a few of the rows that count
// at a time, whose logits turn into their gradient in place.
#include "loss/cross_entropy.h"
#include "matmul/compact.h"
#include "matmul/compact_kernels.h"
#include "matmul/gemm.h"
#include "net/operations.h"
#include "norm/sum.h"

// The classes whose weights are averaged: this many runs of as many.
enum { SAMPLED = 16 };

typedef struct {
  size_t width, classes;
  bool transposed;
  Precision precision;
  const float *weight, *bias;
  Compact compact;  // in place of the weight
  float *centres;   // of the classes' weights, for a narrow precision
  float *dweight, *dbias;
  float *x, *logits, *bias_terms;  // of one chunk; x then becomes its gradient
  int32_t *labels;
  bool wants_dx;
} VocabularyHead;

static void multiply(Call *call, const VocabularyHead *head, Gemm product) {
  const size_t used = call->used;
  product.batch = single_step_walk(), product.items = 1;
  product.precision = head->precision, product.epilogue.clamp = NO_CLAMP;
  if (product.rows > 0) nnacl_gemm(call, &product);
  call->used = used;
}

// y = a @ the weight as (width, classes), or `back` its transpose.
static void apply_weight(Call *call, const VocabularyHead *head, bool back, size_t rows,
                         const float *a, const float *bias, float *y) {
  const size_t depth = back ? head->classes : head->width;
  const size_t columns = back ? head->width : head->classes;
  const bool transposed = head->transposed != back;
  multiply(call, head,
           (Gemm){.rows = rows,
                  .depth = depth,
                  .columns = columns,
                  .a = {a, depth, 1},
                  .b = {head->weight, transposed ? 1 : columns, transposed ? depth : 1},
                  .centres_b = back,
                  .b_centres = head->centres,
                  .compact_b = head->compact,
                  .compact_is_transposed = transposed,
                  .epilogue = {.bias = bias},
                  .y = y});
}

// Any centre gives the same gradient but for rounding, so a sample of the classes will do.
static void find_centres(Call *call, const VocabularyHead *head) {
  const size_t width = head->width, count = size_min(SAMPLED, head->classes), used = call->used;
  float *widened = nnacl_scratch(call, head->weight ? 0 : count * width);
  if (running(call)) memset(head->centres, 0, width * sizeof(float));
  for (size_t run = 0; running(call) && run < SAMPLED; run++) {
    const Span classes = {(head->classes - count) / SAMPLED * run, count}, all = {0, width};
    Matrix sample = head->transposed ? (Matrix){widened, width, 1}
                                     : (Matrix){widened, 1, head->weight ? head->classes : count};
    if (head->weight) {
      sample.data = head->weight + classes.first * sample.down;
    } else {
      call->kernels->compact->widen(&head->compact, head->transposed ? classes : all,
                                    head->transposed ? all : classes, widened);
    }
    for (size_t j = 0; j < width; j++) {
      float sum = 0;
      for (size_t i = 0; i < count; i++) sum += sample.data[i * sample.down + j * sample.across];
      head->centres[j] += sum / (float)(SAMPLED * count);
    }
  }
  call->used = used;
}

static void add_to_dweight(Call *call, const VocabularyHead *head, size_t rows, bool is_first) {
  Matrix left = {head->x, head->width, 1}, right = {head->logits, head->classes, 1};
  if (head->transposed) right = left, left = (Matrix){head->logits, head->classes, 1};
  multiply(call, head,
           (Gemm){.rows = left.down,
                  .depth = rows,
                  .columns = right.down,
                  .a = {left.data, 1, left.down},
                  .b = right,
                  .epilogue = {.addend = is_first ? NULL : head->dweight},
                  .y = head->dweight});
}

static void take_chunk(Call *call, const VocabularyHead *head, EntropySum *sum, size_t rows,
                       bool is_first) {
  const size_t classes = head->classes, used = call->used;
  apply_weight(call, head, false, rows, head->x, head->bias, head->logits);
  nnacl_add_entropy(call, sum, rows, head->logits, NULL, head->labels, head->logits);
  if (head->dweight) add_to_dweight(call, head, rows, is_first);
  if (head->dbias) {
    nnacl_sum_columns(call, (ColumnTerms){.x = head->logits, .rows = rows, .columns = classes}, 1,
                      head->bias_terms);
    const Epilogue so_far = {NULL, is_first ? NULL : head->dbias, NO_CLAMP};
    if (running(call))
      call->kernels->gemm->add_chunks(head->bias_terms, 1, 0, &so_far, head->dbias, classes);
  }
  if (head->wants_dx) apply_weight(call, head, true, rows, head->logits, NULL, head->x);
  call->used = used;
}

// The weight is (width, classes), or if transposed (classes, width). `logits` is room for a chunk.
// `factors` multiply each row's gradient.
#define HEAD_CROSS_ENTROPY(X)     \
  ENTROPY(X)                      \
  X(size_t, width)                \
  X(size_t, chunk_rows)           \
  X(Flag, transposed)             \
  X(Floats, x)                    \
  COMPACT(X)                      \
  X(OptionalPrecision, precision) \
  X(OptionalFloats, weight)       \
  X(OptionalFloats, bias)         \
  X(Integers, labels)             \
  X(OptionalFloats, factors)      \
  X(FloatsOut, logits)            \
  X(OptionalFloatsOut, dx)        \
  X(OptionalFloatsOut, dweight)   \
  X(OptionalFloatsOut, dbias)
OPERATION(head_cross_entropy, HEAD_CROSS_ENTROPY) {
  const size_t rows = args->rows, width = args->width, classes = args->classes;
  const size_t most = args->chunk_rows, row_bytes = width * sizeof(float);
  const float *x = BUFFER(x, size_mul(rows, width));
  const int32_t *labels = BUFFER(labels, rows);
  float *dx = BUFFER(dx, args->x.length);
  const VocabularyHead head = {.width = width,
                               .classes = classes,
                               .transposed = args->transposed,
                               .weight = BUFFER(weight, size_mul(width, classes)),
                               .compact = compact_matrix(call, &GATHER(CompactArguments, COMPACT),
                                                         args->transposed ? classes : width,
                                                         args->transposed ? width : classes),
                               .precision = args->precision,
                               .centres = nnacl_scratch(call, width),
                               .bias = BUFFER(bias, classes),
                               .dweight = BUFFER(dweight, size_mul(width, classes)),
                               .dbias = BUFFER(dbias, classes),
                               .x = nnacl_scratch(call, size_mul(most, width)),
                               .logits = BUFFER(logits, size_mul(most, classes)),
                               .bias_terms = nnacl_scratch(call, classes),
                               .labels = (int32_t *)nnacl_scratch(call, most),
                               .wants_dx = dx};
  size_t *sources = (size_t *)nnacl_scratch(call, size_mul(most, sizeof(size_t) / sizeof(float)));
  EntropySum sum = nnacl_start_entropy(call, &GATHER(EntropyArguments, ENTROPY));
  // The sum sees one chunk at a time.
  float *terms = sum.terms, *chunk_factors = nnacl_scratch(call, most);
  const float *factors = BUFFER(factors, rows);
  sum.terms = nnacl_scratch(call, most), sum.factors = factors ? chunk_factors : NULL;
  if (!require(call,
               width > 0 && classes > 0 && most > 0 && !head.weight != !head.compact.elements))
    return;
  if (dx && args->precision != PRECISION_FLOAT32) find_centres(call, &head);
  if (call->planning) {  // the labels will settle the chunks' sizes
    for (size_t count = 0; count <= most; count++) take_chunk(call, &head, &sum, count, true);
    return;
  }
  size_t counted = 0;
  for (size_t row = 0; row < rows; row++) {
    counted += labels[row] >= 0;
    if (dx && labels[row] < 0) memset(dx + row * width, 0, row_bytes);
    if (terms) terms[row] = 0;
  }
  const size_t chunks = size_max(divide_up(counted, most), 1);
  for (size_t chunk = 0, row = 0; chunk < chunks; chunk++) {
    const size_t count = nth_share(counted, chunks, chunk).count;
    for (size_t i = 0; i < count; i++, row++) {
      while (labels[row] < 0) row++;
      sources[i] = row, head.labels[i] = labels[row];
      if (factors) chunk_factors[i] = factors[row];
      memcpy(head.x + i * width, x + row * width, row_bytes);
    }
    take_chunk(call, &head, &sum, count, chunk == 0);
    for (size_t i = 0; terms && running(call) && i < count; i++) terms[sources[i]] = sum.terms[i];
    for (size_t i = 0; dx && running(call) && i < count; i++)
      memcpy(dx + sources[i] * width, head.x + i * width, row_bytes);
  }
}
