#include "sweep/pooled.h"

#include "pooling/kernels.h"

static size_t window_offset(const Pooled *p, size_t image, size_t row, size_t column) {
  const size_t line = image * (p->height / p->window_h) + row / p->window_h;
  return (line * (p->width / p->window_w) + column / p->window_w) * p->channels;
}

void nnacl_pool_block(const Kernels *kernels, const Pooled *p, const Block *block, Span channels,
                      const float *values, float *y) {
  const PoolRun run = {.channels = channels.count,
                       .pixels = block->columns.count / p->window_w,
                       .taps_h = p->window_h,
                       .taps_w = p->window_w,
                       .x_pixel = p->window_w * channels.count,
                       .x_row = block->columns.count * channels.count,
                       .y_pixel = p->channels,
                       .first_tap = 1,
                       .window_w = p->window_w,
                       .clamp = p->clamp};
  for (size_t image = 0; image < block->images.count && run.pixels; image++) {
    for (size_t row = 0; row + p->window_h <= block->rows.count; row += p->window_h) {
      const size_t at =
          channels.first + window_offset(p, block->images.first + image, block->rows.first + row,
                                         block->columns.first);
      kernels->pooling->max_pool(&run, values + (image * block->rows.count + row) * run.x_row,
                                 y + at, p->winners ? p->winners + at : NULL);
    }
  }
}

void nnacl_unpool_pixels(const Kernels *kernels, const Pooled *p, const float *dy, Span pixels,
                         Span channels, float *values) {
  const size_t first = pixels.first % p->width, line = pixels.first / p->width,
               row = line % p->height;
  // An odd last row or column is in no window.
  const size_t width =
      row < p->height - p->height % p->window_h ? p->width - p->width % p->window_w : 0;
  const size_t end = size_clamp(width, first, first + pixels.count);
  PoolRun run = {.channels = channels.count,
                 .taps_h = 1,
                 .x_pixel = p->window_w * channels.count,
                 .y_pixel = p->channels,
                 .alone = true};
  for (size_t column = first; column < end; column += run.pixels * run.taps_w) {
    const size_t tap = column % p->window_w;
    const size_t at = channels.first + window_offset(p, line / p->height, row, column);
    run.taps_w = size_min(p->window_w - tap, end - column);
    run.pixels = run.taps_w == p->window_w ? (end - column) / p->window_w : 1;
    run.first_tap = 1 + row % p->window_h * p->window_w + tap;
    kernels->pooling->max_pool_grad(&run, dy + at, p->winners + at,
                                    values + (column - first) * channels.count);
  }
  memset(values + (end - first) * channels.count, 0,
         (first + pixels.count - end) * channels.count * sizeof(float));
}
