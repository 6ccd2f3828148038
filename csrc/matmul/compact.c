#include "matmul/compact.h"

#include "index/index.h"
#include "matmul/compact_kernels.h"
#include "matmul/gemm.h"
#include "net/operations.h"

typedef struct {
  const Kernels *kernels;
  Compact matrix;
  const int32_t *indices;
  float *y;
} Widening;

static void widen_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Widening *job = context;
  const size_t columns = job->matrix.columns;
  for (size_t row = begin; row < end; row++) {
    const Span source = {job->indices ? (size_t)job->indices[row] : row, 1};
    job->kernels->compact->widen(&job->matrix, source, (Span){0, columns}, job->y + row * columns);
  }
}

// y is the `count` rows at the indices, or else all rows.
#define WIDEN(X)               \
  COMPACT(X)                   \
  X(size_t, rows)              \
  X(size_t, columns)           \
  X(size_t, count)             \
  X(OptionalIntegers, indices) \
  X(FloatsOut, y)
OPERATION(widen, WIDEN) {
  const Widening job = {
      call->kernels,
      compact_matrix(call, &GATHER(CompactArguments, COMPACT), args->rows, args->columns),
      BUFFER(indices, args->count), BUFFER(y, size_mul(args->count, args->columns))};
  require(call, job.matrix.elements && (job.indices || args->count == args->rows));
  const Lookup lookup = {job.indices, args->rows, args->count, args->columns};
  if (job.indices && !nnacl_check_indices(call, &lookup, true)) return;
  nnacl_parallel(call, (Job){widen_rows, &job, args->count, 20 + args->columns / 4, 0});
}

// y = clamp(a @ b + bias + addend), where b is held as it is or transposed.
#define COMPACT_MATMUL(X)         \
  COMPACT(X)                      \
  X(size_t, rows)                 \
  X(size_t, depth)                \
  X(size_t, columns)              \
  X(Flag, transposed)             \
  X(OptionalPrecision, precision) \
  X(Clamp, clamp)                 \
  X(Floats, a)                    \
  X(OptionalFloats, bias)         \
  X(OptionalFloats, addend)       \
  X(FloatsOut, y)
OPERATION(compact_matmul, COMPACT_MATMUL) {
  const size_t depth = args->depth, columns = args->columns, length = size_mul(args->rows, columns);
  const bool transposed = args->transposed;
  const Gemm product = {
      .batch = single_step_walk(),
      .items = 1,
      .rows = args->rows,
      .depth = depth,
      .columns = columns,
      .a = {BUFFER(a, size_mul(args->rows, depth)), depth, 1},
      .compact_b = compact_matrix(call, &GATHER(CompactArguments, COMPACT),
                                  transposed ? columns : depth, transposed ? depth : columns),
      .compact_is_transposed = transposed,
      .precision = args->precision,
      .epilogue = {BUFFER(bias, columns), BUFFER(addend, length), args->clamp},
      .y = BUFFER(y, length)};
  if (require(call, product.compact_b.elements) && length > 0) nnacl_gemm(call, &product);
}
