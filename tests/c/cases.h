// An operation's arguments from one line of text, such as "sloped rows=r channels=c x=r*c ...".
//
// A size is a sum of products of numbers and the letters r, c and f (rows, columns and a flag).
// Shapes, strides and clamps are lists with commas. A choice is a name, or "any". An argument that
// is given twice takes its last value, and an optional one that is left out is absent.
//
// A buffer is its length. It holds small whole numbers or, if it is written, NaN. Its suffixes:
//   :updated   holds numbers although it is written
//   :positive  from 1 to 7
//   :integers  in a buffer that may have floats or integers
//   :<size     integers from 0 to below that size
//   :0.5       that number throughout
//   :loose     may be longer than the operation needs
//   :own       is laid out in each instruction set's own way, so only its bounds are checked
//   :partial   may get NaN, from a function that is not defined everywhere
//   :rounded   has errors in proportion to its largest value, as Winograd's results do
#pragma once

#include "harness.h"
#include "net/program.h"

enum { MOST_FIELDS = 40 };

typedef struct {
  size_t r, c, f;
} Letters;

typedef enum { FLOAT32, INT32, FLOAT64, INT64 } Element;

typedef struct {
  Element element;
  bool loose, own, partial, rounded;
} Role;

typedef struct {
  Instruction instruction;
  Role roles[MOST_FIELDS];  // of the fields that are buffers
} Case;

// Its memory is guarded. Ends the tests if the text is faulty.
Case read_case(const char *text, Letters letters, Placement placement);

// The same arguments and values, in memory of their own.
Case copy_case(const Case *original);

// NULL unless that field is a buffer that is present.
Buffer *case_buffer(const Case *c, size_t field);

size_t element_bytes(Element element);
double element_at(const Buffer *buffer, Element element, size_t index);
