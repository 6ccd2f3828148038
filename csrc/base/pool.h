#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/size.h"

#define UNUSED __attribute__((unused))

// Does items [begin, end). Its results must not depend on where the ranges are cut.
typedef void RangeFunction(const void *context, size_t begin, size_t end, float *workspace);

typedef struct {
  RangeFunction *run;
  const void *context;
  size_t items;
  size_t item_cycles;  // a rough cost, which settles how many threads are worth waking
  size_t workspace;    // floats that each thread needs to itself
} Job;

enum { CYCLES_PER_THREAD = 8000 };  // less than this does not repay handing it over

// The first helper costs the caller a trip to another core and back. Later ones make that trip at
// the same time, and so need less work to repay them.
static inline size_t threads_worth(size_t cycles) {
  return cycles < 2 * CYCLES_PER_THREAD ? 1 : cycles / (CYCLES_PER_THREAD / 4);
}

// How many threads a job is worth, and how many items each takes at a time.
typedef struct {
  size_t threads, grain;
} Dealing;

Dealing nnacl_dealing(const Job *job);

// Runs the job on the pool and the calling thread, which uses `workspace`. Workers own theirs, so
// an operation's scratch does not depend on the thread count.
void nnacl_pool_run(const Job *job, float *workspace);

// Starts the workers now and gives each a workspace of `floats`, so that no job has to.
bool nnacl_pool_start(size_t floats);
