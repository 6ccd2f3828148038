// Rows never meet, so each task takes a few of them through the whole sequence and waits for
// nobody. Where the weights are large and the rows few, the threads share each step instead. Both
// ways give the same bits.
#include "recurrent/scan.h"

enum {
  TASK_ROWS = 48,  // at most, or their sums would leave the cache
  CACHED_WEIGHTS = 1 << 18,
  // With fewer rows, a thread waits for the weights longer than it multiplies by them.
  ROWS_FOR_CACHED_WEIGHTS = 4,
  ROWS_FOR_OTHER_WEIGHTS = 32,
  SHARED_STEP_CYCLES = 30000,  // a shorter step does not repay handing it over
  CYCLES_PER_GATE = 2,
};

// A scan takes its turns from 0 on, in whichever direction it goes through the steps.
static size_t step_of(const Scan *scan, size_t turn) {
  return scan->is.reverse != scan->backward ? scan->is.length - 1 - turn : turn;
}

// Without the masked rows at either end. In a batch that is sorted by length, none is left.
static Span real_rows(const Scan *scan, Span rows, size_t step) {
  while (rows.count && !is_real(scan, rows.first, step)) rows.first++, rows.count--;
  while (rows.count && !is_real(scan, rows.first + rows.count - 1, step)) rows.count--;
  return rows;
}

// The cells that come next would wait for their memory, so it is fetched during the product.
static void multiply(const Scan *scan, Span rows, Span blocks, size_t turn) {
  const size_t next = turn + scan->backward, length = scan->is.length;
  if (next == length && !scan->reaches_initial) return;
  Runs upcoming[MOST_ARRAYS + 1] = {0};
  const bool does_the_cells = blocks.count == column_blocks(&scan->product);
  for (size_t i = 0, count = 0; does_the_cells && next < length && i < MOST_ARRAYS; i++) {
    const Steps a = scan->arrays[i];
    const size_t steps = length + a.extra, at = rows.first * steps + step_of(scan, next);
    if (a.data)
      upcoming[count++] = (Runs){a.data + at * a.width, rows.count, a.width, steps * a.width};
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

void nnacl_run_scan(Call *call, Scan *scan) {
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
