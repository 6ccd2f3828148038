// LSTM and GRU scans, on the input's product for all steps. Rows never meet, so each task takes a
// few of them through the whole sequence and waits for nobody. Where the weights are large and the
// rows few, the threads share each step instead. Both ways give the same bits.
#include "net/operations.h"
#include "recurrent/kernels.h"
#include "recurrent/step_product.h"

enum {
  TASK_ROWS = 48,  // at most, or their sums would leave the cache
  CACHED_WEIGHTS = 1 << 18,
  // With fewer rows, a thread waits for the weights longer than it multiplies by them.
  ROWS_FOR_CACHED_WEIGHTS = 4,
  ROWS_FOR_OTHER_WEIGHTS = 32,
  SHARED_STEP_CYCLES = 30000,  // a shorter step does not repay handing it over
  CYCLES_PER_GATE = 2,
  MOST_ARRAYS = 5,
};

#define SCAN(X)             \
  X(Cell, cell)             \
  X(size_t, batch)          \
  X(size_t, length)         \
  X(size_t, units)          \
  X(Flag, reverse)          \
  X(Flag, every_step)       \
  X(OptionalIntegers, mask) \
  X(Floats, weight)

typedef struct {
  SCAN(DECLARE_ARGUMENT)
} ScanSettings;

// An array with `width` floats for each step of each row.
typedef struct {
  const float *data;
  size_t width;
} Steps;

typedef struct Scan Scan;
struct Scan {
  ScanSettings is;
  size_t width, state_length, gate_length, y_length;
  bool backward;
  void (*do_cell)(const Scan *, size_t row, size_t step);
  StepProduct product;
  // In scratch, with a row for each of the batch's: the state and the gates' recurrent terms, or
  // the gradients of those.
  float *hidden, *memory, *terms;
  size_t state_down, terms_down;
  const void *arguments;
  Steps arrays[MOST_ARRAYS];  // that the cells go through; some may be absent
  size_t tasks, turn;
};

// A scan takes its turns from 0 on, in whichever direction it goes through the steps.
static size_t step_of(const Scan *scan, size_t turn) {
  return scan->is.reverse != scan->backward ? scan->is.length - 1 - turn : turn;
}

static bool is_real(const Scan *scan, size_t row, size_t step) {
  return !scan->is.mask.data || scan->is.mask.data[row * scan->is.length + step];
}

// Without the masked rows at either end, which in a batch sorted by length are all of them.
static Span real_rows(const Scan *scan, Span rows, size_t step) {
  while (rows.count && !is_real(scan, rows.first, step)) rows.first++, rows.count--;
  while (rows.count && !is_real(scan, rows.first + rows.count - 1, step)) rows.count--;
  return rows;
}

// The cells that come next would wait for their memory, so it is fetched during the product.
static void multiply(const Scan *scan, Span rows, Span blocks, size_t turn) {
  const size_t next = turn + scan->backward, length = scan->is.length;
  if (next == length) return;  // the first state needs no gradient
  Runs upcoming[MOST_ARRAYS + 1] = {0};
  const size_t at = rows.first * length + step_of(scan, next);
  for (size_t i = 0, count = 0; blocks.count == column_blocks(&scan->product) && i < MOST_ARRAYS;
       i++) {
    const Steps a = scan->arrays[i];
    if (a.data)
      upcoming[count++] = (Runs){a.data + at * a.width, rows.count, a.width, length * a.width};
  }
  nnacl_multiply_step(&scan->product, real_rows(scan, rows, step_of(scan, turn)), blocks, upcoming);
}

static void do_cells(const Scan *scan, Span rows, size_t turn) {
  for (size_t i = 0; i < rows.count; i++) scan->do_cell(scan, rows.first + i, step_of(scan, turn));
}

static void scan_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Scan *scan = context;
  for (size_t task = begin; task < end; task++) {
    const Span rows = nth_share(scan->is.batch, scan->tasks, task);
    for (size_t turn = 0; turn < scan->is.length; turn++) {
      if (scan->backward) do_cells(scan, rows, turn);
      multiply(scan, rows, (Span){0, column_blocks(&scan->product)}, turn);
      if (!scan->backward) do_cells(scan, rows, turn);
    }
  }
}

static void share_of_product(const void *context, size_t begin, size_t end,
                             float *workspace UNUSED) {
  const Scan *scan = context;
  multiply(scan, (Span){0, scan->is.batch}, (Span){begin, end - begin}, scan->turn);
}

static void share_of_cells(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Scan *scan = context;
  do_cells(scan, (Span){begin, end - begin}, scan->turn);
}

static void share_each_step(Call *call, Scan *scan, size_t product_cycles) {
  const size_t blocks = column_blocks(&scan->product);
  const Job product = {share_of_product, scan, blocks, product_cycles / blocks, 0};
  const Job cells = {share_of_cells, scan, scan->is.batch, CYCLES_PER_GATE * scan->width, 0};
  for (scan->turn = 0; scan->turn < scan->is.length; scan->turn++) {
    nnacl_parallel(call, scan->backward ? cells : product);
    nnacl_parallel(call, scan->backward ? product : cells);
  }
}

static void run_scan(Call *call, Scan *scan) {
  const size_t batch = scan->is.batch, threads = (size_t)nnacl_get_num_threads();
  const size_t enough_rows =
      scan->is.weight.length <= CACHED_WEIGHTS ? ROWS_FOR_CACHED_WEIGHTS : ROWS_FOR_OTHER_WEIGHTS;
  const size_t product_cycles =
      step_product_cycles(&scan->product, size_max(batch, ROWS_FOR_CACHED_WEIGHTS));
  const bool columns_suffice = column_blocks(&scan->product) >= size_min(threads, batch + 1);
  if (batch < threads * enough_rows && product_cycles >= SHARED_STEP_CYCLES && columns_suffice) {
    share_each_step(call, scan, product_cycles);
    return;
  }
  scan->tasks = size_min(batch, round_up(divide_up(batch, TASK_ROWS), threads));
  const size_t step_cycles = product_cycles + CYCLES_PER_GATE * batch * scan->width;
  const size_t cycles = size_mul(step_cycles / scan->tasks, scan->is.length);
  nnacl_parallel(call, (Job){scan_rows, scan, scan->tasks, cycles, 0});
}

static Scan checked_scan(Call *call, ScanSettings is, const void *arguments) {
  Scan scan = {.is = is, .width = size_mul(gate_count(is.cell), is.units), .arguments = arguments};
  scan.state_length = size_mul3(is.batch, is.length, is.units);
  scan.gate_length = size_mul3(is.batch, is.length, scan.width);
  scan.y_length = is.every_step ? scan.state_length : size_mul(is.batch, is.units);
  require(call, is.length > 0 && is.units > 0 && scan.gate_length < SIZE_LIMIT &&
                    is.weight.length == size_mul(is.units, scan.width) &&
                    (!is.mask.data || is.mask.length == is.batch * is.length));
  return scan;
}

// Rows have whole cache lines, and one more, so that those of a tile fall into different sets.
static void make_state(Call *call, Scan *scan) {
  scan->state_down = round_up(scan->is.units, 16) + 16;
  scan->terms_down = round_up(scan->width, 16) + 16;
  const size_t length = size_mul(scan->is.batch, scan->state_down);
  scan->hidden = nnacl_scratch(call, length);
  scan->memory = nnacl_scratch(call, length);
  scan->terms = nnacl_scratch(call, size_mul(scan->is.batch, scan->terms_down));
  if (!running(call)) return;
  memset(scan->hidden, 0, length * sizeof(float));
  memset(scan->memory, 0, length * sizeof(float));
}

static void copy_rows(float *to, size_t to_down, const float *from, size_t from_down, size_t rows,
                      size_t length) {
  for (size_t i = 0; i < rows; i++)
    memcpy(to + i * to_down, from + i * from_down, length * sizeof(float));
}

// Row `index` of an optional array.
static float *row_of(float *data, size_t index, size_t length) {
  return data ? data + index * length : NULL;
}

static void clear(float *row, size_t length) {
  if (row) memset(row, 0, length * sizeof(float));
}

static void keep(float *to, const float *from, size_t length) {
  if (to) memcpy(to, from, length * sizeof(float));
}

// The state starts at zero, and stays as it is over masked steps, where the results are zeros. y
// has the state after every step, or after the last. The bias is added to the product with
// `weight`. `previous` has the state before each step, and kernels.h explains `gates` and `inner`.
#define RECURRENT(X)          \
  SCAN(X)                     \
  X(OptionalFloats, bias)     \
  X(Floats, projected)        \
  X(FloatsOut, y)             \
  X(OptionalFloatsOut, gates) \
  X(OptionalFloatsOut, inner) \
  X(OptionalFloatsOut, previous)

static void forward_cell(const Scan *scan, size_t row, size_t step);

OPERATION(recurrent, RECURRENT) {
  Scan scan = checked_scan(call, GATHER(ScanSettings, SCAN), args);
  const size_t units = args->units;
  const float *bias = BUFFER(bias, scan.width);
  float *y = BUFFER(y, scan.y_length);
  scan.arrays[0] = (Steps){BUFFER(projected, scan.gate_length), scan.width};
  scan.arrays[1] = (Steps){BUFFER(gates, scan.gate_length), scan.width};
  scan.arrays[2] = (Steps){BUFFER(inner, scan.state_length), units};
  scan.arrays[3] = (Steps){BUFFER(previous, scan.state_length), units};
  scan.arrays[4] = (Steps){args->every_step ? y : NULL, units};
  if (call->status != NNACL_OK || args->batch == 0) return;
  make_state(call, &scan);
  scan.do_cell = forward_cell;
  scan.product = (StepProduct){.kernels = call->kernels,
                               .depth = units,
                               .columns = scan.width,
                               .a = {scan.hidden, scan.state_down, 1},
                               .b = {args->weight.data, scan.width, 1},
                               .bias = bias,
                               .y = scan.terms,
                               .y_down = scan.terms_down};
  nnacl_pack_step_weights(call, &scan.product);
  if (!running(call)) return;
  run_scan(call, &scan);
  if (!args->every_step) copy_rows(y, units, scan.hidden, scan.state_down, args->batch, units);
}

static void forward_cell(const Scan *scan, size_t row, size_t step) {
  const recurrent_arguments *args = scan->arguments;
  const size_t units = args->units, at = row * args->length + step;
  const CellStep cell = {units,
                         args->projected.data + at * scan->width,
                         scan->terms + row * scan->terms_down,
                         scan->hidden + row * scan->state_down,
                         scan->memory + row * scan->state_down,
                         row_of(args->gates.data, at, scan->width),
                         row_of(args->inner.data, at, units)};
  float *y = args->every_step ? args->y.data + at * units : NULL;
  float *previous = row_of(args->previous.data, at, units);
  if (!is_real(scan, row, step)) {
    clear(y, units), clear(previous, units);
    clear(cell.gates, scan->width), clear(cell.inner, units);
    return;
  }
  keep(previous, cell.hidden, units);
  scan->product.kernels->recurrent->step[args->cell](&cell);
  keep(y, cell.hidden, units);
}

// `drecurrent` is the gradient of the product with `weight`, which for an LSTM is `dprojected`
// again.
#define RECURRENT_GRAD(X)  \
  SCAN(X)                  \
  X(Floats, dy)            \
  X(Floats, gates)         \
  X(Floats, inner)         \
  X(Floats, previous)      \
  X(FloatsOut, dprojected) \
  X(OptionalFloatsOut, drecurrent)

static void backward_cell(const Scan *scan, size_t row, size_t step);

OPERATION(recurrent_grad, RECURRENT_GRAD) {
  Scan scan = checked_scan(call, GATHER(ScanSettings, SCAN), args);
  const size_t units = args->units;
  const float *dy = BUFFER(dy, scan.y_length);
  const float *previous = BUFFER(previous, scan.state_length);
  (void)BUFFER(dprojected, scan.gate_length);  // mostly the gates' own memory
  scan.arrays[0] = (Steps){BUFFER(gates, scan.gate_length), scan.width};
  scan.arrays[1] = (Steps){BUFFER(inner, scan.state_length), units};
  scan.arrays[2] = (Steps){args->every_step ? dy : NULL, units};
  scan.arrays[3] = (Steps){args->cell == CELL_GRU ? previous : NULL, units};
  scan.arrays[4] = (Steps){BUFFER(drecurrent, scan.gate_length), scan.width};
  if (call->status != NNACL_OK || args->batch == 0) return;
  make_state(call, &scan);
  scan.backward = true;
  scan.do_cell = backward_cell;
  scan.product = (StepProduct){.kernels = call->kernels,
                               .depth = scan.width,
                               .columns = units,
                               .a = {scan.terms, scan.terms_down, 1},
                               .b = {args->weight.data, 1, scan.width},
                               .addend = scan.hidden,
                               .y = scan.hidden,
                               .y_down = scan.state_down};
  nnacl_pack_step_weights(call, &scan.product);
  if (!running(call)) return;
  if (!args->every_step) copy_rows(scan.hidden, scan.state_down, dy, units, args->batch, units);
  run_scan(call, &scan);
}

static void backward_cell(const Scan *scan, size_t row, size_t step) {
  const recurrent_grad_arguments *args = scan->arguments;
  const size_t units = args->units, at = row * args->length + step;
  const CellGradStep cell = {units,
                             args->gates.data + at * scan->width,
                             args->inner.data + at * units,
                             args->previous.data + at * units,
                             args->every_step ? args->dy.data + at * units : NULL,
                             scan->hidden + row * scan->state_down,
                             scan->memory + row * scan->state_down,
                             args->dprojected.data + at * scan->width,
                             scan->terms + row * scan->terms_down};
  if (is_real(scan, row, step)) {
    scan->product.kernels->recurrent->step_grad[args->cell](&cell);
  } else {
    clear(cell.dprojected, scan->width), clear(cell.drecurrent, scan->width);
  }
  keep(row_of(args->drecurrent.data, at, scan->width), cell.drecurrent, scan->width);
}
