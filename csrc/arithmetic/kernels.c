// Elementwise formulas on broadcast operands, and ramps.
#include "arithmetic/kernels.h"

#include "arithmetic/formulas.h"
#include "base/size.h"

INLINE void apply_to_rows(const Form form, const unsigned kind, const bool integers,
                          const Elementwise *op) {
  const Formula formula = {form, kind, integers, op->formula.clamp};
  const size_t rows = op->rows, columns = op->columns;
  Operand from[MAX_OPERANDS];
  UNROLL for (size_t j = 0; j < operand_count(form); j++) from[j] = op->operands[j];
  float *y = op->y;
  for (size_t row = 0; row < rows; row++, y += columns) {
    EACH_VECTOR(i, n, columns, {
      vec x[MAX_OPERANDS] = {0};
      UNROLL for (size_t j = 0; j < operand_count(form); j++) {
        const float *data = from[j].data + row * from[j].row;
        x[j] = __builtin_expect(from[j].step, 1) ? vec_load_n(data + i, n) : vec_splat_word(data);
      }
      vec_store_n(y + i, apply_formula(formula, x), n);
    });
  }
}

// Gives each formula a loop of its own.
#define DEFINE_LOOP(name, form, kind, integers) \
  static void name(const Elementwise *op) { apply_to_rows(form, kind, integers, op); }
#define DEFINE_LOOPS(name, form, kind)          \
  DEFINE_LOOP(name##_floats, form, kind, false) \
  DEFINE_LOOP(name##_integers, form, kind, true)
#define BINARY_LOOPS(name) DEFINE_LOOPS(name, FORM_BINARY, BINARY_##name)
#define COMPARISON_LOOPS(name) DEFINE_LOOPS(name, FORM_COMPARE, COMPARE_##name)
EACH_BINARY(BINARY_LOOPS)
EACH_COMPARISON(COMPARISON_LOOPS)
DEFINE_LOOPS(convert, FORM_CONVERT, 0)
DEFINE_LOOP(select_words, FORM_SELECT, 0, false)

typedef void Loop(const Elementwise *);

static Loop *loop_for(const Formula *formula) {
#define BOTH_LOOPS(name) {name##_floats, name##_integers},
  static Loop *const loops[][BINARY_KINDS][2] = {[FORM_BINARY] = {EACH_BINARY(BOTH_LOOPS)},
                                                 [FORM_COMPARE] = {EACH_COMPARISON(BOTH_LOOPS)},
                                                 [FORM_SELECT] = {{select_words}},
                                                 [FORM_CONVERT] = {BOTH_LOOPS(convert)}};
  return loops[formula->form][formula->kind][formula->integers];
}

enum { SPREAD_FLOATS = 1024, FEWEST_SPREAD_ROWS = 16 };

// Writes out the rows of an operand that repeats, as many at a time as fit in a vector, and then
// up to a vector more.
static void spread(Operand from, size_t rows, size_t columns, float *dense) {
  const size_t together = LANES / columns;
  ivec lane = vec_lane_numbers();
  ivec row = CONVERT(ivec, (CONVERT(vec, lane) + 0.5f) / (float)columns);
  ivec source = from.step ? lane - row * (int32_t)columns : row;
  const size_t length = from.step ? columns : rows;
  for (size_t i = 0; i < rows; i += together) {
    vec values = vec_load_n(from.data + i * from.row, size_min(length - i * from.row, LANES));
    vec_store(dense + i * columns, vec_permute(values, source));
  }
}

// Rows that would leave lanes idle are joined into long ones.
NOINLINE void apply_to_short_rows(Loop *loop, const Elementwise *op) {
  float dense[MAX_OPERANDS][SPREAD_FLOATS + LANES] __attribute__((aligned(64)));
  const size_t most_rows = SPREAD_FLOATS / LANES / op->columns * LANES;
  Elementwise joined = {.formula = op->formula, .rows = 1};
  for (size_t row = 0; row < op->rows; row += most_rows) {
    size_t rows = size_min(most_rows, op->rows - row);
    for (size_t j = 0; j < operand_count(op->formula.form); j++) {
      Operand from = op->operands[j];
      from.data += row * from.row;
      bool even = from.row == from.step * op->columns;
      if (!even && (from.row || row == 0)) spread(from, rows, op->columns, dense[j]);
      joined.operands[j] = even ? from : (Operand){dense[j], 0, 1};
    }
    joined.y = op->y + row * op->columns;
    joined.columns = rows * op->columns;
    loop(&joined);
  }
}

static void elementwise(const Elementwise *op) {
  Loop *loop = loop_for(&op->formula);
  if (op->columns < LANES && op->rows >= FEWEST_SPREAD_ROWS) {
    apply_to_short_rows(loop, op);
  } else {
    loop(op);
  }
}

// Lanes past the end repeat the first, lest they leave the range of the integers.
static void ramp(Ramp line, size_t first, float *y, size_t length) {
  EACH_VECTOR(i, n, length, {
    dvec index = CONVERT(dvec, vec_lane_numbers() & vec_first_lanes(n)) + (double)(first + i);
    dvec values = line.start + index * line.step;
    // With ?:, GCC 12 can take the two conversions for one.
    vec result = CONVERT(vec, values);
    if (line.integers) result = (vec)CONVERT(ivec, values);
    vec_store_n(y + i, result, n);
  });
}

DEFINE_KERNELS(arithmetic) = {elementwise, ramp};
