#include "sweep/patch.h"

#include <string.h>

#include "copy/kernels.h"
#include "sweep/pooled.h"

enum {
  TILE_ROWS_MULTIPLE = 24,  // of every tile height
  SHORT_ROWS_MULTIPLE = 12,
  ROUND_COUNT = 16,  // which the usual thread counts divide
  AMPLE_BLOCKS = 128,
};

static Slicing sliced(size_t length, size_t most, size_t unit) {
  const size_t slices = divide_up(length, even_piece(length, most, unit));
  return (Slicing){length, unit, divide_up(length, unit), slices};
}

static Span nth_slice(const Slicing *s, size_t index) {
  if (s->slices == 1) return (Span){0, s->length};
  const Span units = nth_mixed_share(s->units, s->slices, index);
  return span_below((Span){units.first * s->unit, units.count * s->unit}, s->length);
}

static size_t longest_slice(const Slicing *s) {
  return size_min(s->length, divide_up(s->units, s->slices) * s->unit);
}

static Blocking counted(Blocking b) {
  b.images = longest_slice(&b.batch), b.rows = longest_slice(&b.down);
  b.columns = longest_slice(&b.across);
  b.pixels = b.images * b.rows * b.columns;
  b.blocks = b.batch.slices * b.down.slices * b.across.slices;
  return b;
}

Blocking nnacl_blocking(const Sweep *s, size_t wanted) {
  const size_t height = s->h.count, width = s->w.count;
  const size_t rows = divide_up(wanted, width), images = divide_up(wanted, height * width);
  return counted((Blocking){.batch = sliced(s->batch, images, 1),
                            .down = sliced(height, rows, 1),
                            .across = sliced(width, wanted, TILE_ROWS_MULTIPLE)});
}

static size_t round_count(size_t count) {
  if (count >= ROUND_COUNT) return (count + ROUND_COUNT / 2) / ROUND_COUNT * ROUND_COUNT;
  size_t power = 1;
  while (4 * power <= 3 * count) power *= 2;
  return power;
}

Blocking nnacl_round_blocking(const Sweep *s, size_t wanted) {
  Blocking b = nnacl_blocking(s, wanted);
  Slicing *cut = b.across.slices > 1 ? &b.across : b.down.slices > 1 ? &b.down : &b.batch;
  const size_t others = b.blocks / cut->slices, blocks = round_count(b.blocks);
  if (b.blocks >= AMPLE_BLOCKS || blocks % others) return b;
  const size_t unit = cut == &b.across ? SHORT_ROWS_MULTIPLE : 1;
  const Slicing round = {cut->length, unit, divide_up(cut->length, unit), blocks / others};
  // Some blocks would otherwise be half as large as the rest, and slow.
  if (round.units == round.slices || round.units >= 2 * round.slices) *cut = round;
  return counted(b);
}

Blocking nnacl_whole_windows(const Sweep *s, Blocking b) {
  b.down = sliced(s->h.count, b.rows, s->dest_pool->window_h);
  return counted(b);
}

Block nnacl_nth_block(const Blocking *b, size_t index) {
  const size_t line = index / b->across.slices;
  Block block = {.images = nth_slice(&b->batch, line / b->down.slices),
                 .rows = nth_slice(&b->down, line % b->down.slices),
                 .columns = nth_slice(&b->across, index % b->across.slices)};
  block.pixels = block.images.count * block.rows.count * block.columns.count;
  return block;
}

static bool stays_inside(const Axis *axis, Span positions) {
  ptrdiff_t start = axis_start(axis, positions.first);
  return start >= 0 && (size_t)start + axis_reach(axis, positions.count) <= axis->source;
}

static bool is_stored(const Sweep *s) {
  return !s->source_norm && !s->source_norm_grad && !s->source_pool;
}

size_t nnacl_patch_floats(const Sweep *s, const Blocking *b, size_t channels) {
  if (is_stored(s) && stays_inside(&s->h, (Span){0, s->h.count}) &&
      stays_inside(&s->w, (Span){0, s->w.count}))
    return 0;
  return copied_patch_floats(s, b, channels);
}

static void copy_pixels(const Kernels *kernels, const Sweep *s, const float *source, size_t at,
                        size_t pixels, Span channels, float *copy) {
  const NormGrad *grad = s->source_norm_grad;
  const Extent extent = {pixels, channels.count, s->source_c};
  const size_t c = channels.first;
  if (s->source_norm) {
    const Affine part = affine_from(s->source_norm, c);
    kernels->norm->normalize(&part, source + at, NULL, copy, extent);
  } else if (grad) {
    const NormGrad part = {affine_from(&grad->affine, c), grad->slope + c, grad->offset + c,
                           grad->x + at};
    kernels->norm->normalize_grad(&part, source + at, copy, extent);
  } else if (s->source_pool) {
    nnacl_unpool_pixels(kernels, s->source_pool, source, (Span){at / s->source_c, pixels}, channels,
                        copy);
  } else if (channels.count == s->source_c) {
    memcpy(copy, source + at, pixels * channels.count * sizeof(float));
  } else {
    const ptrdiff_t count = (ptrdiff_t)channels.count;
    kernels->copy->copy(&(MatrixCopy){source + at, copy, (ptrdiff_t)pixels, count,
                                      (ptrdiff_t)s->source_c, 1, count, 1});
  }
}

// The zeros after one row or image also serve before the next.
static size_t shared_padding(Span inside, size_t extent) {
  return size_min(inside.first, extent - inside.first - inside.count);
}

static size_t source_offset(const Sweep *s, size_t image, ptrdiff_t row, ptrdiff_t column) {
  return ((image * s->h.source + (size_t)row) * s->w.source + (size_t)column) * s->source_c;
}

PatchLayout nnacl_patch_layout(const Sweep *s, const Block *block, size_t channels) {
  const ptrdiff_t top = axis_start(&s->h, block->rows.first),
                  left = axis_start(&s->w, block->columns.first);
  const size_t height = axis_reach(&s->h, block->rows.count),
               width = axis_reach(&s->w, block->columns.count);
  const Span rows = span_inside(top, 1, height, s->h.source),
             columns = span_inside(left, 1, width, s->w.source);
  const size_t row = (width - shared_padding(columns, width)) * channels,
               image = (height - shared_padding(rows, height)) * row;
  return (PatchLayout){
      .floats = (block->images.count - 1) * image + (height - 1) * row + width * channels,
      .image = image,
      .row = row,
      .first = rows.first * row + columns.first * channels,
      .source_first = source_offset(s, block->images.first, top + (ptrdiff_t)rows.first,
                                    left + (ptrdiff_t)columns.first),
      .rows = columns.count ? rows.count : 0,
      .columns = columns.count};
}

Patch nnacl_patch(const Kernels *kernels, const Sweep *s, const Block *block, const float *source,
                  Span channels, float *copy) {
  const size_t source_row = s->w.source * s->source_c, source_image = s->h.source * source_row;
  if (is_stored(s) && stays_inside(&s->h, block->rows) && stays_inside(&s->w, block->columns)) {
    const size_t corner =
        source_offset(s, block->images.first, axis_start(&s->h, block->rows.first),
                      axis_start(&s->w, block->columns.first));
    return (Patch){source + corner + channels.first, source_image, source_row, s->source_c};
  }
  const PatchLayout layout = nnacl_patch_layout(s, block, channels.count);
  float *filled = copy;
  for (size_t image = 0; image < block->images.count; image++) {
    for (size_t row = 0; row < layout.rows; row++) {
      float *pixels = copy + layout.first + image * layout.image + row * layout.row;
      memset(filled, 0, (size_t)(pixels - filled) * sizeof(float));
      copy_pixels(kernels, s, source,
                  layout.source_first + image * source_image + row * source_row + channels.first,
                  layout.columns, channels, pixels);
      filled = pixels + layout.columns * channels.count;
    }
  }
  memset(filled, 0, (size_t)(copy + layout.floats - filled) * sizeof(float));
  return (Patch){copy, layout.image, layout.row, channels.count};
}

static size_t nearest_inside(const Axis *axis, ptrdiff_t place) {
  return place < 0 ? 0 : size_min((size_t)place, axis->source - 1);
}

// Just past the last pixel that a block reads.
static size_t source_end(const Sweep *s, const Blocking *blocking, size_t index) {
  Block b = nnacl_nth_block(blocking, index);
  size_t row = nearest_inside(
      &s->h, axis_start(&s->h, b.rows.first) + (ptrdiff_t)axis_reach(&s->h, b.rows.count) - 1);
  size_t column = nearest_inside(&s->w, axis_start(&s->w, b.columns.first) +
                                            (ptrdiff_t)axis_reach(&s->w, b.columns.count) - 1);
  return source_offset(s, b.images.first + b.images.count - 1, (ptrdiff_t)row,
                       (ptrdiff_t)column + 1);
}

Upcoming nnacl_upcoming_source(const Sweep *s, const Blocking *blocking, size_t block,
                               const float *source) {
  if (block >= blocking->blocks || s->h.taps < s->h.stride || s->w.taps < s->w.stride ||
      s->source_pool)
    return (Upcoming){0};
  size_t first = source_end(s, blocking, block - 1), end = source_end(s, blocking, block);
  return (Upcoming){source + first, end > first ? end - first : 0};
}

Upcoming nnacl_upcoming_dest(const Sweep *s, const Blocking *blocking, size_t block,
                             const float *dest) {
  if (block >= blocking->blocks || s->h.dest_step > 1 || s->w.dest_step > 1 || s->dest_pool)
    return (Upcoming){0};
  Block b = nnacl_nth_block(blocking, block);
  return (Upcoming){dest + block_dest_offset(s, &b), b.pixels * s->dest_c};
}

void nnacl_window_offsets(const Sweep *s, const Block *block, const Patch *patch, size_t *offsets) {
  for (size_t image = 0; image < block->images.count; image++) {
    for (size_t row = 0; row < block->rows.count; row++, offsets += block->columns.count) {
      strided_offsets(image * patch->image + row * s->h.stride * patch->row,
                      s->w.stride * patch->pixel, block->columns.count, offsets);
    }
  }
}

void nnacl_tap_offsets(const Sweep *s, const Patch *patch, Span steps, size_t *offsets) {
  const size_t channels = s->source_c / s->groups;
  size_t channel = steps.first % channels, tap = steps.first / channels;
  size_t row = tap / s->w.taps, column = tap % s->w.taps;
  for (size_t done = 0, count; done < steps.count; done += count, channel = 0) {
    count = size_min(channels - channel, steps.count - done);
    strided_offsets(
        row * s->h.spacing * patch->row + column * s->w.spacing * patch->pixel + channel, 1, count,
        offsets + done);
    if (++column == s->w.taps) column = 0, row++;
  }
}

void nnacl_dest_offsets(const Sweep *s, const Block *block, size_t *offsets) {
  for (size_t image = 0; image < block->images.count; image++) {
    for (size_t row = 0; row < block->rows.count; row++, offsets += block->columns.count) {
      size_t first = sweep_dest_offset(s, block->images.first + image, block->rows.first + row,
                                       block->columns.first);
      strided_offsets(first, s->w.dest_step * s->dest_c, block->columns.count, offsets);
    }
  }
}
