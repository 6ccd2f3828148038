#include "runtime/sizes.h"

#include <math.h>

#include "base/axis.h"
#include "runtime/operations.h"

enum { MOST_OPERANDS = 16, WINDOW_OPERANDS = 5 };

static size_t saturated(double value) {
  return !(value > 0) ? 0 : value >= (double)SIZE_MAX ? SIZE_MAX : (size_t)value;
}

// As in Python, a remainder has the sign of the divisor.
static double remainder_of(double a, double b) {
  const double rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// NaN where Python would raise.
static double binary(FormulaKind kind, double a, double b) {
  switch (kind) {
    case FORMULA_ADD:
      return a + b;
    case FORMULA_SUB:
      return a - b;
    case FORMULA_MUL:
      return a * b;
    case FORMULA_TRUEDIV:
      return b == 0 ? NAN : a / b;
    case FORMULA_FLOORDIV:
      return round((a - remainder_of(a, b)) / b);
    case FORMULA_MOD:
      return remainder_of(a, b);
    case FORMULA_POW:
      return isinf(pow(a, b)) && isfinite(a) && isfinite(b) ? NAN : pow(a, b);
    case FORMULA_MIN:
      return b < a ? b : a;
    case FORMULA_MAX:
      return b > a ? b : a;
    case FORMULA_EQ:
      return a == b;
    case FORMULA_NE:
      return a != b;
    case FORMULA_LT:
      return a < b;
    case FORMULA_LE:
      return a <= b;
    case FORMULA_GT:
      return a > b;
    default:
      return a >= b;
  }
}

static bool is_accepted(Reader *reader, const Operation *operation, const double *operands,
                        size_t count) {
  size_t arguments[MOST_OPERANDS];
  if (!expect(reader, operation && operation->field_count == count)) return false;
  for (size_t i = 0; i < count; i++) {
    if (!expect(reader, operation->fields[i].kind == FIELD_SIZE)) return false;
    arguments[i] = saturated(operands[i]);
  }
  size_t scratch_bytes;
  return nnacl_plan_instruction(&(Instruction){operation, arguments}, &scratch_bytes) == NNACL_OK;
}

static bool work_out_one(const Sizes *sizes, Working working, Reader *reader, size_t index) {
  const FormulaKind kind = read_below(reader, FORMULA_KINDS);
  const Assumption assumed = read_below(reader, ASSUMPTIONS);
  const size_t count = read_below(reader, MOST_OPERANDS + 1);
  double x[MOST_OPERANDS], *value = &sizes->values[index];
  for (size_t i = 0; i < count; i++) x[i] = sizes->values[read_below(reader, index)];
  const Operation *asked = kind == FORMULA_QUESTION ? nnacl_read_operation(reader) : NULL;
  if (reader->failed) return false;
  if (kind == FORMULA_CONSTANT) return *value = read_real(reader), true;
  if (working == AFTER_A_COUNT && (assumed || kind >= FORMULA_COUNT)) return true;
  if (kind == FORMULA_HOST) return sizes->ask_host && sizes->ask_host(sizes, index);

  if (kind == FORMULA_QUESTION) {
    *value =
        working == ALL_FORMULAS ? is_accepted(reader, asked, x, count) : assumed == ASSUMED_TRUE;
  } else if (kind == FORMULA_COUNT && count == 1) {
    *value = x[0];
  } else if (kind == FORMULA_WINDOWS && count == WINDOW_OPERANDS) {
    *value = (double)window_count(saturated(x[0]), saturated(x[1]), saturated(x[2]),
                                  saturated(x[3]), saturated(x[4]));
  } else if (kind < FORMULA_CONSTANT && count == 2) {
    *value = binary(kind, x[0], x[1]) + 0.0;  // whole numbers have no negative zero
  } else {
    return false;
  }
  return assumed ? *value == (assumed == ASSUMED_TRUE) : !isnan(*value);
}

bool nnacl_work_out(const Sizes *sizes, Working working) {
  Reader reader = sizes->formulas;
  for (size_t index = sizes->free_count; index < sizes->count; index++)
    if (!work_out_one(sizes, working, &reader, index)) return false;
  return !reader.failed;
}
