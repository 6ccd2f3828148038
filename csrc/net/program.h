// A program is a list of operations bound to their buffers. A training step is one.
#pragma once

#include "base/call.h"

typedef struct {
  Operation *operation;
  Arguments args;
} Instruction;

// NULL for an unknown name.
Operation *nnacl_find_operation(const char *name);

// Checks the instruction's arguments and gives the scratch that it needs.
int nnacl_plan_instruction(const Instruction *instruction, size_t *scratch_bytes);

// `seconds`, unless NULL, receives the time of each instruction. Returns CALL_STOPPED if one of
// them ended the program early.
int nnacl_run_program(const Instruction *program, size_t count, void *scratch, size_t scratch_bytes,
                      double *seconds);
