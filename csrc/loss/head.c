// A dense layer and its cross-entropy, with their gradients. It takes a few of the rows that count
// at a time, whose logits turn into their gradient in place.
#include "loss/cross_entropy.h"
#include "matmul/gemm.h"
#include "net/operations.h"
#include "norm/sum.h"

// Each chunk reads all the weights, so fewer rows would leave the products waiting for memory.
enum { CHUNK_ROWS = 264 };

typedef struct {
  size_t width, classes;
  bool transposed;
  const float *weight, *bias;
  float *dweight, *dbias;
  float *x, *logits, *bias_terms;  // of one chunk; x then becomes its gradient
  int32_t *labels;
  bool wants_dx;
} VocabularyHead;

static Matrix transposed(Matrix m) { return (Matrix){m.data, m.across, m.down}; }

static void multiply(Call *call, size_t rows, size_t depth, size_t columns, Matrix a, Matrix b,
                     const float *bias, const float *addend, float *y) {
  const size_t used = call->used;
  nnacl_gemm(
      call,
      &(Gemm){
          single_step_walk(), 1, rows, depth, columns, a, b, false, {bias, addend, NO_CLAMP}, y});
  call->used = used;
}

static void take_chunk(Call *call, const VocabularyHead *head, EntropySum *sum, size_t rows,
                       bool is_first) {
  const size_t width = head->width, classes = head->classes, used = call->used;
  const Matrix x = {head->x, width, 1}, dy = {head->logits, classes, 1};
  const Matrix weight =
      head->transposed ? (Matrix){head->weight, 1, width} : (Matrix){head->weight, classes, 1};
  if (rows > 0) multiply(call, rows, width, classes, x, weight, head->bias, NULL, head->logits);
  nnacl_add_entropy(call, sum, rows, head->logits, NULL, head->labels, head->logits);
  const float *earlier = is_first ? NULL : head->dweight;
  if (head->dweight && head->transposed)
    multiply(call, classes, rows, width, transposed(dy), x, NULL, earlier, head->dweight);
  if (head->dweight && !head->transposed)
    multiply(call, width, rows, classes, transposed(x), dy, NULL, earlier, head->dweight);
  if (head->dbias) {
    nnacl_sum_columns(call, (ColumnTerms){.x = head->logits, .rows = rows, .columns = classes}, 1,
                      head->bias_terms);
    const Epilogue so_far = {NULL, is_first ? NULL : head->dbias, NO_CLAMP};
    if (running(call))
      call->kernels->gemm->add_chunks(head->bias_terms, 1, 0, &so_far, head->dbias, classes);
  }
  if (head->wants_dx && rows > 0)
    multiply(call, rows, classes, width, dy, transposed(weight), NULL, NULL, head->x);
  call->used = used;
}

// The weight is (width, classes), or if transposed (classes, width).
#define HEAD_CROSS_ENTROPY(X)   \
  ENTROPY(X)                    \
  X(size_t, width)              \
  X(Flag, transposed)           \
  X(Floats, x)                  \
  X(Floats, weight)             \
  X(OptionalFloats, bias)       \
  X(Integers, labels)           \
  X(OptionalFloatsOut, dx)      \
  X(OptionalFloatsOut, dweight) \
  X(OptionalFloatsOut, dbias)
OPERATION(head_cross_entropy, HEAD_CROSS_ENTROPY) {
  const size_t rows = args->rows, width = args->width, classes = args->classes;
  const size_t most = size_min(rows, CHUNK_ROWS), row_bytes = width * sizeof(float);
  const float *x = BUFFER(x, size_mul(rows, width));
  const int32_t *labels = BUFFER(labels, rows);
  float *dx = BUFFER(dx, args->x.length);
  const VocabularyHead head = {.width = width,
                               .classes = classes,
                               .transposed = args->transposed,
                               .weight = BUFFER(weight, size_mul(width, classes)),
                               .bias = BUFFER(bias, classes),
                               .dweight = BUFFER(dweight, args->weight.length),
                               .dbias = BUFFER(dbias, classes),
                               .x = nnacl_scratch(call, size_mul(most, width)),
                               .logits = nnacl_scratch(call, size_mul(most, classes)),
                               .bias_terms = nnacl_scratch(call, classes),
                               .labels = (int32_t *)nnacl_scratch(call, most),
                               .wants_dx = dx};
  EntropySum sum = nnacl_start_entropy(call, &GATHER(EntropyArguments, ENTROPY));
  if (!require(call, width > 0 && classes > 0)) return;
  if (call->planning) {  // the labels will settle the chunks' sizes
    for (size_t count = 0; count <= most; count++) take_chunk(call, &head, &sum, count, true);
    return;
  }
  size_t counted = 0;
  for (size_t row = 0; row < rows; row++) {
    counted += labels[row] >= 0;
    if (dx && labels[row] < 0) memset(dx + row * width, 0, row_bytes);
  }
  const size_t chunks = size_max(divide_up(counted, CHUNK_ROWS), 1);
  for (size_t chunk = 0, row = 0; chunk < chunks; chunk++) {
    const size_t count = nth_share(counted, chunks, chunk).count;
    size_t sources[CHUNK_ROWS];
    for (size_t i = 0; i < count; i++, row++) {
      while (labels[row] < 0) row++;
      sources[i] = row, head.labels[i] = labels[row];
      memcpy(head.x + i * width, x + row * width, row_bytes);
    }
    take_chunk(call, &head, &sum, count, chunk == 0);
    for (size_t i = 0; dx && running(call) && i < count; i++)
      memcpy(dx + sources[i] * width, head.x + i * width, row_bytes);
  }
}
