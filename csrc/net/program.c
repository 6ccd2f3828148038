#include "net/program.h"

#include <string.h>

#include "base/float_mode.h"
#include "base/task_log.h"
#include "net/operations.h"
#include "system/system.h"

const Operation *nnacl_find_operation(const char *name) {
#define MATCH_OPERATION(operation) \
  if (strcmp(name, #operation) == 0) return nnacl_op_##operation();
  EACH_OPERATION(MATCH_OPERATION)
  return NULL;
}

Call nnacl_planned_call(const Instruction *instruction) {
  Call call = nnacl_planning_call();
  instruction->operation->run(&call, instruction->args);
  return call;
}

int nnacl_plan_instruction(const Instruction *instruction, size_t *scratch_bytes) {
  const Call call = nnacl_planned_call(instruction);
  *scratch_bytes = nnacl_planned_bytes(&call);
  return call.status;
}

Outcome nnacl_run_program(const Instruction *program, size_t count, void *scratch,
                          size_t scratch_bytes, double *seconds) {
  Call call = nnacl_running_call(scratch, scratch_bytes);
  Backlog backlog;
  backlog.count = 0;
  call.backlog = &backlog;
  FloatMode mode = swap_float_mode(KERNEL_FLOAT_MODE);
  size_t i = 0;
  for (; i < count; i++) {
    double start = seconds ? nnacl_clock_seconds() : 0;
    call.used = 0;
    const Operation *operation = program[i].operation;
    nnacl_log_operation(operation->name);
    operation->run(&call, program[i].args);
    if (call.status != NNACL_OK || i + 1 == count || program[i + 1].operation != operation)
      nnacl_clear_backlog(&call);
    if (seconds) seconds[i] = nnacl_clock_seconds() - start;
    if (call.status != NNACL_OK) break;
  }
  nnacl_log_operation(NULL);
  swap_float_mode(mode);
  return (Outcome){call.status, i, call.bad_index, call.index_limit};
}
