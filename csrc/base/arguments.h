// An operation declares its arguments once, as a macro that lists X(type, name). Its struct comes
// from that list, and so do the keywords and the checks of its Python call.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/epilogue.h"

enum { MAX_RANK = 8 };

typedef struct {
  size_t rank, of[MAX_RANK];
} Shape;

// In elements.
typedef struct {
  size_t rank;
  ptrdiff_t of[MAX_RANK];
} Strides;

typedef bool Flag, OptionalFlag;  // false if absent

typedef enum {
  FIELD_SIZE,
  FIELD_REAL,
  FIELD_FLAG,
  FIELD_CLAMP,
  FIELD_SHAPE,
  FIELD_STRIDES,
  FIELD_CHOICE,
  FIELD_BUFFER,
} FieldKind;

// It is small and has few pointers, since the library has over a thousand.
typedef struct {
  char name[20];
  uint16_t offset;
  FieldKind kind : 8;
  bool written : 1, optional : 1;
  const char *words;  // with a space after each: a choice's names, or a buffer's NumPy types
} Field;

#define size_t_FIELD .kind = FIELD_SIZE
#define double_FIELD .kind = FIELD_REAL
#define Flag_FIELD .kind = FIELD_FLAG
#define OptionalFlag_FIELD Flag_FIELD, .optional = true
#define Clamp_FIELD .kind = FIELD_CLAMP, .optional = true
#define Shape_FIELD .kind = FIELD_SHAPE
#define Strides_FIELD .kind = FIELD_STRIDES

// An enum whose members a macro lists. Python names them in lower case.
#define CHOICE_WORD(name) #name " "
#define CHOICE_FIELD(EACH) .kind = FIELD_CHOICE, .words = EACH(CHOICE_WORD)

// Every buffer type has this layout. The data of an optional one that is absent is NULL.
typedef struct {
  void *data;
  size_t length;
} Buffer;

#define BUFFER_TYPES(Name, Element) \
  typedef struct {                  \
    const Element *data;            \
    size_t length;                  \
  } Name, Optional##Name;           \
  typedef struct {                  \
    Element *data;                  \
    size_t length;                  \
  } Name##Out, Optional##Name##Out;

BUFFER_TYPES(Floats, float)
BUFFER_TYPES(Integers, int32_t)
BUFFER_TYPES(Words, float)  // floats or integers, which are only moved
BUFFER_TYPES(Doubles, double)
BUFFER_TYPES(Counts, uint64_t)

#define BUFFER_FIELD(types) .kind = FIELD_BUFFER, .words = types
#define Floats_FIELD BUFFER_FIELD("float32 ")
#define FloatsOut_FIELD Floats_FIELD, .written = true
#define OptionalFloats_FIELD Floats_FIELD, .optional = true
#define OptionalFloatsOut_FIELD FloatsOut_FIELD, .optional = true
#define Integers_FIELD BUFFER_FIELD("int32 ")
#define IntegersOut_FIELD Integers_FIELD, .written = true
#define OptionalIntegers_FIELD Integers_FIELD, .optional = true
#define OptionalIntegersOut_FIELD IntegersOut_FIELD, .optional = true
#define Words_FIELD BUFFER_FIELD("float32 int32 ")
#define WordsOut_FIELD Words_FIELD, .written = true
#define Doubles_FIELD BUFFER_FIELD("float64 ")
#define DoublesOut_FIELD Doubles_FIELD, .written = true
#define Counts_FIELD BUFFER_FIELD("int64 ")
#define CountsOut_FIELD Counts_FIELD, .written = true

typedef struct Call Call;

typedef struct {
  const char *name;
  void (*run)(Call *, const void *arguments);
  size_t argument_bytes, field_count;
  const Field *fields;
} Operation;

#define DECLARE_ARGUMENT(Type, name) Type name;
// With the extra zero, the compiler reports a name that leaves no room for its end.
#define DESCRIBE_ARGUMENT(Type, name) {#name "\0", offsetof(Arguments, name), Type##_FIELD},

// Opens the operation's function, in which `call` and `args` are defined.
#define OPERATION(name, ARGUMENTS)                                                         \
  typedef struct {                                                                         \
    ARGUMENTS(DECLARE_ARGUMENT)                                                            \
  } name##_arguments;                                                                      \
  static void run_##name(Call *, const name##_arguments *);                                \
  static void run_untyped_##name(Call *call, const void *args) { run_##name(call, args); } \
  const Operation *nnacl_op_##name(void) {                                                 \
    typedef name##_arguments Arguments;                                                    \
    static const Field fields[] = {ARGUMENTS(DESCRIBE_ARGUMENT)};                          \
    static const Operation operation = {#name, run_untyped_##name, sizeof(Arguments),      \
                                        sizeof fields / sizeof *fields, fields};           \
    return &operation;                                                                     \
  }                                                                                        \
  static void run_##name(Call *call, const name##_arguments *args)

// The data of a buffer argument, which must have this length unless it is absent.
#define BUFFER(name, elements) \
  (require(call, !args->name.data || args->name.length == (elements)), args->name.data)

// A struct of the arguments in a list that several operations share.
#define COPY_ARGUMENT(Type, name) .name = args->name,
#define GATHER(Struct, ARGUMENTS) ((Struct){ARGUMENTS(COPY_ARGUMENT)})
