// One call of an operation. An operation is a single function that runs twice: first to plan, when
// it only checks its arguments and adds up its scratch, and then for real.
#pragma once

#include <string.h>

#include "base/epilogue.h"
#include "base/pool.h"
#include "base/size.h"
#include "isa/isa.h"
#include "nnacl.h"

enum { MAX_DIMS = 25, MAX_SCALARS = 4, MAX_BUFFERS = 13 };

// A status beside nnacl.h's: nothing is wrong with the call, but the program is to go no further.
enum { CALL_STOPPED = -1 };

typedef struct {
  float *data;  // NULL where an optional buffer is absent
  size_t length;
  bool writable;
} Buffer;

typedef struct {
  size_t dims[MAX_DIMS];
  double scalars[MAX_SCALARS];
  Buffer buffers[MAX_BUFFERS];
} Arguments;

typedef struct {
  const Kernels *kernels;
  bool planning;
  int status;
  char *scratch;
  size_t capacity, used, peak;  // bytes of scratch
} Call;

typedef void Operation(Call *call, const Arguments *args);

Call nnacl_planning_call(void);
Call nnacl_running_call(void *scratch, size_t bytes);

// The scratch that a planned call needs; SIZE_MAX if no machine has that much.
size_t nnacl_planned_bytes(const Call *call);

// Whether the operation may touch memory.
static inline bool running(const Call *call) { return !call->planning && call->status == NNACL_OK; }

static inline bool require(Call *call, bool condition) {
  if (!condition) call->status = NNACL_PARAM_INVALID;
  return call->status == NNACL_OK;
}

static inline const float *optional_input(Call *call, const Buffer *buffer, size_t length) {
  require(call, !buffer->data || buffer->length == length);
  return buffer->data;
}

static inline const float *input(Call *call, const Buffer *buffer, size_t length) {
  require(call, buffer->data && buffer->length == length);
  return buffer->data;
}

static inline float *optional_output(Call *call, const Buffer *buffer, size_t length) {
  require(call, !buffer->data || (buffer->writable && buffer->length == length));
  return buffer->data;
}

static inline float *output(Call *call, const Buffer *buffer, size_t length) {
  require(call, buffer->data && buffer->writable && buffer->length == length);
  return buffer->data;
}

// A double travels as the floats that have its bits, and is only as aligned as they are.
enum { FLOATS_PER_DOUBLE = sizeof(double) / sizeof(float) };

static inline double stored_double(const float *stored) {
  double value;
  memcpy(&value, stored, sizeof value);
  return value;
}

// By convention, the first two scalars of an operation that ends in a clamp.
static inline Clamp clamp_argument(const Arguments *args) {
  return (Clamp){(float)args->scalars[0], (float)args->scalars[1]};
}

// How many tasks keep the threads evenly busy. Only for cuts that change no result's bits, and that
// need no more scratch as they get finer: planning assumes one task.
static inline size_t wanted_tasks(const Call *call) {
  size_t threads = call->planning ? 1 : (size_t)nnacl_get_num_threads();
  return threads == 1 ? 1 : 8 * threads;
}

// Memory that all threads share, aligned to a cache line. NULL while planning.
float *nnacl_scratch(Call *call, size_t floats);

void nnacl_parallel(Call *call, Job job);

// Lays out a thread's workspace: returns the offset of `floats` more, and grows the total.
static inline size_t workspace_floats(size_t *total, size_t floats) {
  size_t offset = *total;
  *total = size_add(offset, round_up(floats, 16));
  return offset;
}

static inline size_t workspace_table(size_t *total, size_t entries) {
  return workspace_floats(total, size_mul(entries, sizeof(size_t) / sizeof(float)));
}

// Elementwise work is dealt in strips, so that no two threads write to one cache line.
enum { STRIP = 256 };

static inline Job strip_job(RangeFunction *run, const void *context, size_t length,
                            size_t cycles_per_eight) {
  return (Job){run, context, divide_up(length, STRIP), STRIP / 8 * cycles_per_eight, 0};
}

static inline Span strip_span(size_t length, size_t begin, size_t end) {
  return (Span){begin * STRIP, size_min(end * STRIP, length) - begin * STRIP};
}
