// One call of an operation. An operation is a single function that runs twice: first to plan, when
// it only checks its arguments and adds up its scratch, and then for real.
#pragma once

#include <string.h>

#include "base/arguments.h"
#include "base/backlog.h"
#include "base/pool.h"
#include "base/size.h"
#include "isa/isa.h"
#include "nnacl.h"

// Statuses beside nnacl.h's. Either ends the program.
enum {
  CALL_STOPPED = -1,  // nothing is wrong with the call, but a check in it says to go no further
  CALL_BAD_INDEX = -2,
};

typedef struct Call {
  const Kernels *kernels;
  bool planning;
  int status;
  char *scratch;
  size_t capacity, used, peak;  // bytes of scratch
  size_t workspace;             // floats of the largest, which each other thread needs too
  ptrdiff_t bad_index;          // with CALL_BAD_INDEX: an index in the data, and its bound
  size_t index_limit;
  Backlog *backlog;  // only a program has one
} Call;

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

// Memory that all threads share, aligned to a cache line. NULL while planning.
float *nnacl_scratch(Call *call, size_t floats);

void nnacl_parallel(Call *call, Job job);

// For a job that uses no scratch or workspace, and that the next calls of the same operation do not
// depend on. It runs together with theirs, before any other operation.
#define PARALLEL_LATER(call, job, Context)                                        \
  do {                                                                            \
    _Static_assert(sizeof(Context) <= BACKLOG_CONTEXT_BYTES, "it would not fit"); \
    nnacl_parallel_later(call, job, sizeof(Context));                             \
  } while (0)
void nnacl_parallel_later(Call *call, Job job, size_t context_bytes);
void nnacl_clear_backlog(Call *call);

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
