// Direct convolution works on one block of output pixels at a time. It reads the source under the
// block in place, or from a small zero-bordered copy where the block touches the padding or
// the source has a norm, or a norm's or a pool's gradient, to apply.
#pragma once

#include "sweep/sweep.h"

// An axis in slices of whole units, as even as can be.
typedef struct {
  size_t length, unit, units, slices;
} Slicing;

// A block is part of a row, whole rows or whole images, so its pixels are consecutive.
typedef struct {
  Slicing batch, down, across;
  size_t images, rows, columns, pixels;  // of the largest
  size_t blocks;
} Blocking;

typedef struct {
  Span images, rows, columns;
  size_t pixels;
} Block;

// The source under a block, and the distances in it.
typedef struct {
  const float *data;
  size_t image, row, pixel;
} Patch;

Blocking nnacl_blocking(const Sweep *sweep, size_t wanted_pixels);
// Up to half as many blocks again, or a third fewer, where threads can then share them evenly.
Blocking nnacl_round_blocking(const Sweep *sweep, size_t wanted_pixels);
// Taller if need be, so that no window of the sweep's pool lies in two blocks.
Blocking nnacl_whole_windows(const Sweep *sweep, Blocking blocking);
Block nnacl_nth_block(const Blocking *blocking, size_t index);

static inline size_t block_dest_offset(const Sweep *sweep, const Block *block) {
  return sweep_dest_offset(sweep, block->images.first, block->rows.first, block->columns.first);
}

static inline Span block_pixels(const Sweep *forward, const Block *block) {
  return (Span){block_dest_offset(forward, block) / forward->dest_c, block->pixels};
}

// A copy of the source under a block, and the part of it that is no padding.
typedef struct {
  size_t floats, image, row;
  size_t first, source_first;  // where that part starts, in the copy and in the source
  size_t rows, columns;
} PatchLayout;

PatchLayout nnacl_patch_layout(const Sweep *sweep, const Block *block, size_t channels);

static inline size_t copied_patch_floats(const Sweep *s, const Blocking *b, size_t channels) {
  return size_mul4(b->images, axis_reach(&s->h, b->rows), axis_reach(&s->w, b->columns), channels);
}

// None, if no block needs a copy.
size_t nnacl_patch_floats(const Sweep *sweep, const Blocking *blocking, size_t channels);
Patch nnacl_patch(const Kernels *kernels, const Sweep *sweep, const Block *block,
                  const float *source, Span channels, float *copy);

// Whether a product may take a patch's pixels for the rows of its b as they lie. They must be whole
// vectors, within cache lines, and not so far apart that a panel crowds a few sets of the cache.
static inline bool serves_unpacked(const Kernels *kernels, const Patch *patch, size_t channels) {
  const size_t lanes = kernels->lanes;
  const bool is_crowded = patch->pixel > kernels->panel && patch->pixel % (2 * kernels->panel) == 0;
  return channels % lanes == 0 && patch->pixel % lanes == 0 && !is_crowded &&
         (uintptr_t)patch->data % (lanes * sizeof(float)) == 0;
}

// The stretches of the source and of the result that a block is the first to touch, if it exists.
Upcoming nnacl_upcoming_source(const Sweep *sweep, const Blocking *blocking, size_t block,
                               const float *source);
Upcoming nnacl_upcoming_dest(const Sweep *sweep, const Blocking *blocking, size_t block,
                             const float *dest);

// The offset tables of a Product.
void nnacl_window_offsets(const Sweep *sweep, const Block *block, const Patch *patch,
                          size_t *offsets);
void nnacl_tap_offsets(const Sweep *sweep, const Patch *patch, Span steps, size_t *offsets);
void nnacl_dest_offsets(const Sweep *sweep, const Block *block, size_t *offsets);

// Two at a time, since compilers leave this loop scalar at -O2.
static inline void strided_offsets(size_t first, size_t stride, size_t count, size_t *offsets) {
  typedef size_t Pair
      __attribute__((vector_size(2 * sizeof(size_t)), aligned(sizeof(size_t)), may_alias));
  Pair pair = {first, first + stride};
  size_t i = 0;
  for (; i + 2 <= count; i += 2, pair += 2 * stride) *(Pair *)(offsets + i) = pair;
  if (i < count) offsets[i] = pair[0];
}
