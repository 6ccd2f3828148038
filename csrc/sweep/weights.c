// Packs weights for the product tile.
#include "sweep/sweep.h"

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
      kernels->matmul->pack_transposed(&packing);
    } else {
      packing.stride = s->dest_c;
      packing.source =
          weights + (tap * source_c + channel) * s->dest_c + group * dest_c + columns.first;
      kernels->matmul->pack(&packing);
    }
  }
}
