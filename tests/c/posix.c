#include "system.h"

#ifndef _WIN32
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

char *reserve_pages(size_t bytes) {
  char *start = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) abort();
  return start;
}

void open_pages(char *start, size_t bytes) {
  const size_t before = (uintptr_t)start % page_bytes();
  if (mprotect(start - before, before + bytes, PROT_READ | PROT_WRITE) != 0) abort();
}

void release_pages(char *start, size_t bytes) { munmap(start, bytes); }

static void *call(void *function) { return (*(void (**)(void))function)(), NULL; }

void call_on_threads(void (*function)(void), int count) {
  pthread_t threads[MOST_CALLERS];
  for (int i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, call, &function) == 0);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

void pause_briefly(void) { usleep(2000); }

static char before[PATH_MAX], folder[PATH_MAX];

void enter_new_folder(void) {
  snprintf(folder, sizeof folder, "%s/nnacl-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
  CHECK(getcwd(before, sizeof before) && mkdtemp(folder) && chdir(folder) == 0);
}

void leave_folder(void) { CHECK(chdir(before) == 0 && remove(folder) == 0); }
void make_folder(const char *path) { CHECK(mkdir(path, 0700) == 0); }
bool remove_path(const char *path) { return remove(path) == 0; }

void set_read_only(const char *path, bool is_read_only) {
  CHECK(chmod(path, is_read_only ? 0400 : 0600) == 0);
}

static void fork_or_use_the_pool(void) {
  static atomic_uint arrivals;
  if (arrivals++ % 2 == 0) return use_the_pool_often();
  for (int i = 0; i < 5; i++) {
    pid_t child = fork();
    if (child == 0) _exit(!pool_counts_once(MOST_ITEMS));
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
}

// Forks while another thread has the pool. TSan and QEMU cannot start threads after that.
static void test_pool_after_fork(void) {
  if (!getenv("NO_THREADS_AFTER_FORK")) call_on_threads(fork_or_use_the_pool, 2);
}

void (*const SYSTEM_TESTS[])(void) = {test_pool_after_fork,
#ifdef __linux__
                                      test_cgroup_quota, test_slow_cores_are_left_out,
#endif
                                      NULL};
#endif
