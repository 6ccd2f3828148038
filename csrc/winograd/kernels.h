#pragma once

#include "base/epilogue.h"

// An image batch under a grid of Winograd tiles, which step two pixels.
typedef struct {
  size_t height, width, pixel_stride;
  size_t tiles_h, tiles_w;
  ptrdiff_t top, left;  // where the first tile starts
} TileGrid;

// `count` tiles from `first` on, transformed into 16 matrices that lie `plane` floats apart.
typedef struct {
  size_t first, count, channels, plane;
} TileBlock;

struct winograd_kernels {
  void (*winograd_weights)(const float *taps, size_t length, float *u, size_t plane);
  void (*winograd_input)(const TileGrid *, TileBlock, const float *x, float *v);
  void (*winograd_output)(const TileGrid *, TileBlock, const float *m, float *y, Epilogue);
  void (*winograd_output_grad)(const TileGrid *, TileBlock, const float *dy, float *packed);
  void (*winograd_weights_grad)(const float *du, size_t plane, size_t length, float *dw,
                                size_t tap_stride);
};
