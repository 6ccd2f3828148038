// A private thread pool: libgomp hangs after fork and clashes with other wheels' copies.
//
// Each thread starts on its own share of the items, which keeps data in its cache from one
// operation to the next, and then takes what is left of the others'. The caller waits only for
// workers that joined the job, so one that is asleep or has no core delays nothing.
//
// No word is written by all threads, and none is read by all but the announcement, so a job's cost
// grows no faster than its threads.
#include "base/pool.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/float_mode.h"
#include "base/team.h"
#include "base/thread_count.h"
#include "nnacl.h"
#include "system/system.h"

enum {
  GRAINS_PER_THREAD = 16,
  GRAINS_PER_UNEVEN_THREAD = 64,  // all wait for the last grain of the slowest
  PAUSES_PER_YIELD = 64,
  FINISHED_SHARES = 8,  // in a row, after which a worker looks for no more
  WOKEN_BY_EACH = 4,
};
static const double SPIN_SECONDS = 500e-6;  // outlasts the Python between two steps

// A job's number times this, plus its threads. Between jobs there are no threads.
// It may wrap around: a worker that takes a new job for its last one only leaves it to the others.
typedef size_t Announcement;
static const Announcement NEXT_JOB = NNACL_MAX_THREADS * 2;

typedef struct {
  alignas(CACHE_LINE) atomic_size_t next;
  size_t end;
} Share;

typedef struct {
  alignas(CACHE_LINE) atomic_bool inside;
  alignas(CACHE_LINE) atomic_bool asleep;
  Thread *thread;
  float *workspace;
  size_t capacity;
} Worker;

static struct {
  alignas(CACHE_LINE) atomic_bool busy;
  size_t started;
  alignas(CACHE_LINE) _Atomic Announcement announcement;
  alignas(CACHE_LINE) Job job;
  Dealing dealing;
  Share shares[NNACL_MAX_THREADS];
  Worker workers[NNACL_MAX_THREADS];  // the caller is thread 0, and has no entry of its own
  Worker guests[NNACL_MAX_THREADS];   // only the workspaces, for the members of a host's team
} pool;

static _Thread_local const Team *host_team;

// Yields now and then, since the thread that we wait for may need this core.
static bool relax(unsigned spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#elif defined(__arm__) && __ARM_ARCH >= 7
  __asm__ volatile("yield");
#endif
  if (spins % PAUSES_PER_YIELD != 0) return false;
  nnacl_yield();
  return true;
}

// The caller looks at every share, so none is left.
static void work(size_t thread, float *workspace) {
  const size_t threads = pool.dealing.threads, grain = pool.dealing.grain;
  for (size_t i = 0, finished = 0; i < threads && (thread == 0 || finished < FINISHED_SHARES);
       i++) {
    Share *share = &pool.shares[(thread + i) % threads];
    finished++;
    // Threads can all read a finished share from their own caches; a write would take turns.
    while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
      const size_t begin = atomic_fetch_add(&share->next, grain);
      if (begin >= share->end) break;
      pool.job.run(pool.job.context, begin, size_min(begin + grain, share->end), workspace);
      finished = 0;
    }
  }
}

static bool invites(Announcement announcement, size_t thread, Announcement latest) {
  return announcement != latest && thread < announcement % NEXT_JOB;
}

static Announcement await_job(size_t thread, Announcement latest) {
  Worker *self = &pool.workers[thread];
  const double deadline = nnacl_clock_seconds() + SPIN_SECONDS;
  Announcement job;
  for (unsigned spins = 1; !invites(job = pool.announcement, thread, latest); spins++) {
    if (!relax(spins) || nnacl_clock_seconds() < deadline) continue;
    self->asleep = true;
    if (!invites(pool.announcement, thread, latest)) nnacl_sleep(self->thread);
    self->asleep = false;
    // It may be too late for the job that woke it, but the next is near.
    return latest;
  }
  return job;
}

// Waking is slow, so each thread wakes only a few more.
static void wake_followers(size_t thread, size_t threads) {
  const size_t first = thread * WOKEN_BY_EACH + 1;
  for (size_t i = first; i < size_min(first + WOKEN_BY_EACH, threads); i++) {
    Worker *worker = &pool.workers[i];
    if (worker->asleep && atomic_exchange(&worker->asleep, false)) nnacl_wake(worker->thread);
  }
}

// A worker that cannot get its workspace leaves the job to the others.
static bool reserve_workspace(Worker *self, size_t floats) {
  if (floats > self->capacity) {
    nnacl_free_lines(self->workspace);
    self->workspace = nnacl_allocate_lines(divide_up(floats, CACHE_LINE / sizeof(float)));
    self->capacity = self->workspace ? floats : 0;
  }
  return floats <= self->capacity;
}

static void worker_main(void *argument) {
  Worker *self = argument;
  const size_t thread = (size_t)(self - pool.workers);
  swap_float_mode(KERNEL_FLOAT_MODE);
  for (Announcement latest = 0;;) {
    const Announcement job = await_job(thread, latest);
    if (job == latest) continue;
    latest = job;
    // Either the caller sees this, or the worker sees that the job is over.
    self->inside = true;
    if (pool.announcement == job) {
      wake_followers(thread, pool.dealing.threads);
      if (reserve_workspace(self, pool.job.workspace)) work(thread, self->workspace);
    }
    atomic_store_explicit(&self->inside, false, memory_order_release);
  }
}

static void forget_workers(void) {
  pool.started = 0;
  pool.announcement = 0;
  pool.busy = false;
}

// Before the pool is taken, or a child could find it busy for ever. Two threads may both ask.
static void watch_for_fork(void) {
  static atomic_bool is_watching;
  if (is_watching) return;
  nnacl_after_fork(forget_workers);
  is_watching = true;
}

static bool start_worker(size_t thread) {
  Worker *worker = &pool.workers[thread];
  *worker = (Worker){0};
  return nnacl_start_thread(&worker->thread, thread, worker_main, worker);
}

static void start_workers(size_t threads) {
  while (pool.started + 1 < threads && start_worker(pool.started + 1)) pool.started++;
}

bool nnacl_pool_start(size_t floats) {
  watch_for_fork();
  for (unsigned spins = 1; atomic_exchange(&pool.busy, true); spins++) relax(spins);
  start_workers((size_t)nnacl_get_num_threads());
  nnacl_cores_are_uneven(pool.started + 1);  // asks the system now, which may allocate
  bool has_room = true;
  for (size_t i = 1; i <= pool.started; i++)
    has_room &= reserve_workspace(&pool.workers[i], floats);
  pool.busy = false;
  return has_room;
}

Dealing nnacl_dealing(const Job *job) {
  size_t threads = size_min(job->items, threads_worth(size_mul(job->items, job->item_cycles)));
  if (threads > 1) threads = size_min(threads, (size_t)nnacl_get_num_threads());
  if (threads <= 1) return (Dealing){1, job->items};
  const size_t each = divide_up(job->items, threads);
  const size_t grains =
      nnacl_cores_are_uneven(threads) ? GRAINS_PER_UNEVEN_THREAD : GRAINS_PER_THREAD;
  const size_t grain = size_max(divide_up(CYCLES_PER_THREAD / 2, job->item_cycles), each / grains);
  return (Dealing){threads, divide_up(each, divide_up(each, grain))};
}

static void deal(const Job *job, Dealing dealing) {
  pool.job = *job;
  pool.dealing = dealing;
  for (size_t i = 0; i < dealing.threads; i++) {
    const Span share = nth_share(job->items, dealing.threads, i);
    atomic_store_explicit(&pool.shares[i].next, share.first, memory_order_relaxed);
    pool.shares[i].end = share.first + share.count;
  }
}

void nnacl_use_team(const Team *team) { host_team = team; }

typedef struct {
  const Team *team;
  float *workspace;  // the caller's, who is member 0
} TeamJob;

static void work_as_member(void *argument) {
  const TeamJob *job = argument;
  const size_t thread = (size_t)job->team->thread_number();
  if (thread == 0) {
    work(0, job->workspace);
  } else if (thread < pool.dealing.threads &&
             reserve_workspace(&pool.guests[thread], pool.job.workspace)) {
    const FloatMode mode = swap_float_mode(KERNEL_FLOAT_MODE);
    work(thread, pool.guests[thread].workspace);
    swap_float_mode(mode);
  }
}

// The whole team is called even for a small job, as OpenMP ends the threads that a region omits.
static void run_on_team(const Team *team, const Job *job, Dealing dealing, float *workspace) {
  dealing.threads = size_min(dealing.threads, team->threads);
  deal(job, dealing);
  team->parallel(work_as_member, &(TeamJob){team, workspace}, (unsigned)team->threads, 0);
}

void nnacl_pool_run(const Job *job, float *workspace) {
  Dealing dealing = nnacl_dealing(job);
  if (dealing.threads > 1) watch_for_fork();
  // While another thread's job has the pool, this one runs inline.
  if (dealing.threads == 1 || atomic_exchange(&pool.busy, true)) {
    job->run(job->context, 0, job->items, workspace);
    return;
  }
  if (host_team) {
    run_on_team(host_team, job, dealing, workspace);
    pool.busy = false;
    return;
  }
  start_workers(dealing.threads);
  dealing.threads = size_min(dealing.threads, pool.started + 1);
  deal(job, dealing);
  const Announcement between = pool.announcement + NEXT_JOB;
  pool.announcement = between + dealing.threads;
  wake_followers(0, dealing.threads);
  work(0, workspace);
  pool.announcement = between;
  for (size_t i = 1; i < dealing.threads; i++) {
    for (unsigned spins = 1; pool.workers[i].inside; spins++) relax(spins);
  }
  pool.busy = false;
}
