#include "cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/size.h"

typedef struct {
  const char *line, *at;
  Letters letters;
} Reader;

static void expect(const Reader *reader, bool holds, const char *wanted) {
  if (holds) return;
  printf("\nexpected %s at column %td of \"%s\"\n", wanted, reader->at - reader->line,
         reader->line);
  exit(1);
}

static bool take(Reader *reader, const char *text) {
  if (strncmp(reader->at, text, strlen(text)) != 0) return false;
  reader->at += strlen(text);
  return true;
}

static bool at_end(const Reader *reader) { return *reader->at == ' ' || *reader->at == '\0'; }

static double read_factor(Reader *reader) {
  if (take(reader, "-")) return -read_factor(reader);
  if (take(reader, "r")) return (double)reader->letters.r;
  if (take(reader, "c")) return (double)reader->letters.c;
  if (take(reader, "f")) return (double)reader->letters.f;
  char *end;
  const double number = strtod(reader->at, &end);
  expect(reader, end > reader->at, "a number");
  reader->at = end;
  return number;
}

static double read_number(Reader *reader) {
  double product = read_factor(reader);
  while (take(reader, "*")) product *= read_factor(reader);
  return take(reader, "+") || *reader->at == '-' ? product + read_number(reader) : product;
}

static size_t read_list(Reader *reader, ptrdiff_t *list) {
  size_t count = 0;
  for (; !at_end(reader); take(reader, ",")) {
    expect(reader, count < MAX_RANK, "fewer axes");
    list[count++] = (ptrdiff_t)read_number(reader);
  }
  return count;
}

static int read_choice(Reader *reader, const char *words) {
  const size_t length = strcspn(reader->at, " ");
  int count = 0;
  for (const char *word = words; *word; word = strchr(word, ' ') + 1, count++) {
    if (strncasecmp(word, reader->at, length) != 0 || word[length] != ' ') continue;
    reader->at += length;
    return count;
  }
  expect(reader, take(reader, "any"), "a choice");
  return (int)random_size(0, (size_t)count - 1);
}

size_t element_bytes(Element element) { return element == FLOAT64 || element == INT64 ? 8 : 4; }

double element_at(const Buffer *buffer, Element element, size_t index) {
  if (element == FLOAT32) return ((const float *)buffer->data)[index];
  if (element == INT32) return ((const int32_t *)buffer->data)[index];
  if (element == FLOAT64) return ((const double *)buffer->data)[index];
  return (double)((const int64_t *)buffer->data)[index];
}

static void set_element(Buffer *buffer, Element element, size_t index, double value) {
  if (element == FLOAT32) ((float *)buffer->data)[index] = (float)value;
  if (element == INT32) ((int32_t *)buffer->data)[index] = (int32_t)value;
  if (element == FLOAT64) ((double *)buffer->data)[index] = value;
  if (element == INT64) ((int64_t *)buffer->data)[index] = (int64_t)value;
}

static Element first_element(const Field *field) {
  const bool wide = strstr(field->words, "64");
  return field->words[0] == 'f' ? (wide ? FLOAT64 : FLOAT32) : (wide ? INT64 : INT32);
}

static Role read_buffer(Reader *reader, const Field *field, Placement placement, Buffer *buffer) {
  Role role = {.element = first_element(field)};
  buffer->length = (size_t)read_number(reader);
  bool filled = !field->written;
  double low = -3;
  size_t values = 7;
  while (take(reader, ":")) {
    if (take(reader, "loose")) {
      role.loose = true;
    } else if (take(reader, "own")) {
      role.own = true;
    } else if (take(reader, "partial")) {
      role.partial = true;
    } else if (take(reader, "rounded")) {
      role.rounded = true;
    } else if (take(reader, "integers")) {
      role.element = INT32;
    } else if (take(reader, "updated")) {
      filled = true;
    } else if (take(reader, "positive")) {
      filled = true, low = 1;
    } else if (take(reader, "<")) {
      filled = true, low = 0, values = (size_t)read_number(reader);
    } else {
      filled = true, low = read_number(reader), values = 1;
    }
  }
  const size_t bytes = element_bytes(role.element);
  if (bytes > sizeof(float) && placement == MISALIGNED) placement = AT_START;
  buffer->data = guarded_bytes(buffer->length * bytes, placement);
  // A constant is copied in doubling runs, since emulators are slow to convert numbers.
  const size_t drawn = values == 1 ? size_min(1, buffer->length) : buffer->length;
  for (size_t i = 0; filled && i < drawn; i++)
    set_element(buffer, role.element, i, low + (double)random_size(0, values - 1));
  for (size_t done = drawn; done < buffer->length; done *= 2)
    memcpy((char *)buffer->data + done * bytes, buffer->data,
           size_min(done, buffer->length - done) * bytes);
  return role;
}

static void read_value(Reader *reader, const Field *field, Placement placement, void *target,
                       Role *role) {
  Clamp *clamp = target;
  Shape *shape = target;
  Strides *strides = target;
  switch (field->kind) {
    case FIELD_SIZE:
      *(size_t *)target = (size_t)read_number(reader);
      break;
    case FIELD_REAL:
      *(double *)target = read_number(reader);
      break;
    case FIELD_FLAG:
      *(Flag *)target = read_number(reader) != 0;
      break;
    case FIELD_CLAMP:
      clamp->low = (float)read_number(reader);
      expect(reader, take(reader, ","), "a comma");
      clamp->high = (float)read_number(reader);
      break;
    case FIELD_SHAPE:
      shape->rank = read_list(reader, (ptrdiff_t *)shape->of);
      break;
    case FIELD_STRIDES:
      strides->rank = read_list(reader, strides->of);
      break;
    case FIELD_CHOICE:
      *(int *)target = read_choice(reader, field->words);
      break;
    case FIELD_BUFFER:
      *role = read_buffer(reader, field, placement, target);
      break;
  }
  expect(reader, at_end(reader), "a space");
}

static size_t read_field(Reader *reader, const Operation *operation) {
  const size_t length = strcspn(reader->at, "= ");
  size_t i = 0;
  for (; i < operation->field_count; i++) {
    const char *name = operation->fields[i].name;
    if (strlen(name) == length && take(reader, name)) break;
  }
  expect(reader, i < operation->field_count && take(reader, "="), "an argument");
  return i;
}

Case read_case(const char *text, Letters letters, Placement placement) {
  char name[64];
  Reader reader = {text, text + strcspn(text, " "), letters};
  snprintf(name, sizeof name, "%.*s", (int)(reader.at - text), text);
  const Operation *operation = nnacl_find_operation(name);
  expect(&reader, operation && operation->field_count <= MOST_FIELDS, "an operation");
  char *args =
      memset(guarded_bytes(operation->argument_bytes, AT_END), 0, operation->argument_bytes);
  Case c = {.instruction = {operation, args}};
  bool given[MOST_FIELDS] = {false};
  while (take(&reader, " ")) {
    if (at_end(&reader)) continue;
    const size_t i = read_field(&reader, operation);
    const Field *field = &operation->fields[i];
    read_value(&reader, field, placement, args + field->offset, &c.roles[i]);
    given[i] = true;
  }
  for (size_t i = 0; i < operation->field_count; i++) {
    const Field *field = &operation->fields[i];
    expect(&reader, given[i] || field->optional, field->name);
    if (!given[i] && field->kind == FIELD_CLAMP) *(Clamp *)(args + field->offset) = NO_CLAMP;
  }
  return c;
}

Buffer *case_buffer(const Case *c, size_t field) {
  const Field *described = &c->instruction.operation->fields[field];
  if (described->kind != FIELD_BUFFER) return NULL;
  Buffer *buffer = (Buffer *)((char *)c->instruction.args + described->offset);
  return buffer->data ? buffer : NULL;
}

static void *guarded_copy(const void *source, size_t bytes) {
  return memcpy(guarded_bytes(bytes, AT_END), source, bytes);
}

Case copy_case(const Case *original) {
  const Operation *operation = original->instruction.operation;
  Case c = *original;
  c.instruction.args = guarded_copy(c.instruction.args, operation->argument_bytes);
  for (size_t i = 0; i < operation->field_count; i++) {
    Buffer *b = case_buffer(&c, i);
    if (b) b->data = guarded_copy(b->data, b->length * element_bytes(c.roles[i].element));
  }
  return c;
}
