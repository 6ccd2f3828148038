// The layout of a packed matrix, for kernels that write one.
#pragma once

#include "base/size.h"
#include "simd/vector.h"

// Where a vector of columns starts in one row of a packed matrix.
INLINE size_t packed_offset(size_t depth, size_t columns, size_t row, size_t column) {
  size_t start = column / PANEL * PANEL;
  size_t width = size_min(PANEL, (columns - start + LANES - 1) / LANES * LANES);
  return start * depth + row * width + column % PANEL;
}
