// How many threads to use.
#define _GNU_SOURCE
#include "base/thread_count.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nnacl.h"

enum { PATH_LENGTH = 4096 };

static atomic_int thread_count;

static int read_numbers(const char *folder, const char *name, double *first, double *second) {
  char path[2 * PATH_LENGTH];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  int found = fscanf(file, "%lf %lf", first, second);
  fclose(file);
  return found;
}

static double quota_of(const char *folder) {
  double quota = 0, period = 0, unused;
  if (read_numbers(folder, "cpu.max", &quota, &period) != 2) {
    read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
    read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
  }
  return quota > 0 && period > 0 ? ceil(quota / period) : INT_MAX;
}

static double tightest_quota(const char *root, const char *mount, const char *path) {
  double cpus = INT_MAX;
  char folder[PATH_LENGTH];
  snprintf(folder, sizeof folder, "%s/%s%s/", root, mount, path);
  for (char *slash; (slash = strrchr(folder, '/')) && slash > folder + strlen(root);) {
    *slash = '\0';
    cpus = fmin(cpus, quota_of(folder));
  }
  return cpus;
}

static bool lists_cpu(char *controllers) {
  while (controllers) {
    if (strcmp(strsep(&controllers, ","), "cpu") == 0) return true;
  }
  return false;
}

int nnacl_cgroup_cpus(const char *membership, const char *root) {
  FILE *file = fopen(membership, "re");
  if (!file) return INT_MAX;
  double cpus = INT_MAX;
  char line[PATH_LENGTH];
  while (fgets(line, sizeof line, file)) {
    // "id:controllers:path". Version 1 mounts a hierarchy under its controllers' names; version 2
    // names no controllers.
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
    if (!path) continue;
    cpus = fmin(cpus, tightest_quota(root, controllers, path));
    if (!lists_cpu(controllers)) continue;
    // The mount's name need not have the kernel's order, or all of the controllers.
    static const char *const mounts[] = {"cpu", "cpu,cpuacct", "cpuacct,cpu"};
    for (size_t i = 0; i < sizeof mounts / sizeof *mounts; i++) {
      cpus = fmin(cpus, tightest_quota(root, mounts[i], path));
    }
  }
  fclose(file);
  return (int)cpus;
}

static long default_thread_count(void) {
  const char *setting = getenv("NNACL_NUM_THREADS");
  long cpus = setting ? strtol(setting, NULL, 10) : 0;
  if (cpus > 0) return cpus;
  cpus = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
#endif
  long quota = nnacl_cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup");
  return cpus < 1 ? 1 : quota < cpus ? quota : cpus;
}

int nnacl_get_num_threads(void) {
  int unset = 0;
  if (thread_count == unset) {
    long count = default_thread_count();
    atomic_compare_exchange_strong(&thread_count, &unset,
                                   count < NNACL_MAX_THREADS ? (int)count : NNACL_MAX_THREADS);
  }
  return thread_count;
}

int nnacl_set_num_threads(int count) {
  if (count < 1 || count > NNACL_MAX_THREADS) return NNACL_PARAM_INVALID;
  thread_count = count;
  return NNACL_OK;
}
