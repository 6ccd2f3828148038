// Kernels that jump around in memory defeat the CPU's own prefetcher, so they ask ahead.
#pragma once

#include "base/size.h"
#include "base/upcoming.h"
#include "simd/inline.h"

enum { LINE_FLOATS = 16 };

// The memory that is asked for need not exist, so its address is no sum of pointers.
INLINE const void *bytes_on(const void *p, size_t bytes) {
  return (const void *)((uintptr_t)p + bytes);
}

// Asks for the line `distance` floats on.
INLINE void prefetch_ahead(const float *p, size_t distance) {
  __builtin_prefetch(bytes_on(p, distance * sizeof(float)));
}

// Asks for `length` floats, `distance` on. They go to the second-level cache, since runs that lie
// far apart would crowd a few sets of the first.
INLINE void prefetch_run(const float *p, size_t distance, const size_t length) {
  UNROLL for (size_t i = 0; i < length; i += LINE_FLOATS)
      __builtin_prefetch(bytes_on(p, (distance + i) * sizeof(float)), 0, 2);
}

// For a loop that goes through long arrays, and computes too much for the CPU's own prefetcher to
// get ahead of it.
INLINE void prefetch_stream(const float *p) { prefetch_run(p, 1024, 1); }

// Spreads two stretches of upcoming memory over a kernel's tiles.
typedef struct {
  const float *next[2];
  size_t left[2], per_tile[2];  // cache lines
} Prefetcher;

INLINE Prefetcher start_prefetching(const Upcoming memory[2], size_t tiles) {
  Prefetcher p;
  UNROLL for (int i = 0; i < 2; i++) {
    p.next[i] = memory[i].data;
    p.left[i] = memory[i].length / LINE_FLOATS;
    p.per_tile[i] = p.left[i] ? divide_up(p.left[i], size_max(tiles, 1)) : 0;
  }
  return p;
}

INLINE void prefetch_some(Prefetcher *p) {
  UNROLL for (int i = 0; i < 2; i++) {
    if (p->left[i] == 0) continue;
    size_t lines = size_min(p->left[i], p->per_tile[i]);
    p->left[i] -= lines;
    for (; lines > 0; lines--, p->next[i] += LINE_FLOATS) __builtin_prefetch(p->next[i], 0, 2);
  }
}
