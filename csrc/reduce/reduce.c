// Sums, maxima and minima over the rows of each sample. Every cut depends on the shapes alone.
#include "copy/copy.h"
#include "net/operations.h"
#include "norm/sum.h"
#include "reduce/kernels.h"

enum {
  WANTED_TASKS = 32,
  FEWEST_ROWS = 64,  // in a chunk: fewer would cost as much to combine as to reduce
  FEWEST_TERMS = 8192,
  WIDEST_STRIP = 1024,
  MOST_ROWS = 4096,  // more would let rounding errors grow
  NARROW = 16,       // columns, whose results stay in a register or a few
};

typedef struct {
  const Kernels *kernels;
  Reduction all;
  size_t chunks, strips, strip_length;
} Reducer;

static void reduce_samples(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Reducer *job = context;
  Reduction part = job->all;
  part.x += begin * part.rows * part.stride;
  part.y += begin * part.stride;
  part.samples = end - begin;
  job->kernels->reduce->reduce(&part);
}

static void reduce_pieces(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Reducer *job = context;
  for (size_t task = begin; task < end; task++) {
    Reduction part = job->all;
    size_t chunk = task / job->strips, sample = chunk / job->chunks;
    Span rows = nth_share(part.rows, job->chunks, chunk % job->chunks);
    Span columns = nth_piece(part.columns, job->strip_length, task % job->strips);
    part.x += (sample * part.rows + rows.first) * part.stride + columns.first;
    part.y += chunk * part.stride + columns.first;
    part.samples = 1;
    part.rows = rows.count;
    part.columns = columns.count;
    job->kernels->reduce->reduce(&part);
  }
}

static void reduce(Call *call, Reduction all) {
  size_t strip_length = even_piece(all.columns, WIDEST_STRIP, 16);
  size_t strips = divide_up(all.columns, strip_length);
  size_t chunks = size_clamp(all.rows / size_max(FEWEST_ROWS, FEWEST_TERMS / all.columns), 1,
                             divide_up(WANTED_TASKS, all.samples * strips));
  chunks = size_max(chunks, all.rows / MOST_ROWS);
  Reducer job = {call->kernels, all, chunks, strips, strip_length};
  if (chunks > 1) job.all.y = nnacl_scratch(call, size_mul3(all.samples, chunks, all.columns));
  size_t cycles = 4 + all.rows / chunks * (all.columns == 1 ? 1 : strip_length) / 4;
  nnacl_parallel(call, (Job){chunks * strips == 1 ? reduce_samples : reduce_pieces, &job,
                             all.samples * chunks * strips, cycles, 0});
  if (chunks == 1) return;
  all.x = job.all.y;
  all.rows = chunks;
  reduce(call, all);
}

// The sum of no rows is 0, and they have no maximum or minimum. Integer sums wrap.
#define REDUCE(X)     \
  X(ReduceKind, kind) \
  X(Flag, integers)   \
  X(size_t, samples)  \
  X(size_t, rows)     \
  X(size_t, columns)  \
  X(Words, x)         \
  X(WordsOut, y)
OPERATION(reduce, REDUCE) {
  size_t samples = args->samples, rows = args->rows, columns = args->columns;
  size_t results = size_mul(samples, columns);
  const float *x = BUFFER(x, size_mul(results, rows));
  float *y = BUFFER(y, results);
  bool sum = args->kind == REDUCE_SUM;
  if (results == 0 || !require(call, sum || rows > 0)) return;
  if (rows == 0) {
    nnacl_copy(call, NULL, y, results);
  } else if (sum && !args->integers && rows > FEWEST_ROWS && columns > NARROW) {
    nnacl_sum_columns(call, (ColumnTerms){.x = x, .rows = rows, .columns = columns}, samples, y);
  } else {
    reduce(call, (Reduction){args->kind, args->integers, x, y, samples, rows, columns, columns});
  }
}
