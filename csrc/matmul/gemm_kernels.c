// Products of floats: the tile on the FMA, and the packing of its operands.
#include "matmul/gemm_kernels.h"

#include <string.h>

#include "matmul/block_walk.h"
#include "matmul/kernels.h"
#include "matmul/thin_kernels.h"

extern DEFINE_KERNELS(matmul);

enum { COPY_STEPS = 8 };

// Each strip is `depth` runs of STRIP_ROWS floats.
static Strips pack_a(Matrix a, size_t rows, size_t depth, float *strips) {
  const size_t whole = rows / STRIP_ROWS * STRIP_ROWS;
  // A few steps at a time, so that both sides move through whole cache lines.
  for (size_t first = 0; whole > 0 && first < depth; first += COPY_STEPS) {
    const size_t end = size_min(first + COPY_STEPS, depth);
    for (size_t row = 0; row < whole; row += STRIP_ROWS) {
      for (size_t k = first; k < end; k++) {
        prefetch_ahead(a.data + k * a.across + row, COPY_STEPS * a.across);
        memcpy(strips + row * depth + k * STRIP_ROWS, a.data + k * a.across + row,
               STRIP_ROWS * sizeof(float));
      }
    }
  }
  EACH_VECTOR(i, n, rows - whole, {
    for (size_t k = 0; k < depth; k++) {
      vec_store_n(strips + whole * depth + k * STRIP_ROWS + i,
                  vec_load_n(a.data + k * a.across + whole + i, n), n);
    }
  });
  return (Strips){{strips, 1, STRIP_ROWS}, STRIP_ROWS * depth};
}

static void pack_b(Matrix b, size_t depth, size_t columns, float *panels) {
  const bool plain = b.across == 1;
  const Packing packing = {b.data, panels, plain ? b.down : b.across, 0, depth, depth, columns};
  (plain ? ISA_SYMBOL(matmul).pack : ISA_SYMBOL(matmul).pack_transposed)(&packing);
}

static Matrix centred(Matrix b, size_t depth, size_t columns, const float *centres, float *y) {
  const bool plain = b.across == 1;
  const Runs runs = {b.data, plain ? depth : columns, plain ? columns : depth,
                     plain ? b.down : b.across};
  for (size_t run = 0; run < runs.count; run++) {
    const float *x = runs.data + run * runs.apart;
    EACH_VECTOR(i, n, runs.length, {
      const vec centre = plain ? vec_load_n(centres + i, n) : vec_splat(centres[run]);
      prefetch_run(x + i, COPY_STEPS * runs.apart, 1);
      vec_store_n(y + run * runs.length + i, vec_load_n(x + i, n) - centre, n);
    });
  }
  return (Matrix){y, plain ? columns : 1, plain ? 1 : depth};
}

static void add_chunks(const float *chunks, size_t count, size_t apart, const Epilogue *epilogue,
                       float *y, size_t length) {
  const Epilogue e = *epilogue;
  EACH_VECTOR(i, n, length, {
    vec sum = vec_zero();
    for (size_t chunk = 0; chunk < count; chunk++) sum += vec_load_n(chunks + chunk * apart + i, n);
    vec_store_n(y + i, vec_finish(sum, &e, i, i, n), n);
  });
}

DEFINE_KERNELS(gemm) = {
    .float32 = {multiply, pack_a, pack_b, .reads_floats = true},
    .thin = {multiply_thin, NULL, pack_thin_b, .reads_floats = true},
    .centred = centred,
    .add_chunks = add_chunks,
};
