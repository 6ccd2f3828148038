// Linux and Android: the usable cores, huge pages and the CPU's extensions.
#define _GNU_SOURCE
#include "system/linux.h"

#ifdef __linux__
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/size.h"

enum { PATH_LENGTH = 4096 };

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

// In proportion to its speed; 0 where the kernel does not tell.
static double capacity_of(const char *devices, int cpu) {
  char name[64];
  double capacity = 0, unused;
  snprintf(name, sizeof name, "system/cpu/cpu%d/cpu_capacity", cpu);
  read_numbers(devices, name, &capacity, &unused);
  return capacity;
}

// Intel's efficient cores have a list of their own. Each is about as fast as half of a large one.
static bool has_atom_cores(const char *devices) {
  double first, unused;
  return read_numbers(devices, "cpu_atom/cpus", &first, &unused) > 0;
}

// A phone's little cores would take longer over one task than its big ones over the whole job.
Cores nnacl_fast_cores(const char *devices, const int *cpus, size_t count) {
  double fastest = 0;
  for (size_t i = 0; i < count; i++) fastest = fmax(fastest, capacity_of(devices, cpus[i]));
  size_t fast = 0, usable = 0;
  for (size_t i = 0; i < count; i++) {
    const double speed = fastest > 0 ? capacity_of(devices, cpus[i]) / fastest : 1;
    fast += speed >= 0.85, usable += speed >= 0.5;
  }
  return (Cores){usable, fast < count ? fast : has_atom_cores(devices) ? 1 : SIZE_MAX};
}

Cores nnacl_usable_cores(void) {
  cpu_set_t allowed;
  const bool is_known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  const int end = is_known ? CPU_SETSIZE : (int)sysconf(_SC_NPROCESSORS_ONLN);
  int cpus[CPU_SETSIZE];
  size_t count = 0;
  for (int cpu = 0; cpu < end && cpu < CPU_SETSIZE; cpu++)
    if (!is_known || CPU_ISSET(cpu, &allowed)) cpus[count++] = cpu;
  Cores cores = nnacl_fast_cores("/sys/devices", cpus, count);
  const int quota = nnacl_cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup");
  cores.count = size_min(cores.count, (size_t)quota);
  return cores;
}

// NumPy asks for the same.
void nnacl_prefer_huge_pages(void *start, size_t bytes) {
  const size_t huge = 2 << 20, before = -(uintptr_t)start % huge;
  if (bytes >= before + huge)
    madvise((char *)start + before, (bytes - before) / huge * huge, MADV_HUGEPAGE);
}

ArmFeatures nnacl_arm_features(void) {
#if defined(__aarch64__)
  enum { SDOT = 1 << 20, I8MM = 1 << 13 };
  return (ArmFeatures){true, getauxval(AT_HWCAP) & SDOT, getauxval(AT_HWCAP2) & I8MM};
#elif defined(__arm__)
  enum { NEON = 1 << 12, VFP4 = 1 << 16 };
  return (ArmFeatures){.neon = (getauxval(AT_HWCAP) & (NEON | VFP4)) == (NEON | VFP4)};
#else
  return (ArmFeatures){0};
#endif
}
#endif
