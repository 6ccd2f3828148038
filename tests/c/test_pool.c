#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/pool.h"
#include "base/team.h"
#include "harness.h"
#include "nnacl.h"
#include "system/linux.h"

enum { MOST_ITEMS = 300, WORKSPACE = 64 };

// Goes through the workspace, so that two threads sharing one would lose counts.
static void count_items(const void *context, size_t begin, size_t end, float *workspace) {
  int *const *counts = context;
  for (size_t i = begin; i < end; i++) {
    for (size_t k = 0; k < WORKSPACE; k++) ((volatile float *)workspace)[k] = (float)i;
    (*counts)[(size_t)((volatile float *)workspace)[0]]++;
  }
}

static bool counts_once(size_t items) {
  int storage[MOST_ITEMS] = {0}, *counts = storage;
  float workspace[WORKSPACE];
  nnacl_pool_run(&(Job){count_items, &counts, items, 3000, WORKSPACE}, workspace);
  for (size_t i = 0; i < MOST_ITEMS; i++) {
    if (counts[i] != (i < items)) return false;
  }
  return true;
}

void test_pool_runs_each_item_once(void) {
  for (size_t trial = 0; trial < 1500; trial++) {
    nnacl_set_num_threads((int)random_size(1, trial % 8 ? 9 : 40));
    CHECK(counts_once(random_size(1, MOST_ITEMS)));
    if (trial % 100 == 0) usleep(2000);  // lets the workers fall asleep
  }
}

static void *call_often(void *unused) {
  for (size_t trial = 0; trial < 300; trial++) {
    nnacl_set_num_threads((int)(2 + trial % 3));
    CHECK(counts_once(1 + trial));
  }
  return unused;
}

void test_pool_with_several_callers(void) {
  pthread_t callers[3];
  for (int i = 0; i < 3; i++) pthread_create(&callers[i], NULL, call_often, NULL);
  for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
}

static int member_number, regions;
static int current_member(void) { return member_number; }

// The members take turns, the caller last, so that the others find work.
static void call_members(Member member, void *data, unsigned threads, unsigned flags UNUSED) {
  regions++;
  for (member_number = (int)threads - 1; member_number >= 0; member_number--) member(data);
}

void test_pool_on_a_hosts_team(void) {
  for (size_t trial = 0; trial < 200; trial++) {
    nnacl_set_num_threads((int)random_size(2, 9));
    const Team team = {call_members, current_member, random_size(1, 9)};
    nnacl_use_team(&team);
    CHECK(counts_once(random_size(10, MOST_ITEMS)));
    nnacl_use_team(NULL);
    CHECK(counts_once(MOST_ITEMS));
  }
  CHECK(regions > 0 && regions % 200 == 0);
}

// Forks while another thread has the pool. TSan and QEMU cannot start threads after that.
void test_pool_after_fork(void) {
  if (getenv("NO_THREADS_AFTER_FORK")) return;
  pthread_t caller;
  pthread_create(&caller, NULL, call_often, NULL);
  for (int i = 0; i < 5; i++) {
    pid_t child = fork();
    if (child == 0) _exit(!counts_once(MOST_ITEMS));
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  pthread_join(caller, NULL);
}

void test_float_mode_is_restored(void) {
  volatile float denormal = 1e-40f;
  float dy = denormal, x = -1, dx;
  CHECK(LReluGrad(&dy, &x, 1, &dx, 0.5f) == NNACL_OK && dx == 0);
  CHECK(denormal * 0.5f > 0);
}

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
  char root[] = "/tmp/nnacl-cgroup-XXXXXX", before[PATH_MAX];
  CHECK(getcwd(before, sizeof before) && mkdtemp(root) && chdir(root) == 0);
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
  CHECK(chdir(before) == 0 && remove(root) == 0);
}
