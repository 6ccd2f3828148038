// A block's source, copied one strip of channels at a time, with its padding and any norm applied.
// The copy stays in the first-level cache, and its pixels lie a constant distance apart.
#pragma once

#include "depthwise/kernels.h"
#include "norm/moments.h"
#include "sweep/patch.h"

enum {
  STRIP_BLOCK_FLOATS = 16384,  // of x
  ROWS_PER_BORDER_ROW = 4,     // of x at least, since two blocks copy each row on their border
  FEWEST_STRIP_PIXELS = 36,    // that repay loading a strip's weights
};

static inline size_t strip_block_pixels(const Sweep *forward) {
  const size_t floats =
      size_mul3(size_max(forward->dest_c, STRIP_CHANNELS), forward->h.stride, forward->w.stride);
  const size_t in_rows =
      size_mul3(ROWS_PER_BORDER_ROW, forward->h.taps - 1, forward->w.count) / forward->h.stride;
  return size_clamp(size_max(STRIP_BLOCK_FLOATS / floats, in_rows), FEWEST_STRIP_PIXELS,
                    MOST_PART_ROWS);
}

static inline size_t strip_floats(const Sweep *s, const Blocking *blocking) {
  return copied_patch_floats(s, blocking, STRIP_CHANNELS);
}

// Writes the padding, which all strips share. `copied` says how the copy's pixels lie.
static inline Gathering start_gathering(const Sweep *s, const Block *block, const float *source,
                                        float *copy, Patch *copied) {
  const PatchLayout layout = nnacl_patch_layout(s, block, STRIP_CHANNELS);
  memset(copy, 0, layout.floats * sizeof(float));
  *copied = (Patch){copy, layout.image, layout.row, STRIP_CHANNELS};
  const size_t source_row = s->w.source * s->source_c;
  return (Gathering){.source = source,
                     .first = layout.source_first,
                     .copy = copy + layout.first,
                     .norm = s->source_norm,
                     .grad = s->source_norm_grad,
                     .images = block->images.count,
                     .rows = layout.rows,
                     .columns = layout.columns,
                     .source_image = s->h.source * source_row,
                     .source_row = source_row,
                     .source_pixel = s->source_c,
                     .copy_image = layout.image,
                     .copy_row = layout.row};
}

// After a block's last strip comes the first of the next, which is about this far on in each array.
static inline Strip strip_at(Span channels, size_t done, size_t copied_floats, size_t floats) {
  const size_t left = channels.count - done;
  // The next strip's last float, as its first may lie in a line that this strip has brought.
  const size_t ahead = 2 * STRIP_CHANNELS - 1;
  return left > STRIP_CHANNELS
             ? (Strip){channels.first + done, STRIP_CHANNELS, ahead, ahead}
             : (Strip){channels.first + done, left, copied_floats - done, floats - done};
}
