// From a program's code to its instructions. Nothing here trusts the code.
#include <math.h>
#include <stdlib.h>

#include "net/operations.h"
#include "runtime/program.h"

static int damaged(void) { return nnacl_fail(NNACL_PARAM_INVALID, "the program is damaged"); }

static size_t choice_count(const Field *field) {
  size_t count = 0;
  for (const char *at = field->words; *at; at++) count += *at == ' ';
  return count;
}

// A buffer's words are "float64 " or "int64 " or else name types of 32 bits.
static size_t element_bytes(const Field *field) {
  return field->words[field->words[0] == 'f' ? 5 : 3] == '6' ? 8 : WORD_BYTES;
}

// Whether the number is one of the frame's values. If not, a constant follows.
static bool read_late(Reader *reader, const Frame *frame, double *value) {
  const size_t source = read_below(reader, frame->sizes.count + 1);
  if (source > 0) *value = frame->sizes.values[source - 1];
  return source > 0;
}

static int read_integer(Reader *reader, const Frame *frame, const char *name, ptrdiff_t *integer) {
  double value;
  if (!read_late(reader, frame, &value)) {
    const int64_t constant = read_signed(reader);
    *integer = (ptrdiff_t)constant;
    return expect(reader, *integer == constant) ? NNACL_OK : damaged();
  }
  if (as_integer(value, integer)) return NNACL_OK;
  return nnacl_fail(NNACL_PARAM_INVALID, "%s must be an integer within the range of sizes, not %g",
                    name, value);
}

int nnacl_read_size(Reader *reader, const Frame *frame, const char *name, size_t *size) {
  ptrdiff_t integer = 0;
  TRY(read_integer(reader, frame, name, &integer));
  *size = (size_t)integer;
  if (integer >= 0) return NNACL_OK;
  return nnacl_fail(NNACL_PARAM_INVALID, "%s must be at least 0, not %td", name, integer);
}

int nnacl_read_region(Reader *reader, const Program *program, const Field *field, Buffer *buffer) {
  const Frame *frame = program->frame;
  const size_t source = read_below(reader, SIZE_MAX), unit = element_bytes(field);
  *buffer = (Buffer){0};
  if (source == 0) return expect(reader, field->optional) ? NNACL_OK : damaged();
  const size_t index = (source - 1) / 2;
  const bool is_lasting = source % 2;
  if (index >= (is_lasting ? program->array_count : frame->place_count)) return damaged();
  const Array *array = is_lasting ? &program->arrays[index] : &frame->arena;
  if (!array->data || (uintptr_t)array->data % unit || (field->written && !array->is_writable))
    return damaged();
  size_t first, length;
  TRY(nnacl_read_size(reader, frame, field->name, &first));
  TRY(nnacl_read_size(reader, frame, field->name, &length));
  if (!is_lasting) first = size_add(first, frame->places[index]);
  const size_t room = array->bytes / unit;
  if (first > room || length > room - first)
    return nnacl_fail(NNACL_PARAM_INVALID,
                      "%s must be within %zu elements, not %zu from element %zu on", field->name,
                      room, length, first);
  *buffer = (Buffer){(char *)array->data + first * unit, length};
  return NNACL_OK;
}

static int read_argument(Reader *reader, const Program *program, const Field *field, void *target) {
  const Frame *frame = program->frame;
  Shape *shape = target;
  Strides *strides = target;
  Clamp *clamp = target;
  switch (field->kind) {
    case FIELD_SIZE:
      return nnacl_read_size(reader, frame, field->name, target);
    case FIELD_BUFFER:
      return nnacl_read_region(reader, program, field, target);
    case FIELD_FLAG:
      *(Flag *)target = read_below(reader, 2);
      break;
    case FIELD_CHOICE:
      *(int *)target = (int)read_below(reader, choice_count(field));
      break;
    case FIELD_REAL:
      if (!read_late(reader, frame, target)) *(double *)target = read_real(reader);
      break;
    case FIELD_CLAMP:
      *clamp = NO_CLAMP;
      if (!read_below(reader, 2)) break;
      clamp->low = (float)read_real(reader);
      clamp->high = (float)read_real(reader);
      break;
    case FIELD_SHAPE:
      shape->rank = read_below(reader, MAX_RANK + 1);
      for (size_t i = 0; i < shape->rank; i++)
        TRY(nnacl_read_size(reader, frame, field->name, &shape->of[i]));
      break;
    case FIELD_STRIDES:
      strides->rank = read_below(reader, MAX_RANK + 1);
      for (size_t i = 0; i < strides->rank; i++)
        TRY(read_integer(reader, frame, field->name, &strides->of[i]));
      break;
  }
  return NNACL_OK;
}

static bool overlap(const Instruction *instruction, const Field *one, const Field *other) {
  const Buffer *a = (const Buffer *)((const char *)instruction->args + one->offset),
               *b = (const Buffer *)((const char *)instruction->args + other->offset);
  return a->length && b->length &&
         (uintptr_t)a->data < (uintptr_t)b->data + b->length * element_bytes(other) &&
         (uintptr_t)b->data < (uintptr_t)a->data + a->length * element_bytes(one);
}

// An operation checks indices once, and then relies on them. Only two take integers as mere values.
static bool overwrites_its_indices(const Instruction *instruction) {
  const Operation *operation = instruction->operation;
  if (operation == nnacl_op_integer_binary() || operation == nnacl_op_to_floats()) return false;
  const Field *end = operation->fields + operation->field_count;
  for (const Field *read = operation->fields; read < end; read++) {
    if (read->kind != FIELD_BUFFER || read->written || read->words[0] != 'i') continue;
    for (const Field *field = operation->fields; field < end; field++)
      if (field->written && overlap(instruction, read, field)) return true;
  }
  return false;
}

static int bind_instruction(Reader reader, Program *program, const Instruction *instruction) {
  const Operation *operation = instruction->operation;
  read_part(&reader);  // the label
  for (size_t i = 0; i < operation->field_count; i++) {
    const Field *field = &operation->fields[i];
    if (read_argument(&reader, program, field, (char *)instruction->args + field->offset)) {
      nnacl_explain(", in %s", operation->name);
      return NNACL_PARAM_INVALID;
    }
  }
  if (!expect(&reader, reader.left == 0)) return damaged();
  if (program->is_untrusted && overwrites_its_indices(instruction))
    return nnacl_fail_in(NNACL_PARAM_INVALID, instruction, "would overwrite its own indices");
  const Call planned = nnacl_planned_call(instruction);
  if (planned.status != NNACL_OK)
    return nnacl_fail_in(NNACL_PARAM_INVALID, instruction, "cannot run");
  const size_t needed = nnacl_planned_bytes(&planned);
  if (needed == SIZE_MAX)
    return nnacl_fail_in(NNACL_NO_MEMORY, instruction, "needs too much memory");
  program->scratch_bytes = size_max(program->scratch_bytes, needed);
  program->workspace = size_max(program->workspace, planned.workspace);
  return NNACL_OK;
}

static size_t argument_bytes(const Operation *operation) {
  return round_up(operation->argument_bytes, sizeof(double));
}

// One block holds the instructions and then their arguments.
static int make_room(Program *program) {
  size_t bytes = 0;
  program->count = 0;
  for (Reader code = program->code; code.left > 0; program->count++) {
    const Operation *operation = nnacl_read_operation(&code);
    // Each argument takes a byte at least, so the memory stays in proportion to the code.
    if (!operation || read_part(&code).left <= operation->field_count) return damaged();
    bytes = size_add(bytes, sizeof(Instruction) + argument_bytes(operation));
  }
  if (bytes > program->capacity_bytes) {
    nnacl_release_program(program);
    program->instructions = malloc(bytes);
    if (!program->instructions) return nnacl_fail(NNACL_NO_MEMORY, "no memory for the program");
    program->capacity_bytes = bytes;
  }
  if (bytes > 0) memset(program->instructions, 0, bytes);
  return NNACL_OK;
}

int nnacl_bind(Program *program) {
  if (program->is_bound && program->version == program->frame->version) return NNACL_OK;
  program->is_bound = false;
  program->scratch_bytes = program->workspace = 0;
  TRY(make_room(program));
  Reader code = program->code;
  size_t used = program->count * sizeof(Instruction);
  for (size_t i = 0; i < program->count; i++) {
    Instruction *instruction = &program->instructions[i];
    *instruction = (Instruction){nnacl_read_operation(&code), (char *)program->instructions + used};
    used += argument_bytes(instruction->operation);
    TRY(bind_instruction(read_part(&code), program, instruction));
  }
  program->is_bound = true;
  program->version = program->frame->version;
  program->isa = nnacl_isa();
  return NNACL_OK;
}

void nnacl_release_program(Program *program) {
  free(program->instructions);
  program->instructions = NULL;
  program->capacity_bytes = 0;
  program->is_bound = false;
}
