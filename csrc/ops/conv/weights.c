// What the algorithms share about weights: packing them, and adding up their gradient's chunks.
#include <string.h>

#include "ops/conv/conv.h"
#include "ops/sum.h"

enum { WANTED_TASKS = 32 };

void nnacl_pack_weights(const Kernels *kernels, const Sweep *s, const float *weights, size_t group,
                        Span steps, Span columns, float *packed) {
  size_t source_c = s->source_c / s->groups, dest_c = s->dest_c / s->groups;
  Packing packing = {.packed = packed, .depth = steps.count, .columns = columns.count};
  for (; packing.first_row < steps.count; packing.first_row += packing.rows) {
    size_t step = steps.first + packing.first_row, channel = step % source_c,
           number = step / source_c;
    size_t tap = sweep_weight_tap(s, number / s->w.taps, number % s->w.taps);
    packing.rows = size_min(source_c - channel, steps.count - packing.first_row);
    if (s->transposed) {
      packing.stride = s->source_c;
      packing.source =
          weights + (tap * dest_c + columns.first) * s->source_c + group * source_c + channel;
      kernels->pack_transposed(&packing);
    } else {
      packing.stride = s->dest_c;
      packing.source =
          weights + (tap * source_c + channel) * s->dest_c + group * dest_c + columns.first;
      kernels->pack(&packing);
    }
  }
}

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
  if (data.norm_sums) data.norm_sums = nnacl_scratch(call, size_mul3(chunks, 2, forward->source_c));
  return data;
}

BackwardData nnacl_start_backward_chunk(const Sweep *forward, BackwardData all, size_t chunk) {
  size_t weights = sweep_depth(forward) * forward->dest_c, sums = 2 * forward->source_c;
  all.dw = memset(all.dw + chunk * weights, 0, weights * sizeof(float));
  if (all.norm_sums) all.norm_sums = memset(all.norm_sums + chunk * sums, 0, sums * sizeof(float));
  return all;
}

void nnacl_add_backward_chunks(Call *call, const Sweep *forward, size_t chunks, BackwardData all,
                               BackwardData data) {
  nnacl_add_chunk_gradients(call, forward, chunks, all.dw, data.dw);
  ColumnTerms terms = {.x = all.norm_sums, .rows = chunks, .columns = 2 * forward->source_c};
  if (data.norm_sums) nnacl_sum_columns(call, terms, 1, data.norm_sums);
}
