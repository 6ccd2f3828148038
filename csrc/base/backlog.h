// Jobs that wait to run as one, since many small ones would each pay for a fork and a join.
#pragma once

#include <stdalign.h>

#include "base/pool.h"

enum { BACKLOG_JOBS = 256, BACKLOG_CONTEXT_BYTES = 96 };

typedef struct {
  RangeFunction *run;
  size_t items, item_cycles;
  size_t end;  // the cycles of this job and of those before it
  alignas(8) char context[BACKLOG_CONTEXT_BYTES];
} WaitingJob;

typedef struct {
  size_t count;
  WaitingJob jobs[BACKLOG_JOBS];
} Backlog;

// Copies the job's context. The backlog must have room.
void nnacl_add_to_backlog(Backlog *backlog, Job job, size_t context_bytes);

// One job that does all of them.
Job nnacl_backlog_job(const Backlog *backlog);
