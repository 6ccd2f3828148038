// Reading what Linux says of the cores, from folders that look like its own.
#include "harness.h"

#ifdef __linux__
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system.h"
#include "system/linux.h"

static void write_text(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  fputs(text, file);
  fclose(file);
}

// Under a version 1 mount in the current folder, the group "job" has a quota of two CPUs.
static int cpus_with_mount(const char *mount, const char *membership, const char *root) {
  CHECK(mkdir(mount, 0700) == 0 && chdir(mount) == 0 && mkdir("job", 0700) == 0);
  write_text("job/cpu.cfs_quota_us", "200000\n");
  write_text("job/cpu.cfs_period_us", "100000\n");
  write_text("membership", membership);
  int cpus = nnacl_cgroup_cpus("membership", root);
  const char *const made[] = {"job/cpu.cfs_quota_us", "job/cpu.cfs_period_us", "job", "membership"};
  for (size_t i = 0; i < 4; i++) remove(made[i]);
  CHECK(chdir("..") == 0 && remove(mount) == 0);
  return cpus;
}

static void check_any_order_of_controllers(const char *root) {
  const char *const mounts[] = {"cpu", "cpu,cpuacct", "cpuacct,cpu"};
  for (size_t i = 0; i < 3; i++) {
    CHECK(cpus_with_mount(mounts[i], "3:cpuacct,cpu:/job\n", root) == 2);
    CHECK(cpus_with_mount(mounts[i], "3:cpu,cpuacct:/job/step\n", root) == 2);
    CHECK(cpus_with_mount(mounts[i], "3:cpuset,cpu,cpuacct:/job\n", root) == 2);
    CHECK(cpus_with_mount(mounts[i], "4:cpuset:/job\n3:cpuacct:/job\n2:cpu:/\n", root) == INT_MAX);
  }
}

void test_cgroup_quota(void) {
  char root[PATH_MAX];
  enter_new_folder();
  CHECK(getcwd(root, sizeof root));
  const char *const folders[] = {"a", "a/b", "cpu,cpuacct"};
  const char *const files[][2] = {
      {"a/cpu.max", "250000 100000\n"},
      {"a/b/cpu.max", "max 100000\n"},
      {"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
      {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
      {"version2", "0::/a/b\n"},
      {"unlimited", "0::/\n"},
      {"version1", "4:memory:/a\n2:cpu,cpuacct:/docker/unseen\nnonsense\n"}};
  for (size_t i = 0; i < 3; i++) mkdir(folders[i], 0700);
  for (size_t i = 0; i < 7; i++) write_text(files[i][0], files[i][1]);
  CHECK(nnacl_cgroup_cpus("version2", root) == 3);
  CHECK(nnacl_cgroup_cpus("version1", root) == 1);
  CHECK(nnacl_cgroup_cpus("unlimited", root) == INT_MAX);
  CHECK(nnacl_cgroup_cpus("absent", root) == INT_MAX);
  for (size_t i = 0; i < 7; i++) remove(files[i][0]);
  for (size_t i = 3; i-- > 0;) remove(folders[i]);
  check_any_order_of_controllers(root);
  leave_folder();
}

static bool has_cores(const int *cpus, size_t listed, size_t count, size_t even) {
  const Cores cores = nnacl_fast_cores(".", cpus, listed);
  return cores.count == count && cores.even == even;
}

void test_slow_cores_are_left_out(void) {
  const char *const phone[] = {"280", "280", "800", "1024"};
  const char *const folders[] = {"system", "system/cpu", "cpu_atom"};
  const int cpus[] = {0, 1, 2, 3};
  char paths[4][2][40];
  enter_new_folder();
  for (size_t i = 0; i < 3; i++) make_folder(folders[i]);
  CHECK(has_cores(cpus, 4, 4, SIZE_MAX));
  write_text("cpu_atom/cpus", "2-3\n");
  CHECK(has_cores(cpus, 4, 4, 1) && remove_path("cpu_atom/cpus"));
  for (int cpu = 0; cpu < 4; cpu++) {
    snprintf(paths[cpu][0], sizeof **paths, "system/cpu/cpu%d", cpu);
    snprintf(paths[cpu][1], sizeof **paths, "system/cpu/cpu%d/cpu_capacity", cpu);
    make_folder(paths[cpu][0]);
    write_text(paths[cpu][1], phone[cpu]);
  }
  CHECK(has_cores(cpus, 4, 2, 1));
  CHECK(has_cores(cpus, 2, 2, SIZE_MAX));  // the user has chosen the little ones
  for (int cpu = 0; cpu < 4; cpu++) CHECK(remove_path(paths[cpu][1]) && remove_path(paths[cpu][0]));
  for (size_t i = 3; i-- > 0;) CHECK(remove_path(folders[i]));
  leave_folder();
}
#endif
