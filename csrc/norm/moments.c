#include "norm/moments.h"

#include <string.h>

#include "norm/layout.h"

enum { PARTS_AT_ONCE = 32 };

MomentParts nnacl_moment_parts(Call *call, size_t count, size_t channels) {
  return (MomentParts){nnacl_scratch(call, size_mul3(count, MOMENT_ROWS, channels)), count,
                       channels};
}

typedef struct {
  const Kernels *kernels;
  MomentParts from, to;
} Merge;

static void merge_some(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Merge *job = context;
  const size_t channels = job->from.channels, floats = MOMENT_ROWS * channels;
  for (size_t i = begin; i < end; i++) {
    const Span parts = nth_piece(job->from.count, PARTS_AT_ONCE, i);
    job->kernels->norm->merge_moments(job->from.data + parts.first * floats, parts.count, channels,
                                      job->to.data + i * floats);
  }
}

void nnacl_merge_moments(Call *call, MomentParts parts, float *moments) {
  do {
    Merge job = {call->kernels, parts,
                 nnacl_moment_parts(call, divide_up(parts.count, PARTS_AT_ONCE), parts.channels)};
    nnacl_parallel(call, (Job){merge_some, &job, job.to.count, PARTS_AT_ONCE * parts.channels, 0});
    parts = job.to;
  } while (parts.count > 1);
  if (running(call)) memcpy(moments, parts.data, NORM_MOMENT_ROWS * parts.channels * sizeof(float));
}
