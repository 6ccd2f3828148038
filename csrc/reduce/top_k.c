// The places of each row's largest or smallest values.
#include "net/operations.h"

// The best comes first, and so does the first of equal values. NaN is larger than all numbers.
#define TOP_K(X)     \
  X(Flag, integers)  \
  X(Flag, largest)   \
  X(size_t, rows)    \
  X(size_t, columns) \
  X(size_t, count)   \
  X(Words, x)        \
  X(IntegersOut, places)

static RangeFunction rank_rows;

OPERATION(top_k, TOP_K) {
  (void)BUFFER(x, size_mul(args->rows, args->columns));
  (void)BUFFER(places, size_mul(args->rows, args->count));
  if (!require(call, args->count <= args->columns && args->columns <= INT32_MAX)) return;
  if (args->places.length == 0) return;
  const size_t cycles = 4 * args->columns + 60 * args->count;
  nnacl_parallel(call, (Job){rank_rows, args, args->rows, cycles, 2 * args->count});
}

// A better value has a larger merit. The low half holds the place, so no two are equal.
static inline uint64_t merit(const top_k_arguments *is, const float *row, size_t place) {
  const uint32_t sign = 1u << 31, infinity = 0x7f800000;
  uint32_t word;
  memcpy(&word, row + place, sizeof word);
  const uint32_t size = word & ~sign;
  const uint32_t of_float = size > infinity ? UINT32_MAX : word & sign ? sign - size : sign + size;
  const uint32_t order = is->integers ? word ^ sign : of_float;
  return (uint64_t)(is->largest ? order : ~order) << 32 | (uint32_t)~place;
}

// Puts `entry` in the place of the root of a heap, which has its least entry there.
static void replace_least(uint64_t *heap, size_t count, uint64_t entry) {
  size_t at = 0;
  for (size_t child = 1; child < count; at = child, child = 2 * child + 1) {
    child += child + 1 < count && heap[child + 1] < heap[child];
    if (entry <= heap[child]) break;
    heap[at] = heap[child];
  }
  heap[at] = entry;
}

static void rank_rows(const void *context, size_t begin, size_t end, float *workspace) {
  const top_k_arguments is = *(const top_k_arguments *)context;
  uint64_t *heap = (uint64_t *)workspace;
  for (size_t row = begin; row < end; row++) {
    memset(heap, 0, is.count * sizeof *heap);  // which is below every merit
    for (size_t place = 0; place < is.columns; place++) {
      const uint64_t entry = merit(&is, is.x.data + row * is.columns, place);
      if (entry > heap[0]) replace_least(heap, is.count, entry);
    }
    for (size_t left = is.count; left-- > 0;) {
      is.places.data[row * is.count + left] = (int32_t)~(uint32_t)heap[0];
      replace_least(heap, left, heap[left]);
    }
  }
}
