#include "norm/sum.h"

#include "norm/kernels.h"

enum {
  WANTED_TASKS = 32,
  FEWEST_ROWS = 64,  // in a chunk: fewer would cost as much to combine as to sum
  MOST_ROWS = 4096,  // more would let rounding errors grow
  FEWEST_TERMS = 8192,
};

typedef struct {
  const Kernels *kernels;
  ColumnTerms terms;
  float *sums;
  size_t chunks, strips, strip_length;
} Summation;

static void sum_tasks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Summation *job = context;
  const ColumnTerms *all = &job->terms;
  for (size_t task = begin; task < end; task++) {
    size_t chunk = task / job->strips, sample = chunk / job->chunks;
    Span rows = nth_share(all->rows, job->chunks, chunk % job->chunks);
    Span columns = nth_piece(all->columns, job->strip_length, task % job->strips);
    size_t at = (sample * all->rows + rows.first) * all->columns + columns.first;
    size_t channel = sample * all->columns + columns.first;
    ColumnTerms terms = *all;
    terms.rows = rows.count;
    terms.columns = columns.count;
    terms.stride = all->columns;
    if (terms.rows) terms.x += at;
    if (terms.rows && terms.dy) terms.dy += at;
    if (terms.affine.mean) terms.affine.mean += channel;
    if (terms.affine.scale) terms.affine.scale += channel;
    if (terms.affine.shift) terms.affine.shift += columns.first;
    float *sums = job->sums + chunk * sum_parts(all->kind) * all->columns + columns.first;
    job->kernels->norm->sum_columns(&terms, sums, all->columns);
  }
}

void nnacl_sum_columns(Call *call, ColumnTerms terms, size_t samples, float *sums) {
  if (samples == 0 || terms.columns == 0 || call->status != NNACL_OK) return;
  size_t width = sum_parts(terms.kind) * terms.columns;
  size_t fewest_rows = size_max(FEWEST_ROWS, FEWEST_TERMS / terms.columns);
  size_t chunks = size_clamp(terms.rows / fewest_rows, 1, divide_up(WANTED_TASKS, samples));
  chunks = size_max(chunks, terms.rows / MOST_ROWS);
  size_t strip_length = even_piece(terms.columns, samples * chunks >= 8 ? 2048 : 256, 16);
  Summation job = {call->kernels, terms, sums, chunks, divide_up(terms.columns, strip_length),
                   strip_length};
  if (chunks > 1) job.sums = nnacl_scratch(call, size_mul3(samples, chunks, width));
  size_t cycles = 40 + terms.rows / chunks * strip_length / 8 * (1 + sum_parts(terms.kind));
  nnacl_parallel(call, (Job){sum_tasks, &job, samples * chunks * job.strips, cycles, 0});
  if (chunks == 1) return;
  nnacl_sum_columns(call, (ColumnTerms){.x = job.sums, .rows = chunks, .columns = width}, samples,
                    sums);
}
