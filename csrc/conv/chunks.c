// Gradients that are summed over chunks of the pixels; conv.h says how.
#include <string.h>

#include "conv/conv.h"
#include "norm/sum.h"

enum { WANTED_TASKS = 32 };

// A power of two, which the usual thread counts divide.
size_t nnacl_pixel_chunks(size_t tiles, size_t most) {
  size_t chunks = 1;
  while (2 * chunks <= most && 2 * chunks * tiles <= WANTED_TASKS) chunks *= 2;
  return chunks;
}

float *nnacl_chunk_gradients(Call *call, const Sweep *forward, size_t chunks, float *dw) {
  return chunks == 1
             ? dw
             : nnacl_scratch(call, size_mul3(chunks, sweep_depth(forward), forward->dest_c));
}

void nnacl_add_chunk_gradients(Call *call, const Sweep *forward, size_t chunks,
                               const float *partial, float *dw) {
  ColumnTerms terms = {
      .x = partial, .rows = chunks, .columns = sweep_depth(forward) * forward->dest_c};
  if (chunks > 1) nnacl_sum_columns(call, terms, 1, dw);
}

BackwardData nnacl_backward_chunks(Call *call, const Sweep *forward, size_t chunks,
                                   BackwardData data) {
  data.dw = nnacl_chunk_gradients(call, forward, chunks, data.dw);
  if (forward->source_norm && data.dx)
    data.norm_sums = nnacl_scratch(call, size_mul3(chunks, 2, forward->source_c));
  return data;
}

BackwardData nnacl_backward_chunk(const Sweep *forward, BackwardData all, size_t chunk) {
  size_t weights = sweep_depth(forward) * forward->dest_c, sums = 2 * forward->source_c;
  all.dw += chunk * weights;
  if (all.norm_sums) all.norm_sums = memset(all.norm_sums + chunk * sums, 0, sums * sizeof(float));
  return all;
}

void nnacl_add_backward_chunks(Call *call, const Sweep *forward, size_t chunks, BackwardData all,
                               BackwardData data) {
  nnacl_add_chunk_gradients(call, forward, chunks, all.dw, data.dw);
  ColumnTerms terms = {.x = all.norm_sums, .rows = chunks, .columns = 2 * forward->source_c};
  if (data.norm_sums) nnacl_sum_columns(call, terms, 1, data.norm_sums);
}
