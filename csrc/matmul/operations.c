// Matrix products as operations of a program.
#include "net/operations.h"

#include "matmul/gemm.h"

enum { PACKING_STEPS = 256, PACKING_COLUMNS = 256 };
enum { NOT_CURRENT, CURRENT_FLOATS, CURRENT_INTEGERS };

// The last two axes of an operand, once all of it is known to lie in its buffer.
static Matrix matrix_argument(Call *call, Floats buffer, Shape shape, size_t rows, size_t columns,
                              const Strides *strides) {
  if (!require(call, shape.rank + 2 <= MAX_RANK && strides->rank == shape.rank + 2))
    return (Matrix){0};
  shape.of[shape.rank++] = rows;
  shape.of[shape.rank++] = columns;
  if (shape_length(&shape) == 0) return (Matrix){0};
  for (size_t axis = 0; axis < shape.rank; axis++)
    require(call, shape.of[axis] == 1 || strides->of[axis] >= 0);
  const Matrix matrix = {buffer.data, rows == 1 ? 1 : (size_t)strides->of[shape.rank - 2],
                         columns == 1 ? 1 : (size_t)strides->of[shape.rank - 1]};
  require(call, (matrix.down == 1 || matrix.across == 1) && shape_length(&shape) < SIZE_LIMIT &&
                    view_fits(&shape, 0, strides, buffer.length));
  return matrix;
}

// y = clamp(a @ b + bias + addend). The strides are those of the batch's axes and then of the
// matrix's. Where the whole batch has one b, pack_matrix or quantise_matrix may have packed it, and
// `packed_is_current` says which in each run. Either form gives the same bits.
#define MATMUL(X)                        \
  X(Shape, batch)                        \
  X(size_t, rows)                        \
  X(size_t, depth)                       \
  X(size_t, columns)                     \
  X(Strides, a_strides)                  \
  X(Strides, b_strides)                  \
  X(OptionalPrecision, precision)        \
  X(Clamp, clamp)                        \
  X(Floats, a)                           \
  X(Floats, b)                           \
  X(OptionalFloats, packed)              \
  X(OptionalIntegers, packed_is_current) \
  X(OptionalFloats, bias)                \
  X(OptionalFloats, addend)              \
  X(FloatsOut, y)
OPERATION(matmul, MATMUL) {
  const size_t items = shape_length(&args->batch);
  const size_t length = size_mul3(items, args->rows, args->columns);
  Gemm product = {
      .batch = single_step_walk(),
      .items = items,
      .rows = args->rows,
      .depth = args->depth,
      .columns = args->columns,
      .a = matrix_argument(call, args->a, args->batch, args->rows, args->depth, &args->a_strides),
      .b =
          matrix_argument(call, args->b, args->batch, args->depth, args->columns, &args->b_strides),
      .epilogue = {BUFFER(bias, args->columns), BUFFER(addend, length), args->clamp},
      .y = BUFFER(y, length),
      .precision = args->precision};
  const float *packed = args->packed.data;
  const int32_t *is_current = BUFFER(packed_is_current, 1);
  if (!require(call, length < SIZE_LIMIT && !packed == !is_current) || length == 0) return;
  if (packed) {
    const bool fits_floats = args->packed.length == packed_length(args->depth, args->columns);
    const bool fits_integers =
        args->packed.length == quantised_length(args->precision, args->depth, args->columns);
    if (!require(call, fits_floats || fits_integers)) return;
    if (fits_floats && running(call) && *is_current == CURRENT_FLOATS) product.packed_b = packed;
    if (fits_integers && (call->planning || *is_current == CURRENT_INTEGERS))
      product.quantised_b = packed;
  }
  for (size_t axis = args->batch.rank; args->depth > 0 && axis-- > 0;) {
    const ptrdiff_t b_stride = product.packed_b ? 0 : args->b_strides.of[axis];
    add_outer_axis(&product.batch,
                   (WalkAxis){args->batch.of[axis], {args->a_strides.of[axis], b_stride}});
  }
  nnacl_gemm(call, &product);
}

typedef struct {
  const Kernels *kernels;
  Matrix b;
  size_t depth, columns;
  float *packed;
} MatrixPacking;

static void pack_tasks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const MatrixPacking *job = context;
  const size_t pieces = divide_up(job->depth, PACKING_STEPS);
  for (size_t task = begin; task < end; task++) {
    const Span steps = nth_piece(job->depth, PACKING_STEPS, task % pieces);
    const Span columns = nth_piece(job->columns, PACKING_COLUMNS, task / pieces);
    nnacl_pack_block(job->kernels, job->b, steps, columns, steps.first, job->depth,
                     job->packed + columns.first * job->depth);
  }
}

// The layout belongs to the instruction set in use.
#define PACK_MATRIX(X)  \
  X(size_t, depth)      \
  X(size_t, columns)    \
  X(Strides, b_strides) \
  X(Floats, b)          \
  X(FloatsOut, packed)
OPERATION(pack_matrix, PACK_MATRIX) {
  const size_t depth = args->depth, columns = args->columns, length = packed_length(depth, columns);
  const MatrixPacking job = {
      call->kernels, matrix_argument(call, args->b, (Shape){0}, depth, columns, &args->b_strides),
      depth, columns, BUFFER(packed, length)};
  if (call->status != NNACL_OK || length == 0) return;
  const size_t tasks = divide_up(depth, PACKING_STEPS) * divide_up(columns, PACKING_COLUMNS);
  const size_t cycles = size_min(depth, PACKING_STEPS) * size_min(columns, PACKING_COLUMNS) / 2;
  nnacl_parallel(call, (Job){pack_tasks, &job, tasks, cycles, 0});
  const size_t used = depth * round_up(columns, call->kernels->lanes);
  if (running(call)) memset(job.packed + used, 0, (length - used) * sizeof(float));
}

// The layout also belongs to the precision.
#define QUANTISE_MATRIX(X) \
  PACK_MATRIX(X)           \
  X(OptionalPrecision, precision)
OPERATION(quantise_matrix, QUANTISE_MATRIX) {
  const size_t depth = args->depth, columns = args->columns;
  const Matrix b = matrix_argument(call, args->b, (Shape){0}, depth, columns, &args->b_strides);
  float *packed = BUFFER(packed, quantised_length(args->precision, depth, columns));
  if (call->status == NNACL_OK) nnacl_quantise_b(call, args->precision, b, depth, columns, packed);
}
