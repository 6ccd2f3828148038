// Gradients that are summed over chunks of the pixels; sweep.h says how.
#include "sweep/sweep.h"

enum { WANTED_TASKS = 32 };

// A power of two, which the usual thread counts divide. Twice as many tasks, where that costs next
// to nothing.
size_t nnacl_pixel_chunks(size_t tiles, size_t blocks, size_t most) {
  size_t chunks = 1;
  while (2 * chunks <= size_min(blocks, most) && 2 * chunks * tiles <= WANTED_TASKS) chunks *= 2;
  const bool is_cheap = 2 * chunks <= size_min(blocks, most / 2) && chunks * tiles <= WANTED_TASKS;
  return is_cheap ? 2 * chunks : chunks;
}

float *nnacl_chunk_gradients(Call *call, const Sweep *forward, size_t chunks, float *dw) {
  return chunks == 1
             ? dw
             : nnacl_scratch(call, size_mul3(chunks, sweep_depth(forward), forward->dest_c));
}

void nnacl_add_chunk_gradients(Call *call, const Sweep *forward, size_t chunks,
                               const float *partial, float *dw, Partials more) {
  const Partials gradients = {partial, chunks, weights_length(forward), dw};
  nnacl_add_partials(call, chunks > 1 ? gradients : NO_PARTIALS, more);
}
