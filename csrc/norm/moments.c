#include "norm/moments.h"

#include <string.h>

#include "base/split.h"
#include "norm/layout.h"

enum { PARTS_AT_ONCE = 32 };

MomentParts nnacl_moment_parts(Call *call, size_t count, size_t channels) {
  return (MomentParts){nnacl_scratch(call, size_mul3(count, MOMENT_ROWS, channels)), count,
                       channels};
}

typedef struct {
  BlockMoments blocks;
  Split split;
} Taking;

static void take_some(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Taking *job = context;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    job->blocks.take(job->blocks.context, part.grid, part.rows);
  }
}

void nnacl_take_block_moments(Call *call, BlockMoments blocks) {
  const Side channels = {blocks.channels, blocks.channels, 16, (double)blocks.rows / 2};
  const Taking job = {blocks, split_side(call, blocks.blocks, channels, 300)};
  nnacl_parallel(call, split_job(take_some, &job, &job.split, 0));
}

typedef struct {
  const Kernels *kernels;
  MomentParts from, to;
  Split split;
} Merge;

static void merge_some(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Merge *job = context;
  const size_t channels = job->from.channels;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    const Span parts = nth_piece(job->from.count, PARTS_AT_ONCE, part.grid);
    job->kernels->norm->merge_moments(nth_moment_part(&job->from, parts.first) + part.rows.first,
                                      (Extent){parts.count, part.rows.count, channels},
                                      nth_moment_part(&job->to, part.grid) + part.rows.first);
  }
}

void nnacl_merge_moments(Call *call, MomentParts parts, float *moments) {
  while (parts.count > 1) {
    const size_t merged = divide_up(parts.count, PARTS_AT_ONCE), channels = parts.channels;
    const double cycles = 4 * (double)size_min(parts.count, PARTS_AT_ONCE);
    Merge job = {call->kernels, parts, nnacl_moment_parts(call, merged, channels),
                 split_side(call, merged, (Side){channels, channels, 16, cycles}, 100)};
    nnacl_parallel(call, split_job(merge_some, &job, &job.split, 0));
    parts = job.to;
  }
  if (running(call)) memcpy(moments, parts.data, NORM_MOMENT_ROWS * parts.channels * sizeof(float));
}
