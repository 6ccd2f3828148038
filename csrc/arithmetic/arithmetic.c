// Elementwise operations, whose operands broadcast as in NumPy. The result may be the memory of an
// operand that has its shape.
#include "arithmetic/kernels.h"
#include "base/strided.h"
#include "net/operations.h"

_Static_assert((int)MAX_OPERANDS <= (int)WALKED_ARRAYS, "a walk has strides for each operand");

typedef struct {
  const Shape *shape;
  const void *data;
} Shaped;

#define SHAPED(name) {&args->name##_shape, BUFFER(name, shape_length(&args->name##_shape))}
#define RESULT() BUFFER(y, shape_length(&args->shape))

typedef struct {
  const Kernels *kernels;
  Formula formula;
  const Shaped *operands;
  float *y;
  size_t length;
  const Walk *walk;
} Broadcast;

static void broadcast_strips(const void *context, size_t begin, size_t end,
                             float *workspace UNUSED) {
  const Broadcast *job = context;
  const WalkAxis *axes = job->walk->axes;
  Span span = strip_span(job->length, begin, end);
  Elementwise op;
  op.formula = job->formula;
  op.y = job->y + span.first;
  EACH_RECTANGLE(place, rectangle, job->walk, span, {
    for (size_t i = 0; i < operand_count(op.formula.form); i++)
      op.operands[i] = (Operand){(const float *)job->operands[i].data + place.offsets[i],
                                 (size_t)axes[1].strides[i], (size_t)axes[0].strides[i]};
    op.rows = rectangle.rows;
    op.columns = rectangle.columns;
    job->kernels->arithmetic->elementwise(&op);
    op.y += op.rows * op.columns;
  });
}

// Counts axes from the last, and gives 1 for those that are missing.
static size_t length_from_end(const Shape *shape, size_t axis) {
  return axis < shape->rank ? shape->of[shape->rank - 1 - axis] : 1;
}

static bool broadcasts_to(const Shape *from, const Shape *to) {
  for (size_t axis = 0; axis < from->rank; axis++) {
    size_t length = length_from_end(from, axis);
    if (length != 1 && length != length_from_end(to, axis)) return false;
  }
  return from->rank <= to->rank;
}

static Walk broadcast_walk(const Shape *shape, const Shaped *operands, size_t count) {
  Walk walk = single_step_walk();
  size_t inner[MAX_OPERANDS] = {1, 1, 1};
  for (size_t axis = 0; axis < shape->rank; axis++) {
    WalkAxis next = {.length = length_from_end(shape, axis)};
    for (size_t i = 0; i < count; i++) {
      if (length_from_end(operands[i].shape, axis) == 1) continue;
      next.strides[i] = (ptrdiff_t)inner[i];
      inner[i] *= next.length;
    }
    add_outer_axis(&walk, next);
  }
  return walk;
}

static size_t cycles_per_eight(Formula formula) {
  if (formula.form != FORM_BINARY) return 4;
  return formula.kind == BINARY_POWER ? 40 : formula.kind == BINARY_DIVIDE ? 8 : 4;
}

static void broadcast(Call *call, Formula formula, const Shape *shape, const Shaped *operands,
                      void *y) {
  size_t length = shape_length(shape), count = operand_count(formula.form);
  for (size_t i = 0; i < count; i++) require(call, broadcasts_to(operands[i].shape, shape));
  if (!running(call) || length == 0) return;
  const Walk walk = broadcast_walk(shape, operands, count);
  Broadcast job = {call->kernels, formula, operands, y, length, &walk};
  nnacl_parallel(call, strip_job(broadcast_strips, &job, length, cycles_per_eight(formula)));
}

#define TWO_SHAPES(X) \
  X(Shape, shape)     \
  X(Shape, a_shape)   \
  X(Shape, b_shape)

#define BINARY(X)     \
  X(BinaryKind, kind) \
  TWO_SHAPES(X)       \
  X(Clamp, clamp)     \
  X(Floats, a)        \
  X(Floats, b)        \
  X(FloatsOut, y)
OPERATION(binary, BINARY) {
  Formula formula = {FORM_BINARY, args->kind, false, args->clamp};
  Shaped operands[] = {SHAPED(a), SHAPED(b)};
  float *y = RESULT();
  // Most powers are squares.
  if (args->kind == BINARY_POWER && running(call) && args->b.length == 1 && *args->b.data == 2 &&
      broadcasts_to(&args->b_shape, &args->shape)) {
    formula.kind = BINARY_MULTIPLY;
    operands[1] = operands[0];
  }
  broadcast(call, formula, &args->shape, operands, y);
}

// Overflow wraps, quotients and negative powers are truncated, and division by zero gives 0.
#define INTEGER_BINARY(X) \
  X(BinaryKind, kind)     \
  TWO_SHAPES(X)           \
  X(Integers, a)          \
  X(Integers, b)          \
  X(IntegersOut, y)
OPERATION(integer_binary, INTEGER_BINARY) {
  Formula formula = {.form = FORM_BINARY, .kind = args->kind, .integers = true};
  broadcast(call, formula, &args->shape, (Shaped[]){SHAPED(a), SHAPED(b)}, RESULT());
}

#define COMPARE(X)    \
  X(Comparison, kind) \
  X(Flag, integers)   \
  TWO_SHAPES(X)       \
  X(Words, a)         \
  X(Words, b)         \
  X(IntegersOut, y)
OPERATION(compare, COMPARE) {
  Formula formula = {.form = FORM_COMPARE, .kind = args->kind, .integers = args->integers};
  broadcast(call, formula, &args->shape, (Shaped[]){SHAPED(a), SHAPED(b)}, RESULT());
}

// Takes a where the condition is not 0.
#define SELECT(X)           \
  TWO_SHAPES(X)             \
  X(Shape, condition_shape) \
  X(Integers, condition)    \
  X(Words, a)               \
  X(Words, b)               \
  X(WordsOut, y)
OPERATION(select, SELECT) {
  Shaped operands[] = {SHAPED(condition), SHAPED(a), SHAPED(b)};
  broadcast(call, (Formula){.form = FORM_SELECT}, &args->shape, operands, RESULT());
}

static void convert(Call *call, bool from_integers, const void *x, void *y, size_t length) {
  Shape shape = {1, {length}};
  Formula formula = {.form = FORM_CONVERT, .integers = from_integers};
  broadcast(call, formula, &shape, &(Shaped){&shape, x}, y);
}

#define TO_FLOATS(X) \
  X(size_t, length)  \
  X(Integers, x)     \
  X(FloatsOut, y)
OPERATION(to_floats, TO_FLOATS) {
  convert(call, true, BUFFER(x, args->length), BUFFER(y, args->length), args->length);
}

// Truncates and saturates. NaN gives 0.
#define TO_INTEGERS(X) \
  X(size_t, length)    \
  X(Floats, x)         \
  X(IntegersOut, y)
OPERATION(to_integers, TO_INTEGERS) {
  convert(call, false, BUFFER(x, args->length), BUFFER(y, args->length), args->length);
}
