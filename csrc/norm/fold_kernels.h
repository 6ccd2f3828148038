// Rows of a few channels would leave lanes empty. Where they follow on, several are taken as one
// row of whole vectors, with each channel's values repeated to match.
#pragma once

#include "base/size.h"
#include "norm/kernels.h"
#include "simd/vector.h"

enum {
  MOST_MAPPED_CHANNELS = 31,
  // Threads never cut so few, so the order of their sums depends on the shape alone.
  MOST_SUMMED_CHANNELS = (PANEL < 16 ? PANEL : 16) - 1,
  FOLDED_FLOATS = (MOST_MAPPED_CHANNELS + 1) * LANES,
  FEWEST_FOLDED_ROWS = 4,
};

typedef struct {
  Extent folded, rest;
  size_t floats;  // in all the folded rows; 0 if folding would not pay
} Fold;

INLINE Fold fold_rows(Extent e, size_t most_channels) {
  if (e.channels != e.stride || e.channels > most_channels || e.channels % LANES == 0)
    return (Fold){.rest = e};
  const size_t times = (size_t)LANES >> __builtin_ctzl(e.channels), width = times * e.channels;
  if (e.rows < FEWEST_FOLDED_ROWS * times) return (Fold){.rest = e};
  return (Fold){{e.rows / times, width, width},
                {e.rows % times, e.channels, e.channels},
                e.rows / times * width};
}

// NULL stays NULL.
INLINE const float *repeated(const Fold *f, const float *values, float room[FOLDED_FLOATS]) {
  if (!values) return NULL;
  for (size_t at = 0; at < f->folded.channels; at += f->rest.channels)
    EACH_VECTOR(c, n, f->rest.channels, vec_store(room + at + c, vec_load_n(values + c, n)));
  return room;
}

INLINE Affine repeated_affine(const Fold *f, const Affine *a, float room[3][FOLDED_FLOATS]) {
  return (Affine){repeated(f, a->mean, room[0]), repeated(f, a->scale, room[1]),
                  repeated(f, a->shift, room[2]), a->clamp};
}

INLINE void add_folded_sums(const Fold *f, const float *folded, float *sums) {
  EACH_VECTOR(c, n, f->rest.channels, {
    vec sum = vec_load_n(sums + c, n);
    for (size_t at = c; at < f->folded.channels; at += f->rest.channels)
      sum += vec_load_n(folded + at, n);
    vec_store_n(sums + c, sum, n);
  });
}
