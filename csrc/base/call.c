#include "base/call.h"

#include "base/task_log.h"

enum { ALIGNMENT = 64 };

Call nnacl_planning_call(void) { return (Call){.kernels = nnacl_kernels(), .planning = true}; }

Call nnacl_running_call(void *scratch, size_t bytes) {
  Call call = {.kernels = nnacl_kernels()};
  if (scratch && bytes >= ALIGNMENT) {
    call.scratch = (char *)scratch + -(uintptr_t)scratch % ALIGNMENT;
    call.capacity = bytes - ALIGNMENT;
  }
  return call;
}

size_t nnacl_planned_bytes(const Call *call) {
  return call->peak > SIZE_LIMIT ? SIZE_MAX : call->peak + ALIGNMENT;
}

float *nnacl_scratch(Call *call, size_t floats) {
  size_t offset = call->used;
  call->used = size_add(offset, round_up(size_mul(floats, sizeof(float)), ALIGNMENT));
  call->peak = size_max(call->peak, call->used);
  if (!call->planning && call->used > call->capacity) call->status = NNACL_ERR;
  return running(call) && floats > 0 ? (float *)(call->scratch + offset) : NULL;
}

static void run_job(const Job *job, float *workspace) {
  if (!nnacl_log_job(job, workspace)) nnacl_pool_run(job, workspace);
}

// At the far end of the scratch, where the cache still has it from the last job, as it has a
// worker's.
static float *callers_workspace(Call *call, size_t floats) {
  const size_t used = call->used;
  char *first_free = (char *)nnacl_scratch(call, floats);
  const size_t spare = (call->capacity - call->used) / ALIGNMENT * ALIGNMENT;
  call->used = used;
  return first_free ? (float *)(first_free + spare) : NULL;
}

void nnacl_parallel(Call *call, Job job) {
  if (job.items == 0) return;
  float *workspace = callers_workspace(call, job.workspace);
  call->workspace = size_max(call->workspace, job.workspace);
  job.item_cycles = size_max(job.item_cycles, 1);
  if (running(call)) run_job(&job, workspace);
}

void nnacl_parallel_later(Call *call, Job job, size_t context_bytes) {
  if (!running(call) || job.items == 0) return;
  if (call->backlog->count == BACKLOG_JOBS) nnacl_clear_backlog(call);
  nnacl_add_to_backlog(call->backlog, job, context_bytes);
}

void nnacl_clear_backlog(Call *call) {
  if (call->backlog->count == 0) return;
  const Job all = nnacl_backlog_job(call->backlog);
  run_job(&all, NULL);
  call->backlog->count = 0;
}
