// Running sums down the rows of each sample.
#include "net/operations.h"

enum { STRIP_COLUMNS = 64 };

// Floats are summed as doubles, so that a long axis loses nothing. Integer sums wrap. With
// `reverse` the sums start at the last row. y may be x.
#define CUMULATIVE_SUM(X) \
  X(Flag, integers)       \
  X(Flag, reverse)        \
  X(size_t, samples)      \
  X(size_t, rows)         \
  X(size_t, columns)      \
  X(Words, x)             \
  X(WordsOut, y)

static RangeFunction sum_strips;

OPERATION(cumulative_sum, CUMULATIVE_SUM) {
  const size_t length = size_mul3(args->samples, args->rows, args->columns);
  (void)BUFFER(x, length), (void)BUFFER(y, length);
  if (call->status != NNACL_OK || length == 0) return;
  const size_t strips = args->samples * divide_up(args->columns, STRIP_COLUMNS);
  const size_t cycles = args->rows * (8 + 2 * size_min(args->columns, STRIP_COLUMNS));
  nnacl_parallel(call, (Job){sum_strips, args, strips, cycles, 0});
}

static void sum_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const cumulative_sum_arguments is = *(const cumulative_sum_arguments *)context;
  const size_t strips = divide_up(is.columns, STRIP_COLUMNS);
  for (size_t task = begin; task < end; task++) {
    const Span columns = nth_piece(is.columns, STRIP_COLUMNS, task % strips);
    double sums[STRIP_COLUMNS];
    uint32_t counts[STRIP_COLUMNS];
    for (size_t i = 0; i < columns.count; i++) sums[i] = counts[i] = 0;
    for (size_t turn = 0; turn < is.rows; turn++) {
      const size_t row = task / strips * is.rows + (is.reverse ? is.rows - 1 - turn : turn);
      const float *x = is.x.data + row * is.columns + columns.first;
      float *y = is.y.data + row * is.columns + columns.first;
      for (size_t i = 0; i < columns.count; i++) {
        if (is.integers) {
          ((uint32_t *)y)[i] = counts[i] += ((const uint32_t *)x)[i];
        } else {
          y[i] = (float)(sums[i] += x[i]);
        }
      }
    }
  }
}
