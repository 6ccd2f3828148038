// A program is a list of operations bound to their buffers. A training step is one.
#pragma once

#include "base/call.h"

typedef struct {
  const Operation *operation;
  void *args;
} Instruction;

typedef struct {
  int status;
  size_t instruction;  // the one that ended the program, unless the status is NNACL_OK
  ptrdiff_t bad_index;
  size_t index_limit;
} Outcome;

// NULL for an unknown name.
const Operation *nnacl_find_operation(const char *name);

// Checks the instruction's arguments and adds up the memory that it needs. Reads no buffer.
Call nnacl_planned_call(const Instruction *instruction);

// Gives only that call's status and scratch.
int nnacl_plan_instruction(const Instruction *instruction, size_t *scratch_bytes);

// `seconds`, unless NULL, receives the time of each instruction.
Outcome nnacl_run_program(const Instruction *program, size_t count, void *scratch,
                          size_t scratch_bytes, double *seconds);
