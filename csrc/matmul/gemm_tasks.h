// The tasks of one product: matmul/gemm.c plans them, and matmul/gemm_tasks.c runs them.
#pragma once

#include "base/split.h"
#include "matmul/gemm.h"

enum {
  FEW_ROWS = 64,  // wait for b longer than they multiply it
  NARROW_COLUMNS = 64,
  SUM_COLUMNS = 1024,
};

// A task packs the blocks that it needs, unless a job before it has packed one operand for all.
typedef enum { SHARES_NOTHING, SHARES_A, SHARES_B } Sharing;

typedef struct {
  const Kernels *kernels;
  Gemm all;
  Format format;
  Split split;
  size_t chunks, block_depth, block_columns, band_rows;
  bool is_thin, b_is_packed, packs_a, fetches_a, fetches_b, fetches_y;
  bool packs_bands;   // of a one by one, where otherwise a task packs all its rows at once
  bool keeps_strips;  // of all a task's rows, where otherwise each band overwrites the last
  Sharing sharing;
  float *shared;      // each block of the depth in turn, with all its lines
  float *chunk_sums;  // a y for each chunk of the depth, if there are several
  size_t strips_at, copy_at;
} Tasks;

static inline size_t result_length(const Gemm *all) {
  return all->items * all->rows * all->columns;
}

// The rows of a or the columns of b that are shared, and how many are packed at a time.
static inline Cut shared_lines(const Tasks *job) {
  const size_t length = job->sharing == SHARES_A ? job->all.rows : job->all.columns;
  const size_t piece = job->sharing == SHARES_A ? 2 * BAND_ROWS : NARROW_COLUMNS;
  return (Cut){length, piece, divide_up(length, piece)};
}

// The words that the shared operand takes for its first `blocks` whole blocks of the depth.
static inline size_t shared_words(const Tasks *job, size_t blocks) {
  const size_t lines = round_up(shared_lines(job).length, BAND_ROWS);
  return size_mul3(blocks, job->format.words(job->block_depth), lines);
}

// In the order in which they run. Their items are: each piece of the shared lines in each block of
// the depth; the split's tasks; and each SUM_COLUMNS of each row.
RangeFunction nnacl_pack_shared, nnacl_multiply_tasks, nnacl_add_chunks;
