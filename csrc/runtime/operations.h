// Operations by their numbers, which are how a program names them.
#pragma once

#include "net/program.h"
#include "runtime/reader.h"

// NULL past the last.
const Operation *nnacl_operation(size_t number);

// NULL, with the reader failed, for an unknown number.
const Operation *nnacl_read_operation(Reader *reader);

// Two operations are the driver's own. Each checks its arguments and then stops the run, so that
// the driver can do its work and go on.

// Lists the places where the mask is not 0. Their number becomes the size at `count_index`.
#define FIND_REAL(X)     \
  X(size_t, count_index) \
  X(Integers, mask)      \
  X(IntegersOut, places)
typedef struct {
  FIND_REAL(DECLARE_ARGUMENT)
} FindRealArguments;
const Operation *nnacl_op_find_real(void);

// Calls one of the host's functions, such as a layer that is written in NumPy.
#define CALL_HOST(X) X(size_t, function)
typedef struct {
  CALL_HOST(DECLARE_ARGUMENT)
} CallHostArguments;
const Operation *nnacl_op_call_host(void);
