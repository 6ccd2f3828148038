// Takes rows by index from each of `outer` tables of `size` rows and `inner` columns.
#include "index/index.h"

#include "base/split.h"
#include "net/operations.h"

enum { NARROWEST_STRIP = 64, CYCLES_TO_SKIP_INDEX = 4, CYCLES_TO_START_ROW = 60 };

typedef struct {
  const Kernels *kernels;
  Lookup lookup;
  const float *source, *addend;
  float *destination;
  Split split;
} Taking;

bool nnacl_check_indices(Call *call, const Lookup *lookup, bool refuses_negative) {
  if (!running(call)) return false;
  int64_t limit = (int64_t)size_min(lookup->size, (size_t)INT32_MAX + 1);
  int32_t lowest = refuses_negative ? 0 : (int32_t)-limit, highest = (int32_t)(limit - 1);
  if (call->kernels->index->all_between(lookup->indices, lookup->count, lowest, highest))
    return true;
  const int32_t *index = lookup->indices;
  while (*index >= lowest && *index <= highest) index++;
  call->bad_index = *index;
  call->index_limit = lookup->size;
  call->status = CALL_BAD_INDEX;
  return false;
}

static void take_tasks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Taking *job = context;
  const size_t together = job->split.rows.pieces == 1 ? end - begin : 1;
  for (size_t task = begin; task < end; task += together) {
    const Part part = nth_part(&job->split, task);
    job->kernels->index->take(&job->lookup, job->source, job->destination,
                              (Span){part.grid, together}, part.rows);
  }
}

#define LOOKUP(X)  \
  X(size_t, outer) \
  X(size_t, size)  \
  X(size_t, count) \
  X(size_t, inner) \
  X(Integers, indices)

#define TAKE(X)                     \
  LOOKUP(X)                         \
  X(OptionalFlag, refuses_negative) \
  X(Words, x)                       \
  X(WordsOut, y)
OPERATION(take, TAKE) {
  size_t outer = args->outer, size = args->size, count = args->count, inner = args->inner;
  Taking job = {.kernels = call->kernels,
                .lookup = {BUFFER(indices, count), size, count, inner},
                .source = BUFFER(x, size_mul3(outer, size, inner)),
                .destination = BUFFER(y, size_mul3(outer, count, inner))};
  if (!nnacl_check_indices(call, &job.lookup, args->refuses_negative) || args->y.length == 0)
    return;
  const Side columns = {inner, inner, NARROWEST_STRIP, 0.5};
  job.split = split_side(call, outer * count, columns, 2);
  nnacl_parallel(call, split_job(take_tasks, &job, &job.split, 0));
}

static void take_grad_tasks(const void *context, size_t begin, size_t end,
                            float *workspace UNUSED) {
  const Taking *job = context;
  const Lookup *lookup = &job->lookup;
  const bool is_cut = job->split.rows.pieces * job->split.columns.pieces > 1;
  for (size_t task = begin; task < end; task++) {
    const Part part =
        is_cut ? nth_part(&job->split, task) : (Part){task, {0, lookup->size}, {0, lookup->inner}};
    const size_t at = part.grid * lookup->size * lookup->inner;
    job->kernels->index->take_grad(lookup, job->source + part.grid * lookup->count * lookup->inner,
                                   job->addend ? job->addend + at : NULL, job->destination + at,
                                   part.rows, part.columns);
  }
}

// Each element of dx belongs to one task, which adds to it in the order of the indices. Every task
// reads all the indices, so a table is shared only among as many as have more to do than that.
#define TAKE_GRAD(X)        \
  LOOKUP(X)                 \
  X(Floats, dy)             \
  X(OptionalFloats, addend) \
  X(FloatsOut, dx)
OPERATION(take_grad, TAKE_GRAD) {
  size_t outer = args->outer, size = args->size, count = args->count, inner = args->inner;
  Taking job = {.kernels = call->kernels,
                .lookup = {BUFFER(indices, count), size, count, inner},
                .source = BUFFER(dy, size_mul3(outer, count, inner)),
                .addend = BUFFER(addend, args->dx.length),
                .destination = BUFFER(dx, size_mul3(outer, size, inner))};
  if (!nnacl_check_indices(call, &job.lookup, false) || args->dx.length == 0) return;
  // The indices may all be one, so the columns are the surer side to cut. But each row of a
  // strip starts with a miss.
  const double adding = (double)count / 2;
  job.split =
      nnacl_split(call, (Work){outer,
                               {size, size, 1, inner > NARROWEST_STRIP ? CYCLES_TO_START_ROW : 0},
                               {inner, inner, NARROWEST_STRIP, adding / 8},
                               0.25 + adding / (double)size,
                               10 + (double)count * CYCLES_TO_SKIP_INDEX});
  nnacl_parallel(call, split_job(take_grad_tasks, &job, &job.split, 0));
}
