#include "base/task_log.h"

#include <string.h>

#include "system/system.h"

static struct {
  Stretch *stretches;
  size_t capacity, count;
  const char *operation;
  double since;
} task_log;

static void end_stretch(size_t thread) {
  const double now = nnacl_clock_seconds();
  if (task_log.count < task_log.capacity)
    task_log.stretches[task_log.count] =
        (Stretch){task_log.operation, thread, now - task_log.since};
  task_log.count++;
  task_log.since = now;
}

void nnacl_start_task_log(Stretch *stretches, size_t capacity) {
  memset(stretches, 0, capacity * sizeof *stretches);  // or tasks would be charged its page faults
  task_log.stretches = stretches, task_log.capacity = capacity;
  task_log.count = 0, task_log.operation = NULL;
  task_log.since = nnacl_clock_seconds();
}

size_t nnacl_stop_task_log(void) {
  end_stretch(SIZE_MAX);
  task_log.stretches = NULL;
  return task_log.count;
}

void nnacl_log_operation(const char *name) {
  if (!task_log.stretches) return;
  end_stretch(SIZE_MAX);
  task_log.operation = name;
}

bool nnacl_log_job(const Job *job, float *workspace) {
  if (!task_log.stretches) return false;
  const Dealing dealing = nnacl_dealing(job);
  if (dealing.threads == 1) return false;
  end_stretch(SIZE_MAX);
  for (size_t thread = 0; thread < dealing.threads; thread++) {
    const Span share = nth_share(job->items, dealing.threads, thread);
    for (size_t done = 0; done < share.count; done += dealing.grain) {
      const size_t begin = share.first + done;
      job->run(job->context, begin, begin + size_min(dealing.grain, share.count - done), workspace);
      end_stretch(thread);
    }
  }
  return true;
}
