// A norm's map and its input gradient, once the statistics are known.
#include "net/operations.h"
#include "norm/shape.h"

typedef struct {
  const Kernels *kernels;
  Norm norm;
  Clamp clamp;
  const float *x, *saved, *bias, *addend, *line, *dy;
  float *result;
} Map;

static void map_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Map *job = context;
  const Norm *n = &job->norm;
  for (size_t row = begin, count; row < end; row += count) {
    size_t sample = row / n->rows, entry = sample * n->channels, at = row * n->channels;
    count = size_min(end, (sample + 1) * n->rows) - row;
    Affine affine = saved_affine(job->saved + entry, n->entries, job->bias, job->clamp);
    const Extent rows = {count, n->channels, n->channels};
    if (job->dy) {
      NormGrad grad = {affine, job->line + entry, job->line + n->entries + entry, job->x + at};
      job->kernels->norm->normalize_grad(&grad, job->dy + at, job->result + at, rows);
    } else {
      job->kernels->norm->normalize(&affine, job->x + at, job->addend ? job->addend + at : NULL,
                                    job->result + at, rows);
    }
  }
}

#define MAP(X)     \
  X(Clamp, clamp)  \
  X(Floats, x)     \
  X(Floats, saved) \
  X(Floats, bias)

typedef struct {
  MAP(DECLARE_ARGUMENT)
} MapArguments;

static Map checked_map(Call *call, Norm norm, const MapArguments *args) {
  const Norm n = checked_norm(call, norm);
  return (Map){.kernels = call->kernels,
               .norm = n,
               .clamp = args->clamp,
               .x = BUFFER(x, n.length),
               .saved = BUFFER(saved, NORM_SAVED_ROWS * n.entries),
               .bias = BUFFER(bias, n.channels)};
}

static void map_all_rows(Call *call, const Map *job) {
  const Norm *n = &job->norm;
  nnacl_parallel(call, (Job){map_rows, job, n->samples * n->rows, 2 + n->channels, 0});
}

#define NORMALIZE(X)        \
  NORM(X)                   \
  MAP(X)                    \
  X(OptionalFloats, addend) \
  X(FloatsOut, y)
OPERATION(normalize, NORMALIZE) {
  Map job = checked_map(call, GATHER(Norm, NORM), &GATHER(MapArguments, MAP));
  job.addend = BUFFER(addend, job.norm.length);
  job.result = BUFFER(y, job.norm.length);
  map_all_rows(call, &job);
}

#define NORMALIZE_GRAD(X) \
  NORM(X)                 \
  MAP(X)                  \
  X(Floats, line)         \
  X(Floats, dy)           \
  X(FloatsOut, dx)
OPERATION(normalize_grad, NORMALIZE_GRAD) {
  Map job = checked_map(call, GATHER(Norm, NORM), &GATHER(MapArguments, MAP));
  job.line = BUFFER(line, NORM_LINE_ROWS * job.norm.entries);
  job.dy = BUFFER(dy, job.norm.length);
  job.result = BUFFER(dx, job.norm.length);
  map_all_rows(call, &job);
}
