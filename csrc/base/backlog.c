#include "base/backlog.h"

#include <string.h>

// The joint job's items are stretches of this many cycles. Each does the items that start in it.
enum { ITEM_CYCLES = 512 };

static size_t cycles_before(const Backlog *backlog, size_t index) {
  return index ? backlog->jobs[index - 1].end : 0;
}

void nnacl_add_to_backlog(Backlog *backlog, Job job, size_t context_bytes) {
  WaitingJob *waiting = &backlog->jobs[backlog->count];
  waiting->run = job.run, waiting->items = job.items, waiting->item_cycles = job.item_cycles;
  waiting->end = cycles_before(backlog, backlog->count++) + job.items * job.item_cycles;
  memcpy(waiting->context, job.context, context_bytes);
}

static void run_stretches(const void *context, size_t begin, size_t end, float *workspace) {
  const Backlog *backlog = context;
  const size_t from = begin * ITEM_CYCLES, to = end * ITEM_CYCLES;
  for (size_t i = 0, start; i < backlog->count && (start = cycles_before(backlog, i)) < to; i++) {
    const WaitingJob *job = &backlog->jobs[i];
    if (job->end <= from) continue;
    const size_t first = divide_up(from - size_min(from, start), job->item_cycles);
    const size_t last = size_min(divide_up(to - start, job->item_cycles), job->items);
    if (first < last) job->run(job->context, first, last, workspace);
  }
}

Job nnacl_backlog_job(const Backlog *backlog) {
  const size_t cycles = cycles_before(backlog, backlog->count);
  return (Job){run_stretches, backlog, divide_up(cycles, ITEM_CYCLES), ITEM_CYCLES, 0};
}
