// Gathers and scatters along the middle axis of `outer` tables of `size` rows and `inner` columns.
// Unlike in index.c, each table and each column may have indices of its own.
#include "base/split.h"
#include "index/index.h"
#include "net/operations.h"

enum { NARROWEST_STRIP = 16 };

// The indices are (outer or 1, count, inner or 1), as the flags say.
#define ALONG(X)       \
  X(size_t, outer)     \
  X(size_t, size)      \
  X(size_t, count)     \
  X(size_t, inner)     \
  X(Flag, by_table)    \
  X(Flag, by_column)   \
  X(Integers, indices) \
  X(Words, x)          \
  X(WordsOut, y)

typedef struct {
  ALONG(DECLARE_ARGUMENT)
} AlongArguments;

typedef enum { GATHER_WORDS, PUT_WORDS, ADD_FLOATS, ADD_INTEGERS } Move;

typedef struct {
  AlongArguments is;
  Move move;
  const float *values;
  Split split;
} Along;

static inline void move_run(Move move, const float *from, float *to, size_t length) {
  if (move == ADD_FLOATS) {
    for (size_t i = 0; i < length; i++) to[i] += from[i];
  } else if (move == ADD_INTEGERS) {
    for (size_t i = 0; i < length; i++) ((uint32_t *)to)[i] += ((const uint32_t *)from)[i];
  } else if (length == 1) {
    memmove(to, from, sizeof(float));
  } else {
    memmove(to, from, length * sizeof(float));
  }
}

// A column of a table belongs to one task, which goes through its indices in order.
static void move_columns(const Along *job, size_t table, Span columns) {
  const AlongArguments is = job->is;
  const size_t width = is.by_column ? is.inner : 1, run = is.by_column ? 1 : columns.count;
  const size_t first_row = table * is.size;
  for (size_t row = 0; job->move != GATHER_WORDS && is.x.data != is.y.data && row < is.size;
       row++) {
    const size_t at = (first_row + row) * is.inner + columns.first;
    move_run(PUT_WORDS, is.x.data + at, is.y.data + at, columns.count);
  }
  for (size_t i = 0; i < is.count; i++) {
    const int32_t *indices = is.indices.data + (table * is.by_table * is.count + i) * width;
    for (size_t column = columns.first; column < columns.first + columns.count; column += run) {
      const ptrdiff_t index = indices[column * is.by_column];
      const size_t row = (size_t)index + (index < 0 ? is.size : 0);
      if (row >= is.size) continue;  // only if a faulty program lets y overlap the indices
      const size_t picked = (first_row + row) * is.inner + column;
      const size_t listed = (table * is.count + i) * is.inner + column;
      if (job->move == GATHER_WORDS) {
        move_run(PUT_WORDS, is.x.data + picked, is.y.data + listed, run);
      } else {
        move_run(job->move, job->values + listed, is.y.data + picked, run);
      }
    }
  }
}

static void along_tasks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Along *job = context;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    move_columns(job, part.grid, part.rows);
  }
}

static void move_along(Call *call, const AlongArguments *args, Move move, const float *values) {
  const size_t outer = args->outer, size = args->size, count = args->count, inner = args->inner;
  const size_t listed = size_mul3(args->by_table ? outer : 1, count, args->by_column ? inner : 1);
  const Lookup lookup = {BUFFER(indices, listed), size, listed, inner};
  (void)BUFFER(x, size_mul3(outer, size, inner));
  (void)BUFFER(y, size_mul3(outer, move == GATHER_WORDS ? count : size, inner));
  if (!nnacl_check_indices(call, &lookup, false) || args->y.length == 0) return;
  const double cycles = (double)count * (args->by_column ? 4 : 0.5) + (double)size / 4;
  Along job = {*args, move, values,
               split_side(call, outer, (Side){inner, inner, NARROWEST_STRIP, cycles},
                          20 + 8 * (double)count)};
  nnacl_parallel(call, split_job(along_tasks, &job, &job.split, 0));
}

OPERATION(gather, ALONG) { move_along(call, &GATHER(AlongArguments, ALONG), GATHER_WORDS, NULL); }

// y is x, whose memory it may be, with the values added or put in. Of equal indices the last wins.
#define SCATTER(X)  \
  ALONG(X)          \
  X(Flag, adds)     \
  X(Flag, integers) \
  X(Words, values)
OPERATION(scatter, SCATTER) {
  const float *values = BUFFER(values, size_mul3(args->outer, args->count, args->inner));
  const Move sum = args->integers ? ADD_INTEGERS : ADD_FLOATS;
  move_along(call, &GATHER(AlongArguments, ALONG), args->adds ? sum : PUT_WORDS, values);
}
