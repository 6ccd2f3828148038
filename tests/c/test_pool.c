#include <stdatomic.h>

#include "base/pool.h"
#include "base/split.h"
#include "base/team.h"
#include "base/thread_count.h"
#include "harness.h"
#include "nnacl.h"
#include "system.h"
#include "system/system.h"

enum { WORKSPACE = 64 };

// Goes through the workspace, so that two threads sharing one would lose counts.
static void count_items(const void *context, size_t begin, size_t end, float *workspace) {
  int *const *counts = context;
  for (size_t i = begin; i < end; i++) {
    for (size_t k = 0; k < WORKSPACE; k++) ((volatile float *)workspace)[k] = (float)i;
    (*counts)[(size_t)((volatile float *)workspace)[0]]++;
  }
}

bool pool_counts_once(size_t items) {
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
    CHECK(pool_counts_once(random_size(1, MOST_ITEMS)));
    if (trial % 100 == 0) pause_briefly();  // lets the workers fall asleep
  }
}

void use_the_pool_often(void) {
  for (size_t trial = 0; trial < 300; trial++) {
    nnacl_set_num_threads((int)(2 + trial % 3));
    CHECK(pool_counts_once(1 + trial));
  }
}

void test_pool_with_several_callers(void) { call_on_threads(use_the_pool_often, 3); }

typedef struct {
  float *callers_workspace;
  bool holds_caller;         // or else the first worker to come
  double deadline;           // so that a fault does not hang the test
  atomic_size_t held, done;  // items
} HoldUp;

enum { HELD_JOB_ITEMS = 4096 };

// One thread stops in its first range until all the other items are done.
static void hold_one_up(const void *context, size_t begin, size_t end, float *workspace) {
  HoldUp *hold = (HoldUp *)context;
  size_t none = 0;
  const bool is_held = (workspace == hold->callers_workspace) == hold->holds_caller &&
                       atomic_compare_exchange_strong(&hold->held, &none, end - begin);
  while ((is_held ? hold->held + hold->done < HELD_JOB_ITEMS : hold->held == 0) &&
         nnacl_clock_seconds() < hold->deadline)
    nnacl_yield();
  if (!is_held) hold->done += end - begin;
}

void test_others_take_the_share_of_a_thread_that_is_held_up(void) {
  for (size_t trial = 0; trial < 12; trial++) {
    const size_t threads = 2 + trial % 3;
    const bool is_uneven = trial >= 6;
    nnacl_set_num_threads((int)threads);
    nnacl_assume_even_cores(is_uneven ? 1 : SIZE_MAX);
    float workspace;
    HoldUp hold = {&workspace, trial % 2, nnacl_clock_seconds() + 120, 0, 0};
    nnacl_pool_run(&(Job){hold_one_up, &hold, HELD_JOB_ITEMS, 3000, 1}, &workspace);
    CHECK(nnacl_clock_seconds() < hold.deadline && hold.held + hold.done == HELD_JOB_ITEMS);
    CHECK(hold.held > 0 && hold.held <= HELD_JOB_ITEMS / threads / (is_uneven ? 60 : 15));
  }
}

// The cycles of a product, by its stated costs, if each free thread takes the next task and every
// other one has half the speed.
static double cycles_on_uneven_cores(size_t threads, size_t even_cores) {
  nnacl_assume_even_cores(even_cores);
  const Side rows = {768, 768, 6, 40}, columns = {256, 256, 16, 100};
  const Split split = nnacl_split_among(threads, (Work){1, rows, columns, 16, 300});
  double free_at[16] = {0}, end = 0;
  for (size_t task = 0; task < split.tasks; task++) {
    size_t next = 0;
    for (size_t i = 1; i < threads; i++) next = free_at[i] < free_at[next] ? i : next;
    free_at[next] += (double)split.task_cycles * (next % 2 ? 2 : 1);
    end = free_at[next] > end ? free_at[next] : end;
  }
  return end;
}

void test_tasks_are_smaller_on_uneven_cores(void) {
  double knowing = 0, unknowing = 0;  // in the threads' cycles
  for (size_t threads = 2; threads <= 16; threads *= 2) {
    knowing += (double)threads * cycles_on_uneven_cores(threads, 1);
    unknowing += (double)threads * cycles_on_uneven_cores(threads, SIZE_MAX);
  }
  CHECK(knowing < 0.95 * unknowing);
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
    CHECK(pool_counts_once(random_size(10, MOST_ITEMS)));
    nnacl_use_team(NULL);
    CHECK(pool_counts_once(MOST_ITEMS));
  }
  CHECK(regions > 0 && regions % 200 == 0);
}

void test_float_mode_is_restored(void) {
  volatile float denormal = 1e-40f;
  float dy = denormal, x = -1, dx;
  CHECK(LReluGrad(&dy, &x, 1, &dx, 0.5f) == NNACL_OK && dx == 0);
  CHECK(denormal * 0.5f > 0);
}
