#pragma once

#include "base/epilogue.h"
#include "base/upcoming.h"

// F(outputs, taps): a square of outputs needs one product for each of outputs + taps - 1 points,
// along each axis.
#define EACH_FORM(X) \
  X(2, 3)            \
  X(4, 3)            \
  X(2, 5)

typedef struct {
  size_t outputs, taps;
} Form;

enum { STRIP_CHANNELS = 16 };

// A matrix of tiles by channels for each pair of points, and the distances in them. The channels of
// a strip are neighbours.
typedef struct {
  float *data;
  size_t plane, strip, tile;
} Planes;

static inline size_t channel_offset(const Planes *planes, size_t channel) {
  return channel / STRIP_CHANNELS * planes->strip + channel % STRIP_CHANNELS;
}

// Squares of pixels to read, or of taps.
typedef struct {
  const float *data;
  const size_t *corners;
  size_t count, channels, row, pixel;
} Tiles;

// A tile's corner, and how much of the tile lies inside the image.
typedef struct {
  size_t corner, rows, columns;
} TilePlace;

// Squares to write. A distance may be negative, modulo the size type.
typedef struct {
  float *data;
  const TilePlace *places;
  size_t count, channels, row, pixel;
  Epilogue epilogue;
} TileResults;

// c = a * b, or c += a * b, in each plane. The tiles of b are the depth, and those of c the rows.
// An odd row count runs one more row, for which a and c must have room.
typedef struct {
  Planes a, b, c;
  size_t planes, rows, depth, columns;
  bool adds;
  Upcoming upcoming[2];
  bool fetches_a;  // asks for a's next plane instead, as another job's results are far away
} PlaneProduct;

struct winograd_kernels {
  void (*from_windows)(Form, const Tiles *, Planes);
  void (*from_outputs)(Form, const Tiles *, Planes);
  void (*from_taps)(Form, const Tiles *, Planes);
  void (*to_outputs)(Form, Planes, const TileResults *);
  void (*to_taps)(Form, Planes, const TileResults *);
  // The rows are a's tiles, which lie STRIP_CHANNELS apart.
  void (*multiply_tiles)(const PlaneProduct *);
  // The rows are a's channels, which are all neighbours.
  void (*sum_over_tiles)(const PlaneProduct *);
};
