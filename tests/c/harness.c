// Runs every test on every instruction set that the CPU has, or with ONE_ISA on the default one.
#include "harness.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "base/thread_count.h"
#include "isa/isa.h"
#include "nnacl.h"
#include "system.h"

static _Atomic int failures;
static uint64_t random_state;

// Mapping memory would be most of the tests' time, so all but the largest mappings are used again.
enum { MOST_BUFFERS = 64, MOST_KEPT_PAGES = 256 };
typedef struct {
  char *start;
  size_t bytes;
} Mapping;
// By the buffer's number since the last release, and then its pages. The largest go under 0 pages.
static Mapping mappings[MOST_BUFFERS][MOST_KEPT_PAGES + 1];
static size_t mapped;

void check_that(bool holds, const char *text, const char *file, int line) {
  if (!holds && failures++ < 10) printf("%s:%d: on %s, %s\n", file, line, nnacl_isa(), text);
}

size_t random_size(size_t low, size_t high) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return low + (size_t)(random_state >> 33) % (high - low + 1);
}

void *guarded_bytes(size_t bytes, Placement placement) {
  // QEMU's masked loads fault on the lanes that are masked off; real CPUs' do not.
  size_t slack = getenv("MASKED_LOADS_FAULT") ? 32 : 0;
  size_t page = page_bytes(), inner = round_up(bytes + slack + 64, page);
  if (mapped == MOST_BUFFERS) abort();
  Mapping *mapping = &mappings[mapped++][inner / page <= MOST_KEPT_PAGES ? inner / page : 0];
  char *start = mapping->start;
  if (!start) {
    start = reserve_pages(inner + 2 * page);
    open_pages(start + page, inner);
    *mapping = (Mapping){start, inner + 2 * page};
  }
  memset(start + page, 0xff, inner);
  return start + page +
         (placement == AT_END     ? inner - bytes - slack
          : placement == AT_START ? 0
                                  : 4);
}

float *guarded_floats(size_t count, Placement placement) {
  return guarded_bytes(count * sizeof(float), placement);
}

float *guarded_integers(size_t count, Placement placement) {
  float *values = guarded_floats(count, placement);
  for (size_t i = 0; i < count; i++) values[i] = (float)random_size(0, 6) - 3;
  return values;
}

void release_guarded(void) {
  for (; mapped > 0; mapped--) {
    Mapping *large = &mappings[mapped - 1][0];
    if (large->start) release_pages(large->start, large->bytes);
    large->start = NULL;
  }
}

static int passed, failed;

static void run_tests(void (*const tests[])(void)) {
  for (size_t t = 0; tests[t]; t++) {
    fflush(stdout);
    failures = 0;
    random_state = 1;
    nnacl_set_num_threads(3);
    nnacl_assume_even_cores(SIZE_MAX);
    tests[t]();
    release_guarded();
    *(failures ? &failed : &passed) += 1;
  }
}

int main(void) {
  void (*const tests[])(void) = {test_activation_gradients,
                                 test_activation_arguments,
                                 test_convolution_shapes,
                                 test_convolution_arguments,
                                 test_blocks_take_the_pixels_in_order,
                                 test_few_blocks_come_in_round_numbers,
                                 test_large_index,
                                 test_integer_products_match_their_twins,
                                 test_operations_stay_in_bounds,
                                 test_every_operation_has_a_case,
                                 test_pool_runs_each_item_once,
                                 test_pool_with_several_callers,
                                 test_pool_on_a_hosts_team,
                                 test_others_take_the_share_of_a_thread_that_is_held_up,
                                 test_tasks_are_smaller_on_uneven_cores,
                                 test_float_mode_is_restored,
                                 test_log_and_exp_repeat_on_every_system,
                                 test_mapped_files_can_be_replaced,
                                 test_paths_may_be_long,
                                 test_a_failed_save_leaves_the_old_file,
                                 NULL};
  const char *const isas[] = {ISA_NAMES}, *expected = getenv("EXPECTED_ISA");
  const char *only = getenv("ONE_ISA") ? nnacl_isa() : NULL;
  failed = expected && strcmp(expected, nnacl_isa()) != 0;
  printf("C tests, by default on %s, running on:", nnacl_isa());
  for (size_t i = 0; i < sizeof isas / sizeof *isas; i++) {
    nnacl_cap_isa(isas[i]);
    if (strcmp(nnacl_isa(), isas[i]) != 0 || (only && strcmp(only, isas[i]) != 0)) continue;
    printf(" %s", isas[i]);
    run_tests(tests);
  }
  run_tests(SYSTEM_TESTS);
  printf("\n%d passed, %d failed\n", passed, failed);
  return failed > 0;
}
