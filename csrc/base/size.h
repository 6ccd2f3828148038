// Size arithmetic. Sums and products saturate, so one comparison at the end finds any overflow.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Leaves room to add a few sizes, count their bytes and take signed differences.
#define SIZE_LIMIT (SIZE_MAX / 32)

static inline size_t size_add(size_t a, size_t b) { return a > SIZE_MAX - b ? SIZE_MAX : a + b; }

static inline size_t size_mul(size_t a, size_t b) {
  size_t product;
  return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t size_mul3(size_t a, size_t b, size_t c) { return size_mul(size_mul(a, b), c); }

static inline size_t size_mul4(size_t a, size_t b, size_t c, size_t d) {
  return size_mul(size_mul3(a, b, c), d);
}

static inline size_t size_min(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t size_max(size_t a, size_t b) { return a > b ? a : b; }

static inline size_t size_clamp(size_t value, size_t low, size_t high) {
  return size_max(low, size_min(value, high));
}

static inline size_t divide_up(size_t a, size_t b) { return a / b + (a % b != 0); }
static inline size_t round_up(size_t a, size_t unit) { return size_mul(divide_up(a, unit), unit); }

// The piece length, a multiple of `unit`, that cuts `total` into even pieces of about `most`.
static inline size_t even_piece(size_t total, size_t most, size_t unit) {
  return round_up(divide_up(total, divide_up(total, most)), unit);
}

typedef struct {
  size_t first, count;
} Span;

// Piece `index` of [0, total) cut into pieces of `length`.
static inline Span nth_piece(size_t total, size_t length, size_t index) {
  return (Span){index * length, size_min(length, total - index * length)};
}

// Share `index` of [0, total) dealt evenly into `shares`.
static inline Span nth_share(size_t total, size_t shares, size_t index) {
  size_t each = total / shares, extra = total % shares;
  return (Span){index * each + size_min(index, extra), each + (index < extra)};
}

// The same, but longer and shorter shares alternate, so any run of them is as long as another.
// The longer come first, which leaves the shorter for other threads to take.
static inline Span nth_mixed_share(size_t total, size_t shares, size_t index) {
  const uint64_t before = (uint64_t)index * total + shares - 1;
  const size_t first = (size_t)(before / shares);
  return (Span){first, (size_t)((before + total) / shares) - first};
}

// The part of a span that lies below `end`.
static inline Span span_below(Span span, size_t end) {
  return (Span){span.first, size_min(span.count, end - size_min(end, span.first))};
}

// The i in [0, count) for which origin + i * step lies in [0, extent).
static inline Span span_inside(ptrdiff_t origin, size_t step, size_t count, size_t extent) {
  if (origin >= (ptrdiff_t)extent) return (Span){0, 0};
  size_t first = origin >= 0 ? 0 : divide_up((size_t)-origin, step);
  size_t end = size_min(count, divide_up((size_t)((ptrdiff_t)extent - origin), step));
  return first < end ? (Span){first, end - first} : (Span){0, 0};
}
