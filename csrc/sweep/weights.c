// Packs weights for the product tile.
#include "base/split.h"
#include "sweep/sweep.h"

enum { PACKED_ROWS = 16, MOST_COLUMNS = 256 };  // the least of a task, and the most

// Fills only `some` of the packed rows.
static void pack_some_weights(const Kernels *kernels, const Sweep *s, const float *weights,
                              size_t group, Span steps, Span some, Span columns, float *packed) {
  size_t source_c = s->source_c / s->groups, dest_c = s->dest_c / s->groups;
  Packing packing = {.packed = packed, .depth = steps.count, .columns = columns.count};
  const size_t end = some.first + some.count;
  for (packing.first_row = some.first; packing.first_row < end; packing.first_row += packing.rows) {
    size_t step = steps.first + packing.first_row, channel = step % source_c,
           number = step / source_c;
    size_t tap = sweep_weight_tap(s, number / s->w.taps, number % s->w.taps);
    packing.rows = size_min(source_c - channel, end - packing.first_row);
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

void nnacl_pack_weights(const Kernels *kernels, const Sweep *s, const float *weights, size_t group,
                        Span steps, Span columns, float *packed) {
  pack_some_weights(kernels, s, weights, group, steps, (Span){0, steps.count}, columns, packed);
}

typedef struct {
  const Kernels *kernels;
  const Sweep *sweep;
  const float *weights;
  float *packed;
  size_t depth, pieces, row;  // of a group; the floats in a packed row
  Split split;
} AllWeights;

static void pack_tasks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const AllWeights *job = context;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    const size_t group = part.grid / job->pieces;
    const Span steps = nth_piece(job->depth, job->split.rows.length, part.grid % job->pieces);
    const size_t at =
        (group * job->depth + steps.first) * job->row + part.columns.first * steps.count;
    pack_some_weights(job->kernels, job->sweep, job->weights, group, steps,
                      span_below(part.rows, steps.count), part.columns, job->packed + at);
  }
}

float *nnacl_packed_weights(Call *call, const Sweep *s, const float *weights, size_t piece) {
  const size_t depth = sweep_depth(s), columns = s->dest_c / s->groups,
               panel = call->kernels->panel;
  AllWeights job = {.kernels = call->kernels,
                    .sweep = s,
                    .weights = weights,
                    .depth = depth,
                    .pieces = divide_up(depth, piece),
                    .row = round_up(columns, call->kernels->lanes)};
  job.packed = nnacl_scratch(call, size_mul3(s->groups, depth, job.row));
  // Weights are read once in a pass, and so come from memory, in over a cycle each.
  job.split =
      nnacl_split(call, (Work){s->groups * job.pieces,
                               {piece, piece, PACKED_ROWS, 4},
                               {columns, even_piece(columns, MOST_COLUMNS, panel), panel, 0},
                               1.5,
                               200});
  nnacl_parallel(call, split_job(pack_tasks, &job, &job.split, 0));
  return job.packed;
}
