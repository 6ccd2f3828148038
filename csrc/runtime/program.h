// A program is plain data, whether Python has just compiled it or a file holds it. Binding turns it
// into instructions for the sizes and the memory of the moment, and checks all of it each time.
//
// The code is, for each call, the operation's number and a part that holds a label for messages and
// then the arguments in their declared order:
//
//   a number          0 and a constant, or 1 + the index of one of the frame's values
//   a flag, a choice  its value
//   a clamp           0, or 1 and two reals
//   a shape, strides  a list of numbers
//   a buffer          0 if it is absent, or else a region
//   a region          1 + twice an array's index, or 2 + twice a place's; its offset; its length
#pragma once

#include "base/error.h"
#include "runtime/operations.h"
#include "runtime/sizes.h"

enum { WORD_BYTES = 4 };  // every element of a tensor has as many

// Memory that outlasts a step: a weight, its gradient, a constant or a setting.
typedef struct {
  void *data;
  size_t bytes;
  bool is_writable;
} Array;

// One batch's sizes and working memory. The programs of one compilation share it.
typedef struct {
  Sizes sizes;
  Array arena;
  const size_t *places;  // where the tensors start in the arena, in words
  size_t place_count;
  uint64_t version;  // whoever changes the frame counts this up, and programs then bind again
} Frame;

typedef struct {
  Reader code;
  const Array *arrays;
  size_t array_count;
  Frame *frame;
  void *owner;        // for the host's calls
  bool is_untrusted;  // as a file's is; the compiler never lets an operation write over its indices

  // What binding gives. Its memory only ever grows.
  bool is_bound;
  uint64_t version;
  const char *isa;
  Instruction *instructions;
  size_t count, capacity_bytes, scratch_bytes;
  size_t workspace;  // floats that each thread but the caller needs
} Program;

// Whoever runs programs: Python, or a model of the C library.
typedef struct Host {
  void *scratch;
  size_t scratch_bytes;
  bool (*grow_scratch)(struct Host *, size_t bytes);
  bool (*call)(struct Host *, const Program *, size_t function);  // may be NULL
} Host;

// Does nothing if the program is bound to the frame as it stands.
int nnacl_bind(Program *program);

void nnacl_release_program(Program *program);

// Binds it if need be. NULL is an empty program. `seconds`, unless NULL, gets each call's time.
int nnacl_run(Program *program, Host *host, double *seconds);

// A number as in the code, which must be a size. `name` is for the message.
int nnacl_read_size(Reader *reader, const Frame *frame, const char *name, size_t *size);

// A region as in the code, for a field of buffers. Its data is NULL if it is absent.
int nnacl_read_region(Reader *reader, const Program *program, const Field *field, Buffer *buffer);

// Starts a message with the operation's name, the fault, and the arguments that may be its cause.
int nnacl_fail_in(int status, const Instruction *instruction, const char *fault);
