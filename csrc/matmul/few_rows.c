// The product of a few rows with a matrix, whose time is that of reading the matrix once.
#include "base/split.h"
#include "matmul/compact.h"
#include "matmul/compact_kernels.h"
#include "net/operations.h"

enum {
  SHORTEST_CHUNK = 128,  // of the depth, or adding the chunks would cost too much
  MOST_CHUNKS = 16,
  CACHED_SUMS = 6144,  // fit in the first-level cache
  COLUMN_UNIT = 256,   // shorter runs of memory are slow to read
  BYTES_PER_CYCLE = 4,
  TASK_CYCLES = 1000,
  RUN_CYCLES = 100,  // to start on a row of b, if a task has only a part of each
};

typedef struct {
  const Kernels *kernels;
  FewRows all;
  Split split;
  const float *scales;
  Epilogue epilogue;
  float *y;
} Tasks;

static void multiply_tasks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Tasks *job = context;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    const Span columns = part.columns;
    FewRows own = job->all;
    own.b += columns.first * (own.transposed ? own.b_apart : own.width);
    own.sums += part.grid * own.rows * own.sums_apart + columns.first;
    own.chunk = part.grid, own.columns = columns.count;
    job->kernels->compact->multiply_few_rows(&own);
  }
}

static void finish_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Tasks *job = context;
  const FewRows *all = &job->all;
  for (size_t row = begin; row < end; row++) {
    const Epilogue epilogue = epilogue_at(job->epilogue, 0, row * all->columns);
    job->kernels->compact->finish_row(all->sums + row * all->sums_apart, all->chunks,
                                      all->rows * all->sums_apart, job->scales, &epilogue,
                                      job->y + row * all->columns, all->columns);
  }
}

// Threads take whole rows of b, which lie together. Where those are steps of the depth, this
// settles the order of the sums, so it looks at nothing but the shape.
static size_t depth_chunks(const FewRows *all) {
  size_t chunks = 1;
  while (!all->transposed && chunks < MOST_CHUNKS && 2 * chunks * SHORTEST_CHUNK <= all->depth)
    chunks *= 2;
  return chunks;
}

// y = clamp(a @ b + bias + addend), where b is floats or a compact matrix, as it is or transposed.
// Scales belong to the columns of y. A row's bits do not depend on the other rows.
#define FEW_ROWS_MATMUL(X)  \
  COMPACT(X)                \
  X(size_t, rows)           \
  X(size_t, depth)          \
  X(size_t, columns)        \
  X(Flag, transposed)       \
  X(Clamp, clamp)           \
  X(Floats, a)              \
  X(OptionalFloats, b)      \
  X(OptionalFloats, bias)   \
  X(OptionalFloats, addend) \
  X(FloatsOut, y)
OPERATION(few_rows_matmul, FEW_ROWS_MATMUL) {
  const size_t rows = args->rows, depth = args->depth, columns = args->columns;
  const size_t length = size_mul(rows, columns);
  const bool transposed = args->transposed;
  const Compact compact =
      compact_matrix(call, &GATHER(CompactArguments, COMPACT), transposed ? columns : depth,
                     transposed ? depth : columns);
  const float *floats = BUFFER(b, size_mul(depth, columns));
  const size_t width = floats ? sizeof(float) : compact.scales ? 1 : 2;
  Tasks job = {.kernels = call->kernels,
               .all = {.a = BUFFER(a, size_mul(rows, depth)),
                       .b = floats ? (const void *)floats : compact.elements,
                       .rows = rows,
                       .depth = depth,
                       .columns = columns,
                       .a_apart = depth,
                       .b_apart = size_mul(compact.columns, width),
                       .sums_apart = round_up(columns, 16),
                       .width = width,
                       .transposed = transposed},
               .scales = compact.scales,
               .epilogue = {BUFFER(bias, columns), BUFFER(addend, length), args->clamp},
               .y = BUFFER(y, length)};
  require(call, !compact.scales || (!floats && compact.scales_by_row == transposed));
  if (!require(call, !floats != !compact.elements && depth > 0) || length == 0) return;
  const size_t chunks = job.all.chunks = depth_chunks(&job.all);
  job.all.sums = nnacl_scratch(call, size_mul3(chunks, rows, job.all.sums_apart));
  const size_t most = size_max(CACHED_SUMS / rows / COLUMN_UNIT, 1) * COLUMN_UNIT;
  const double weight_cycles =
      (double)width / BYTES_PER_CYCLE + (double)rows / 2 / (double)call->kernels->lanes;
  const Side side = {columns, size_min(columns, most), COLUMN_UNIT, 0};
  const double steps = (double)(depth / chunks);
  job.split = nnacl_split(call, (Work){chunks, UNCUT_SIDE, side, steps * weight_cycles,
                                       TASK_CYCLES + (transposed ? 0 : steps * RUN_CYCLES)});
  nnacl_parallel(call, split_job(multiply_tasks, &job, &job.split, 0));
  nnacl_parallel(call, (Job){finish_rows, &job, rows, 20 + chunks * columns / 4, 0});
}
