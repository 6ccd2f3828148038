// What Linux, Android, macOS and the BSDs share: threads, memory and the clock.
#include "system/system.h"

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

struct Thread {
  void (*run)(void *);
  void *argument;
  pthread_mutex_t mutex;
  pthread_cond_t change;
  bool is_woken;
};

static void *thread_main(void *argument) {
  const Thread *self = argument;
  self->run(self->argument);
  return NULL;
}

static bool create_thread(Thread *thread) {
  pthread_attr_t settings;
  if (pthread_attr_init(&settings) != 0) return false;
  pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
  // glibc takes the host's thread-local data out of the stack, so a larger default stays.
  size_t bytes = 0;
  pthread_attr_getstacksize(&settings, &bytes);
  if (bytes < STACK_BYTES) pthread_attr_setstacksize(&settings, STACK_BYTES);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t created;
  const bool started = pthread_create(&created, &settings, thread_main, thread) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&settings);
  return started;
}

bool nnacl_start_thread(Thread **thread, size_t number, void (*run)(void *), void *argument) {
  (void)number;
  if (!(*thread = malloc(sizeof **thread))) return false;
  **thread = (Thread){run, argument, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false};
  if (create_thread(*thread)) return true;
  free(*thread);
  return false;
}

void nnacl_sleep(Thread *self) {
  pthread_mutex_lock(&self->mutex);
  while (!self->is_woken) pthread_cond_wait(&self->change, &self->mutex);
  self->is_woken = false;
  pthread_mutex_unlock(&self->mutex);
}

void nnacl_wake(Thread *thread) {
  pthread_mutex_lock(&thread->mutex);
  thread->is_woken = true;
  pthread_mutex_unlock(&thread->mutex);
  pthread_cond_signal(&thread->change);
}

void nnacl_yield(void) { sched_yield(); }

void nnacl_after_fork(void (*forget_threads)(void)) { pthread_atfork(NULL, NULL, forget_threads); }

// Android has aligned_alloc only from version 9.
void *nnacl_allocate_lines(size_t lines) {
  void *memory;
  return posix_memalign(&memory, CACHE_LINE, lines * CACHE_LINE) == 0 ? memory : NULL;
}

void nnacl_free_lines(void *memory) { free(memory); }

double nnacl_clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
#endif
