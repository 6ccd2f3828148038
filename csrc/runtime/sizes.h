// The arithmetic on sizes that one compilation has recorded, done again for another batch.
//
// The values are doubles: first the free sizes, and then one for each formula. A formula is its
// kind, what was assumed of its result, and the list of its operands, which are earlier values. A
// constant is followed by its value, and a question by the number of its operation.
#pragma once

#include "runtime/reader.h"

// The first are named as in Python's `operator`. WINDOWS counts a window's positions. COUNT is its
// operand until a run has counted the real tokens. QUESTION says whether an operation accepts
// these sizes, which may depend on the CPU. HOST is left to the program's host.
#define EACH_FORMULA(X) \
  X(ADD)                \
  X(SUB)                \
  X(MUL)                \
  X(TRUEDIV)            \
  X(FLOORDIV)           \
  X(MOD)                \
  X(POW)                \
  X(MIN)                \
  X(MAX)                \
  X(EQ)                 \
  X(NE)                 \
  X(LT)                 \
  X(LE)                 \
  X(GT)                 \
  X(GE)                 \
  X(CONSTANT)           \
  X(WINDOWS)            \
  X(COUNT)              \
  X(QUESTION)           \
  X(HOST)

#define FORMULA_MEMBER(name) FORMULA_##name,
typedef enum { EACH_FORMULA(FORMULA_MEMBER) FORMULA_KINDS } FormulaKind;
#define FORMULA_WORD(name) #name " "
#define FORMULA_WORDS EACH_FORMULA(FORMULA_WORD)

typedef enum { ASSUMED_NOTHING, ASSUMED_FALSE, ASSUMED_TRUE, ASSUMPTIONS } Assumption;

typedef struct Sizes {
  Reader formulas;
  size_t free_count, count;
  double *values;
  bool (*ask_host)(const struct Sizes *, size_t index);  // sets that value; NULL without a host
  void *owner;
} Sizes;

typedef enum {
  ALL_FORMULAS,
  WITHOUT_QUESTIONS,  // takes the compiling machine's answers
  AFTER_A_COUNT,      // leaves the counts, and checks no assumption
} Working;

// Fills in the values after the free ones. False if an assumption fails or a value has no meaning.
bool nnacl_work_out(const Sizes *sizes, Working working);

// False for a fraction, and for what no ptrdiff_t can hold.
static inline bool as_integer(double value, ptrdiff_t *integer) {
  if (!(value > (double)PTRDIFF_MIN && value < (double)PTRDIFF_MAX)) return false;
  *integer = (ptrdiff_t)value;
  return (double)*integer == value;
}
