// Every operation of a program, with its buffers and scratch against guard pages. Values are
// compared with the portable kernels' on one thread; the Python tests hold those to float64.
#include <string.h>

#include "activation/kernels.h"
#include "arithmetic/kernels.h"
#include "harness.h"
#include "isa/isa.h"
#include "loss/kernels.h"
#include "net/program.h"

// A buffer's role is a letter. Floats are read, written, updated or positive, and '-' is absent.
// 32-bit integers are 'k', pooling winners or labels, or 'K' where they are written; 'n' holds
// 64-bit counts. Doubles are 's', settings and limits, or 'd', a sum.
typedef struct {
  const char *name, *roles;
  size_t lengths[MAX_BUFFERS], dims[MAX_DIMS];
  double scalars[MAX_SCALARS];
} Case;

static float *make_buffer(char role, size_t length, Placement placement) {
  if (role == '-') return NULL;
  if (role == 'w' || role == 'K') return guarded_floats(length, placement);
  float *values = guarded_integers(length, placement);
  const double settings[] = {0.1, 0.5, 0.9, 1, 0.1, 0.1}, sum = 0.0625;
  const uint64_t counts[] = {2, 1, 0};
  for (size_t i = 0; i < length; i++) {
    if (role == 'p') values[i] += 4;
    if (role == 'k') memcpy(values + i, &(uint32_t){(uint32_t)(values[i] + 3)}, sizeof(float));
  }
  if (role == 's') memcpy(values, settings, length * sizeof(float));
  if (role == 'd') memcpy(values, &sum, sizeof sum);
  if (role == 'n') memcpy(values, counts, length * sizeof(float));
  return values;
}

static bool agree(char role, const float *found, const float *expected, size_t length) {
  if (strchr("kKn", role)) return memcmp(found, expected, length * sizeof(float)) == 0;
  const bool doubles = strchr("sd", role);
  for (size_t i = 0; i < length; i += doubles ? FLOATS_PER_DOUBLE : 1) {
    double a = doubles ? stored_double(found + i) : found[i];
    double b = doubles ? stored_double(expected + i) : expected[i];
    if (!(fabs(a - b) <= (doubles ? 1e-12 : 2e-3) * (1 + fabs(b)))) return false;
  }
  return true;
}

static void run(const Instruction *instruction, Placement placement) {
  size_t bytes = 0;
  CHECK(nnacl_plan_instruction(instruction, &bytes) == NNACL_OK);
  CHECK(nnacl_run_program(instruction, 1, guarded_bytes(bytes, placement), bytes, NULL) ==
        NNACL_OK);
}

static void check_case(const Case *c, Placement placement) {
  Instruction tested = {.operation = nnacl_find_operation(c->name)}, portable;
  memcpy(tested.args.dims, c->dims, sizeof c->dims);
  memcpy(tested.args.scalars, c->scalars, sizeof c->scalars);
  portable = tested;
  for (size_t b = 0; c->roles[b]; b++) {
    float *data = make_buffer(c->roles[b], c->lengths[b], placement);
    tested.args.buffers[b] = portable.args.buffers[b] = (Buffer){data, c->lengths[b], true};
    if (data)
      portable.args.buffers[b].data =
          memcpy(guarded_floats(c->lengths[b], AT_END), data, c->lengths[b] * sizeof(float));
  }
  const char *isa = nnacl_isa();
  nnacl_set_num_threads(3);
  run(&tested, placement);
  nnacl_cap_isa("portable");
  nnacl_set_num_threads(1);
  run(&portable, placement);
  nnacl_cap_isa(isa);
  for (size_t b = 0; c->roles[b]; b++) {
    const float *found = tested.args.buffers[b].data, *expected = portable.args.buffers[b].data;
    check_that(!found || agree(c->roles[b], found, expected, c->lengths[b]), c->name, __FILE__,
               __LINE__);
  }
  size_t bytes;
  tested.args.buffers[0].length++;
  check_that(nnacl_plan_instruction(&tested, &bytes) == NNACL_PARAM_INVALID, c->name, __FILE__,
             __LINE__);
  release_guarded();
}

#define POOL r, c, 3, 2, 3, 2, 1, 1, 4, 3, 2, 2, 1, 1
#define SHAPE(rows, columns) 1, 1, 1, 1, 1, 1, rows, columns

static void check_all(size_t r, size_t c, Placement placement) {
  const size_t n = r * c, kind = random_size(0, ACTIVATION_KINDS - 1), flag = random_size(0, 1);
  const size_t op = random_size(0, BINARY_KINDS - 1);
  const Case cases[] = {
      {"activation", "rw", {n, n}, {kind, n}, {2, -1}},
      {"activation_grad", "rrw", {n, n, n}, {kind, n}, {2, -1}},
      {"sloped", "rrrw", {n, n, c, n}, {r, c}, {0}},
      {"slope_grad", "rrw", {n, n, c}, {r, c}, {0}},
      {"conv_forward",
       "rrrrw--w",
       {n, c * c, c, n, n, 0, 0, 3 * c},
       {r, 1, 1, c, c, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1},
       {0, 6}},
      {"conv_forward",
       "rr--wrrw",
       {3 * n, 3 * c, 0, 0, 2 * n, 3 * c, c, 3 * c},
       {r, 1, 3, c, c, 1, 3, 1, 2, 1, 1, 0, 0, 1, 1, c},
       {-99, 99, 0, 6}},
      {"conv_grad_weights",
       "rrw--rr",
       {r, n, c, 0, 0, 3 * c, c},
       {r, 1, 1, c, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1},
       {0, 0, 0, 6}},
      {"conv_grad_input",
       "rrrw",
       {n, c, n, n},
       {r, 1, 1, c, c, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, c},
       {0}},
      {"conv_backward",
       "rrr-wrrwwrrrr",
       {3 * r, n, 3 * c, 0, n, 3 * c, c, 2 * c, 3 * c, 3 * r, 9, 3, 6},
       {r, 1, 1, c, 3, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1},
       {-9, 9, 0, 6}},
      {"conv_backward",
       "rrr-wrrwwrrrr",
       {2 * n, 6 * n, 9 * c, 0, 6 * n, 3 * c, c, 2 * c, 9 * c, 2 * n, 3 * c, c, 2 * c},
       {r, 2, 3, c, c, 3, 3, 2, 2, 1, 1, 1, 1, 1, 1, c},
       {-9, 9, 0, 6}},
      {"conv_backward",
       "rrrrw---w",
       {n, 4 * n, 4 * c, 4 * n, 4 * n, 0, 0, 0, 4 * c},
       {r, 1, 4, c, c, 1, 4, 1, 1, 1, 1, 0, 0, 0, 0, c},
       {0}},
      {"max_pool", "rwK", {12 * n, 6 * n, 6 * n}, {POOL}, {0, 2}},
      {"max_pool_grad", "rwk", {6 * n, 12 * n, 6 * n}, {POOL}, {0}},
      {"average_pool", "rw", {12 * n, 6 * n}, {POOL, flag}, {0}},
      {"average_pool_grad", "rw", {6 * n, 12 * n}, {POOL, flag}, {0}},
      {"normalize",
       "rrrwrw-up",
       {2 * n, c, c, 3 * c, 2 * n, 2 * n, 0, c, c},
       {1, 2 * r, c, c, flag},
       {0, 6, 1, 0.1}},
      {"normalize", "rrrw-w", {2 * n, c, c, 6 * c, 0, 2 * n}, {2, r, c, 1, 1}, {-9, 9, 1}},
      {"normalize_grad", "rrrrrwww", {n, c, c, 3 * c, n, n, c, c}, {1, r, c, c, flag}, {0, 6}},
      {"normalize", "rrrw--p", {n, c, c, 3 * c, 0, 0, 3 * c}, {1, r, c, c, 1}, {0, 6, 1}},
      {"normalize_grad",
       "rrrrr-wwrw",
       {n, c, c, 3 * c, n, 0, c, c, 2 * c, 2 * c},
       {1, r, c, c, 1},
       {0, 6}},
      {"layer_norm", "rwrrww", {n, n, c, c, n, r}, {r, c}, {1}},
      {"layer_norm_grad", "rwrrpww", {n, n, c, n, r, c, c}, {r, c}, {0}},
      {"softmax", "rw", {n, n}, {r, c, flag}, {0}},
      {"softmax_grad", "rwr", {n, n, n}, {r, c, flag}, {0}},
      {"binary", "rpw", {n, c, n}, {op, SHAPE(r, c), SHAPE(r, c), SHAPE(1, c)}, {-9, 9}},
      {"binary", "rpw", {r, n, n}, {op, SHAPE(r, c), SHAPE(r, 1), SHAPE(r, c)}, {-9, 9}},
      {"dropout", "rwn", {n, n, 6}, {r, c, 1}, {0.5}},
      {"sum", "rw", {2 * n, 2 * c}, {2, r, c}, {0}},
      {"zero", "w", {n}, {n}, {0}},
      {"copy", "rw", {n, n}, {n}, {0}},
      {"copy_window", "rw", {(r + 1) * (c + 2), n}, {1, r, c, r + 1, c + 2, 1, 2, r, c, 0, 0}, {0}},
      {"cross_entropy", "rww-k", {n, n, 1, 0, r}, {r, c}, {0.1, 1}},
      {"cross_entropy", "rwwp", {n, n, 1, n}, {r, c}, {0, 1}},
      {"pointwise_loss", "rwwr", {n, n, 1, n}, {op % LOSS_KINDS, n}, {1, 1}},
      {"sgd", "suru", {8, n, n, n}, {n}, {0}},
      {"adam", "surupn", {12, n, n, n, n, 2}, {n}, {0}},
      {"blend", "rru", {n, 2, n}, {n}, {0}},
      {"sum_squares", "rd", {n, 2}, {n}, {0}},
      {"clip", "uds", {n, 2, 2}, {n}, {0}},
      {"stop_unless_finite", "r", {n}, {n}, {0}},
      {"stop_unless_within", "dsK", {2, 2, 1}, {0}, {0}},
      {"copy_pair_if_finite", "rrww", {n, n, n, n}, {n}, {0}},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) check_case(&cases[i], placement);
}

void test_operations_stay_in_bounds(void) {
  for (size_t columns = 1; columns <= 35; columns++) {
    for (Placement placement = 0; placement < PLACEMENTS; placement++)
      check_all(random_size(1, 9), columns, placement);
  }
  check_all(700, 69, AT_END);
}
