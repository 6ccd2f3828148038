// Rows picked by index, and their gradient.
#include "index/kernels.h"

#include <string.h>

#include "simd/prefetch.h"
#include "simd/vector.h"

enum { ROWS_AHEAD = 4, INDICES_AT_ONCE = 256 };

// The lanes past the end are 0, and must not count.
static bool all_between(const int32_t *indices, size_t count, int32_t lowest, int32_t highest) {
  ivec outside = {0};
  EACH_VECTOR(i, n, count, {
    ivec index = (ivec)vec_load_n((const float *)indices + i, n);
    outside |= ((index < lowest) | (index > highest)) & vec_first_lanes(n);
  });
  return !vec_any(outside);
}

INLINE size_t row_of(const Lookup *lookup, size_t i) {
  ptrdiff_t index = lookup->indices[i];
  return (size_t)index + (index < 0 ? lookup->size : 0);
}

INLINE void take_rows(const bool single, const Lookup lookup, const float *x, float *y, Span rows,
                      Span columns) {
  const size_t inner = single ? 1 : lookup.inner;
  size_t table = rows.first / lookup.count, i = rows.first % lookup.count;
  for (size_t row = rows.first, end = row + rows.count; row < end; table++, i = 0) {
    const float *from = x + table * lookup.size * inner + columns.first;
    for (size_t stop = size_min(lookup.count, i + (end - row)); i < stop; i++, row++) {
      const float *source = from + row_of(&lookup, i) * inner;
      float *destination = y + row * inner + columns.first;
      if (single) {
        *destination = *source;
        continue;
      }
      const float *later = from + row_of(&lookup, size_min(i + ROWS_AHEAD, stop - 1)) * inner;
      EACH_VECTOR(c, n, columns.count, {
        prefetch_ahead(later, c);
        vec_store_n(destination + c, vec_load_n(source + c, n), n);
      });
    }
  }
}

static void take(const Lookup *lookup, const float *x, float *y, Span rows, Span columns) {
  if (lookup->inner == 1) {
    take_rows(true, *lookup, x, y, rows, columns);
  } else {
    take_rows(false, *lookup, x, y, rows, columns);
  }
}

INLINE void start_sums(const float *addend, float *dx, size_t at, size_t length) {
  if (addend) {
    memcpy(dx + at, addend + at, length * sizeof(float));
  } else {
    memset(dx + at, 0, length * sizeof(float));
  }
}

static void take_grad(const Lookup *all, const float *dy, const float *addend, float *dx, Span rows,
                      Span columns) {
  const Lookup lookup = *all;
  if (addend != dx && columns.count == lookup.inner) {
    start_sums(addend, dx, rows.first * lookup.inner, rows.count * lookup.inner);
  } else if (addend != dx) {
    for (size_t row = rows.first; row < rows.first + rows.count; row++)
      start_sums(addend, dx, row * lookup.inner + columns.first, columns.count);
  }
  if (lookup.inner == 1 && rows.count == lookup.size) {
    for (size_t i = 0; i < lookup.count; i++) dx[row_of(&lookup, i)] += dy[i];
    return;
  }
  for (size_t i = 0; i < lookup.count;) {
    // A branch on each index would be mispredicted, so those in these rows are listed first.
    size_t own[INDICES_AT_ONCE], found = 0;
    for (size_t end = size_min(i + INDICES_AT_ONCE, lookup.count); i < end; i++) {
      own[found] = i;
      found += row_of(&lookup, i) - rows.first < rows.count;
    }
    for (size_t j = 0; j < found; j++) {
      const float *terms = dy + own[j] * lookup.inner + columns.first;
      float *sums = dx + row_of(&lookup, own[j]) * lookup.inner + columns.first;
      EACH_VECTOR(c, n, columns.count,
                  vec_store_n(sums + c, vec_load_n(sums + c, n) + vec_load_n(terms + c, n), n));
    }
  }
}

DEFINE_KERNELS(index) = {all_between, take, take_grad};
