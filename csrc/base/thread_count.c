// How many threads to use.
#include "base/thread_count.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/size.h"
#include "nnacl.h"
#include "system/system.h"

static atomic_int thread_count;
static atomic_size_t even_cores;  // 0 until the system has been asked

// Asking is slow, so one answer serves both questions.
static size_t count_usable_cores(void) {
  const Cores cores = nnacl_usable_cores();
  size_t unknown = 0;
  atomic_compare_exchange_strong(&even_cores, &unknown, cores.even);
  return cores.count;
}

static int default_thread_count(void) {
  const char *setting = getenv("NNACL_NUM_THREADS");
  const long wanted = setting ? strtol(setting, NULL, 10) : 0;
  const size_t count = wanted > 0 ? (size_t)wanted : count_usable_cores();
  return (int)size_clamp(count, 1, NNACL_MAX_THREADS);
}

int nnacl_get_num_threads(void) {
  int unset = 0;
  if (thread_count == unset)
    atomic_compare_exchange_strong(&thread_count, &unset, default_thread_count());
  return thread_count;
}

int nnacl_set_num_threads(int count) {
  if (count < 1 || count > NNACL_MAX_THREADS) return NNACL_PARAM_INVALID;
  thread_count = count;
  return NNACL_OK;
}

bool nnacl_cores_are_uneven(size_t threads) {
  if (threads <= 1) return false;
  if (even_cores == 0) count_usable_cores();
  return threads > even_cores;
}

void nnacl_assume_even_cores(size_t count) { even_cores = count; }
