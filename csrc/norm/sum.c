#include "norm/sum.h"

#include "base/split.h"
#include "norm/kernels.h"

enum {
  WANTED_TASKS = 64,
  FEWEST_ROWS = 64,  // in a chunk: fewer would cost as much to combine as to sum
  MOST_ROWS = 4096,  // more would let rounding errors grow
  FEWEST_TERMS = 8192,
  WIDEST_STRIP = 2048,
  NARROWEST_STRIP = 32,
};

typedef struct {
  const Kernels *kernels;
  ColumnTerms terms;
  float *sums;
  size_t chunks;
  Split split;
} Summation;

static void sum_tasks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Summation *job = context;
  const ColumnTerms *all = &job->terms;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    size_t chunk = part.grid, sample = chunk / job->chunks;
    Span rows = nth_share(all->rows, job->chunks, chunk % job->chunks), columns = part.rows;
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

size_t nnacl_row_chunks(size_t samples, size_t rows, size_t columns) {
  const size_t fewest_rows = size_max(FEWEST_ROWS, FEWEST_TERMS / columns);
  const size_t most = size_min(rows / fewest_rows, divide_up(WANTED_TASKS, samples));
  size_t chunks = 1;  // a power of two, which the usual thread counts divide
  while (2 * chunks <= most) chunks *= 2;
  return size_max(chunks, rows / MOST_ROWS);
}

void nnacl_sum_columns(Call *call, ColumnTerms terms, size_t samples, float *sums) {
  if (samples == 0 || terms.columns == 0 || call->status != NNACL_OK) return;
  size_t width = sum_parts(terms.kind) * terms.columns;
  const size_t chunks = nnacl_row_chunks(samples, terms.rows, terms.columns);
  const double rows = (double)(terms.rows / chunks);
  const Side columns = {terms.columns, even_piece(terms.columns, WIDEST_STRIP, 16), NARROWEST_STRIP,
                        (rows + 2) * (terms.dy ? 1 : (double)(1 + sum_parts(terms.kind)) / 6)};
  // Each row of a strip starts with a miss.
  Summation job = {call->kernels, terms, sums, chunks,
                   split_side(call, samples * chunks, columns, 100 + 8 * rows)};
  if (chunks > 1) job.sums = nnacl_scratch(call, size_mul3(samples, chunks, width));
  nnacl_parallel(call, split_job(sum_tasks, &job, &job.split, 0));
  if (chunks == 1) return;
  nnacl_sum_columns(call, (ColumnTerms){.x = job.sums, .rows = chunks, .columns = width}, samples,
                    sums);
}

typedef struct {
  const Kernels *kernels;
  Partials both[2];
  size_t items;
} Addition;

// Each item has its share of either's strips.
static void add_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Addition *job = context;
  for (const Partials *p = job->both; p < job->both + 2; p++) {
    const size_t strips = divide_up(p->columns, NARROWEST_STRIP);
    const size_t last =
        size_min(nth_mixed_share(strips, job->items, end).first * NARROWEST_STRIP, p->columns);
    size_t first = nth_mixed_share(strips, job->items, begin).first * NARROWEST_STRIP;
    for (; first < last; first += WIDEST_STRIP) {
      const ColumnTerms terms = {.x = p->data + first,
                                 .rows = p->rows,
                                 .columns = size_min(WIDEST_STRIP, last - first),
                                 .stride = p->columns};
      job->kernels->norm->sum_columns(&terms, p->totals + first, 0);
    }
  }
}

void nnacl_add_partials(Call *call, Partials first, Partials second) {
  const size_t strips = divide_up(size_max(first.columns, second.columns), NARROWEST_STRIP);
  if (strips == 0) return;
  // Narrow strips are slow, so each thread gets one.
  const Addition job = {call->kernels, {first, second}, size_min(strips, call_threads(call))};
  // They come from other cores' caches, at about a cycle each.
  const size_t terms =
      size_add(size_mul(first.rows + 2, first.columns), size_mul(second.rows + 2, second.columns));
  nnacl_parallel(call, (Job){add_strips, &job, job.items, terms / job.items, 0});
}
