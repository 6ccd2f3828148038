// A private thread pool: libgomp hangs after fork and clashes with other wheels' copies.
//
// Each thread starts on its own share of the items, which keeps data in its cache from one
// operation to the next, and then takes what is left of the others'. The caller waits only for
// workers that joined the job, so one that is asleep or has no core delays nothing.
#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/float_mode.h"
#include "base/size.h"
#include "nnacl.h"

enum {
  CACHE_LINE = 64,
  CYCLES_PER_THREAD = 8000,  // less than this does not repay handing it over
  GRAINS_PER_THREAD = 16,
  PAUSES_PER_YIELD = 64,
  GATE_OPEN = 1,
  GATE_WORKER = 2,
};
static const double SPIN_SECONDS = 500e-6;  // outlasts the Python between two steps

typedef struct {
  alignas(CACHE_LINE) atomic_size_t next;
  size_t end;
} Share;

typedef struct {
  alignas(CACHE_LINE) atomic_bool invited;
  atomic_bool asleep;
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  float *workspace;
  size_t capacity;
} Worker;

static struct {
  alignas(CACHE_LINE) atomic_bool busy;
  size_t started;
  alignas(CACHE_LINE) atomic_uint gate;  // GATE_OPEN, plus GATE_WORKER for each worker inside
  alignas(CACHE_LINE) Job job;
  size_t threads, grain;
  Share shares[NNACL_MAX_THREADS];
  Worker workers[NNACL_MAX_THREADS];
} pool;

// Yields now and then, since the thread that we wait for may need this core.
static bool relax(unsigned spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
  if (spins % PAUSES_PER_YIELD != 0) return false;
  sched_yield();
  return true;
}

static void work(size_t thread, float *workspace) {
  for (size_t i = 0; i < pool.threads; i++) {
    Share *share = &pool.shares[(thread + i) % pool.threads];
    // Threads can all read a finished share from their own caches; a write would take turns.
    if (atomic_load_explicit(&share->next, memory_order_relaxed) >= share->end) continue;
    for (size_t begin; (begin = atomic_fetch_add(&share->next, pool.grain)) < share->end;) {
      pool.job.run(pool.job.context, begin, size_min(begin + pool.grain, share->end), workspace);
    }
  }
}

static void await_invitation(Worker *self) {
  double deadline = clock_seconds() + SPIN_SECONDS;
  for (unsigned spins = 1; !self->invited; spins++) {
    if (!relax(spins) || clock_seconds() < deadline) continue;
    pthread_mutex_lock(&self->mutex);
    self->asleep = true;
    while (!self->invited) pthread_cond_wait(&self->wake, &self->mutex);
    self->asleep = false;
    pthread_mutex_unlock(&self->mutex);
  }
  self->invited = false;
}

static void invite(Worker *worker) {
  if (atomic_exchange(&worker->invited, true) || !worker->asleep) return;
  pthread_mutex_lock(&worker->mutex);
  pthread_mutex_unlock(&worker->mutex);
  pthread_cond_signal(&worker->wake);
}

static bool enter_gate(void) {
  unsigned gate = pool.gate;
  while (gate & GATE_OPEN) {
    if (atomic_compare_exchange_weak(&pool.gate, &gate, gate + GATE_WORKER)) return true;
  }
  return false;
}

// A worker that cannot get its workspace leaves the job to the others.
static bool reserve_workspace(Worker *self, size_t floats) {
  if (floats > self->capacity) {
    free(self->workspace);
    self->workspace =
        aligned_alloc(CACHE_LINE, (floats * sizeof(float) / CACHE_LINE + 1) * CACHE_LINE);
    self->capacity = self->workspace ? floats : 0;
  }
  return floats <= self->capacity;
}

static void *worker_main(void *argument) {
  Worker *self = argument;
  size_t thread = (size_t)(self - pool.workers) + 1;
  swap_float_mode(KERNEL_FLOAT_MODE);
  for (;;) {
    await_invitation(self);
    if (!enter_gate()) continue;
    if (thread < pool.threads && reserve_workspace(self, pool.job.workspace)) {
      work(thread, self->workspace);
    }
    pool.gate -= GATE_WORKER;
  }
  return NULL;
}

static void forget_workers(void) {
  pool.started = 0;
  pool.gate = 0;
  pool.busy = false;
}

static void watch_for_fork(void) { pthread_atfork(NULL, NULL, forget_workers); }

static bool start_worker(Worker *worker) {
  *worker = (Worker){.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
  // Signals belong to the host program's threads.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  bool started = pthread_create(&thread, NULL, worker_main, worker) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (started) pthread_detach(thread);
  return started;
}

static void deal(const Job *job, size_t threads) {
  size_t grain = size_max(divide_up(CYCLES_PER_THREAD, job->item_cycles),
                          job->items / (threads * GRAINS_PER_THREAD));
  size_t grains = divide_up(job->items, grain);
  pool.job = *job;
  pool.threads = threads;
  pool.grain = grain;
  for (size_t i = 0; i < threads; i++) {
    Span share = nth_share(grains, threads, i);
    atomic_store_explicit(&pool.shares[i].next, share.first * grain, memory_order_relaxed);
    pool.shares[i].end = size_min((share.first + share.count) * grain, job->items);
  }
}

void nnacl_pool_run(const Job *job, float *workspace) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  size_t threads = size_min(job->items, size_mul(job->items, job->item_cycles) / CYCLES_PER_THREAD);
  if (threads > 1) threads = size_min(threads, (size_t)nnacl_get_num_threads());
  if (threads > 1) pthread_once(&once, watch_for_fork);
  // While another thread's job has the pool, this one runs inline.
  if (threads <= 1 || atomic_exchange(&pool.busy, true)) {
    job->run(job->context, 0, job->items, workspace);
    return;
  }
  while (pool.started < threads - 1 && start_worker(&pool.workers[pool.started])) pool.started++;
  deal(job, size_min(threads, pool.started + 1));
  pool.gate = GATE_OPEN;
  for (size_t i = 0; i + 1 < pool.threads; i++) invite(&pool.workers[i]);
  work(0, workspace);
  pool.gate -= GATE_OPEN;
  for (unsigned spins = 1; pool.gate != 0; spins++) relax(spins);
  pool.busy = false;
}
