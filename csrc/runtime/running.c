// Runs a program: its kernels, and between them the counts of real tokens and the host's calls.
#include <ctype.h>

#include "runtime/program.h"
#include "system/system.h"

static void explain_choice(const char *words, int choice) {
  for (; choice > 0; words++) choice -= *words == ' ';
  for (; *words != ' '; words++) nnacl_explain("%c", tolower(*words));
}

// Returns false for an argument that cannot make an operation invalid.
static bool explain_argument(const char *before, const Field *field, const void *argument) {
  const Buffer *buffer = argument;
  const Strides *axes = argument;  // a shape is laid out alike
  const FieldKind kind = field->kind;
  if (kind == FIELD_FLAG || kind == FIELD_CLAMP || (kind == FIELD_BUFFER && !buffer->data))
    return false;
  nnacl_explain("%s%s", before, field->name);
  if (kind == FIELD_BUFFER) nnacl_explain(" of length %zu", buffer->length);
  if (kind == FIELD_SIZE) nnacl_explain("=%zu", *(const size_t *)argument);
  if (kind == FIELD_REAL) nnacl_explain("=%g", *(const double *)argument);
  if (kind == FIELD_CHOICE)
    nnacl_explain("="), explain_choice(field->words, *(const int *)argument);
  if (kind == FIELD_SHAPE || kind == FIELD_STRIDES) {
    nnacl_explain("=[");
    for (size_t i = 0; i < axes->rank; i++) nnacl_explain("%s%td", i ? ", " : "", axes->of[i]);
    nnacl_explain("]");
  }
  return true;
}

int nnacl_fail_in(int status, const Instruction *instruction, const char *fault) {
  const Operation *operation = instruction->operation;
  nnacl_fail(status, "%s %s", operation->name, fault);
  const char *before = " with ";
  for (size_t i = 0; i < operation->field_count; i++) {
    const Field *field = &operation->fields[i];
    if (explain_argument(before, field, (const char *)instruction->args + field->offset))
      before = ", ";
  }
  return status;
}

static Reader label_of(const Program *program, size_t instruction) {
  Reader code = program->code, call = {0};
  for (size_t i = 0; i <= instruction; i++) {
    read_number(&code);
    call = read_part(&code);
  }
  return read_part(&call);
}

static int failure(const Program *program, size_t at, Outcome outcome) {
  const Instruction *instruction = &program->instructions[at];
  if (outcome.status == CALL_BAD_INDEX) {
    const Reader label = label_of(program, at);
    nnacl_fail(NNACL_PARAM_INVALID, "%.*s%s", (int)size_min(label.left, 500),
               (const char *)label.at, label.left ? ": " : "");
    // A saturated cast gives this index, and so does a check on data that ONNX import makes.
    if (outcome.bad_index == INT32_MAX)
      nnacl_explain("a value is out of range");
    else
      nnacl_explain("the index %td is out of range for an axis of size %zu", outcome.bad_index,
                    outcome.index_limit);
    return NNACL_PARAM_INVALID;
  }
  const bool lacks_scratch = outcome.status == NNACL_ERR;
  nnacl_fail_in(NNACL_ERR, instruction,
                lacks_scratch ? "needs more scratch than was planned" : "cannot run");
  if (program->isa != nnacl_isa())
    nnacl_explain(": it was planned for %s, and now runs on %s", program->isa, nnacl_isa());
  return NNACL_ERR;
}

// The memory is laid out for a batch without padding, so a new count moves nothing.
static int count_real_tokens(Frame *frame, const FindRealArguments *args) {
  size_t count = 0;
  for (size_t i = 0; i < args->mask.length; i++)
    if (args->mask.data[i]) args->places.data[count++] = (int32_t)i;
  const Sizes *sizes = &frame->sizes;
  if (args->count_index >= sizes->count)
    return nnacl_fail(NNACL_PARAM_INVALID, "find_real has no size to count");
  if (sizes->values[args->count_index] == (double)count) return NNACL_OK;
  sizes->values[args->count_index] = (double)count;
  frame->version++;
  if (nnacl_work_out(sizes, AFTER_A_COUNT)) return NNACL_OK;
  sizes->values[args->count_index] = -1;  // so that the next run tries again
  return nnacl_fail(NNACL_PARAM_INVALID, "a size cannot be worked out from %zu real tokens", count);
}

static int take_over(Program *program, Host *host, const Instruction *instruction) {
  if (instruction->operation == nnacl_op_find_real())
    return count_real_tokens(program->frame, instruction->args);
  const CallHostArguments *args = instruction->args;
  if (host->call && host->call(host, program, args->function)) return NNACL_OK;
  return nnacl_fail(NNACL_ERR, "a call of the program's host has failed");
}

static int make_ready(Program *program, Host *host) {
  TRY(nnacl_bind(program));
  const size_t needed = program->scratch_bytes;
  if (needed <= host->scratch_bytes || host->grow_scratch(host, needed)) return NNACL_OK;
  return nnacl_fail(NNACL_NO_MEMORY, "no memory for %zu bytes of scratch", needed);
}

int nnacl_run(Program *program, Host *host, double *seconds) {
  if (!program) return NNACL_OK;
  for (size_t next = 0;;) {
    TRY(make_ready(program, host));
    if (next >= program->count) return NNACL_OK;
    const Outcome outcome =
        nnacl_run_program(program->instructions + next, program->count - next, host->scratch,
                          program->scratch_bytes, seconds ? seconds + next : NULL);
    if (outcome.status == NNACL_OK) return NNACL_OK;
    const size_t at = next + outcome.instruction;
    if (outcome.status != CALL_STOPPED) return failure(program, at, outcome);
    const double start = seconds ? nnacl_clock_seconds() : 0;
    TRY(take_over(program, host, &program->instructions[at]));
    if (seconds) seconds[at] += nnacl_clock_seconds() - start;
    next = at + 1;
  }
}
