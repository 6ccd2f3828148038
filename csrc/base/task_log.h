// For benchmarks. While a log is kept, jobs run on the calling thread alone, in the ranges that the
// pool would deal, and each range is timed. No other thread may run operations meanwhile.
#pragma once

#include <stdbool.h>

#include "base/pool.h"

// Every job has a serial stretch before it.
typedef struct {
  const char *operation;  // NULL between programs
  size_t thread;          // whose share a task is in, or SIZE_MAX for a serial stretch
  double seconds;
} Stretch;

void nnacl_start_task_log(Stretch *stretches, size_t capacity);

// Returns how many stretches there were, which may be more than the log has room for.
size_t nnacl_stop_task_log(void);

// These two do nothing unless a log is kept.
void nnacl_log_operation(const char *name);
bool nnacl_log_job(const Job *job, float *workspace);
