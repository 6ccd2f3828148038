// Takes rows by index from each of `outer` tables of `size` rows and `inner` columns.
#include "index/index.h"

#include "net/operations.h"

enum { WIDEST_STRIP = 4096, NARROWEST_STRIP = 512, CYCLES_TO_SKIP_INDEX = 4 };

typedef struct {
  const Kernels *kernels;
  Lookup lookup;
  const float *source, *addend;
  float *destination;
  size_t strips, strip_length, shares;  // of a table's columns, and of its rows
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

static void cut_columns(Taking *job, size_t most) {
  job->strip_length = even_piece(job->lookup.inner, most, 16);
  job->strips = divide_up(job->lookup.inner, job->strip_length);
}

static void take_tasks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Taking *job = context;
  size_t together = job->strips == 1 ? end - begin : 1;
  for (size_t task = begin; task < end; task += together) {
    Span columns = nth_piece(job->lookup.inner, job->strip_length, task % job->strips);
    job->kernels->index->take(&job->lookup, job->source, job->destination,
                              (Span){task / job->strips, together}, columns);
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
  cut_columns(&job, WIDEST_STRIP);
  size_t cycles = 2 + size_min(inner, job.strip_length) / 2;
  nnacl_parallel(call, (Job){take_tasks, &job, outer * count * job.strips, cycles, 0});
}

static void take_grad_tasks(const void *context, size_t begin, size_t end,
                            float *workspace UNUSED) {
  const Taking *job = context;
  const Lookup *lookup = &job->lookup;
  size_t pieces = job->shares * job->strips;
  for (size_t table = begin / pieces, piece = begin % pieces; begin < end; begin++) {
    Span rows = {0, lookup->size}, columns = {0, lookup->inner};
    if (pieces > 1) {
      rows = nth_share(lookup->size, job->shares, piece / job->strips);
      columns = nth_piece(lookup->inner, job->strip_length, piece % job->strips);
    }
    const size_t at = table * lookup->size * lookup->inner;
    job->kernels->index->take_grad(lookup, job->source + table * lookup->count * lookup->inner,
                                   job->addend ? job->addend + at : NULL, job->destination + at,
                                   rows, columns);
    if (++piece == pieces) piece = 0, table++;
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
  size_t cycles = 10 + size * inner / 4 + count * (2 + inner / 2);
  size_t pieces = size_clamp(cycles / (1 + count * CYCLES_TO_SKIP_INDEX), 1,
                             divide_up(wanted_tasks(call), outer));
  job.shares = size_min(pieces, size);
  cut_columns(&job, size_max(NARROWEST_STRIP, divide_up(inner, pieces / job.shares)));
  pieces = job.shares * job.strips;
  nnacl_parallel(call, (Job){take_grad_tasks, &job, outer * pieces, cycles / pieces, 0});
}
