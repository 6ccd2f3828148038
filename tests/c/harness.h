#pragma once

#include <stdbool.h>
#include <stddef.h>

#define CHECK(condition) check_that(condition, #condition, __FILE__, __LINE__)
void check_that(bool holds, const char *text, const char *file, int line);

// From low to high, both included. Each test starts from the same seed.
size_t random_size(size_t low, size_t high);

// Where a buffer lies between two pages that fault when touched. Against the far page its start is
// only as aligned as its size makes it.
typedef enum { AT_START, AT_END, MISALIGNED, PLACEMENTS } Placement;

// Filled with NaN. All are released together.
void *guarded_bytes(size_t bytes, Placement placement);
float *guarded_floats(size_t count, Placement placement);
float *guarded_integers(size_t count, Placement placement);  // small ones, so that sums are exact
void release_guarded(void);

// For the tests of one system, from test_pool.c and test_files.c.
enum { MOST_ITEMS = 300 };
bool pool_counts_once(size_t items);
void use_the_pool_often(void);
int save_text(const char *path, const char *text);
bool holds_text(const char *path, const char *text);

void test_activation_gradients(void);
void test_activation_arguments(void);
void test_convolution_shapes(void);
void test_convolution_arguments(void);
void test_blocks_take_the_pixels_in_order(void);
void test_few_blocks_come_in_round_numbers(void);
void test_large_index(void);
void test_integer_products_match_their_twins(void);
void test_operations_stay_in_bounds(void);
void test_every_operation_has_a_case(void);
void test_pool_runs_each_item_once(void);
void test_pool_with_several_callers(void);
void test_pool_on_a_hosts_team(void);
void test_others_take_the_share_of_a_thread_that_is_held_up(void);
void test_tasks_are_smaller_on_uneven_cores(void);
void test_float_mode_is_restored(void);
void test_log_and_exp_repeat_on_every_system(void);
void test_mapped_files_can_be_replaced(void);
void test_paths_may_be_long(void);
void test_a_failed_save_leaves_the_old_file(void);
void test_cgroup_quota(void);
void test_slow_cores_are_left_out(void);
