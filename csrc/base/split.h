// Cuts an operation's work into tasks that fit the caches and keep the threads busy.
//
// The cut depends on the thread count, so it is only for sides along which nothing is summed. Finer
// cuts must need no more memory, since planning assumes one thread.
#pragma once

#include "base/call.h"

typedef struct {
  size_t length;
  size_t most;    // in one task, for its data to fit the cache
  size_t unit;    // of which smaller pieces are multiples
  double cycles;  // that a task spends on each of these, however many of the other side's it has
} Side;

#define UNCUT_SIDE ((Side){1, 1, 1, 0})

// `grids` alike, each of rows by columns.
typedef struct {
  size_t grids;
  Side rows, columns;
  double cell_cycles, task_cycles;  // for each row of each column, and to start any task
} Work;

typedef struct {
  size_t length, piece, pieces;
} Cut;

typedef struct {
  Cut rows, columns;
  size_t tasks, task_cycles;
  double cycles;  // until the last thread is done
} Split;

typedef struct {
  size_t grid;
  Span rows, columns;
} Part;

static inline size_t call_threads(const Call *call) {
  return call->planning ? 1 : (size_t)nnacl_get_num_threads();
}

// For the columns of a product whose tasks pack their own. Narrow tiles wait for their broadcasts,
// so `usual` is wide. But where each thread has a panel anyway, cache lines even out the shares.
static inline size_t column_unit(const Call *call, size_t columns, size_t usual) {
  return columns >= call_threads(call) * call->kernels->panel ? size_min(usual, 16) : usual;
}

Split nnacl_split_among(size_t most_threads, Work work);

static inline Split nnacl_split(const Call *call, Work work) {
  return nnacl_split_among(call_threads(call), work);
}

// Work with one side to cut.
static inline Split split_side(const Call *call, size_t grids, Side side, double task_cycles) {
  return nnacl_split(call, (Work){grids, side, UNCUT_SIDE, 0, task_cycles});
}

static inline Part nth_part(const Split *split, size_t task) {
  const Cut rows = split->rows, columns = split->columns;
  const size_t row = task / columns.pieces;
  return (Part){row / rows.pieces, nth_piece(rows.length, rows.piece, row % rows.pieces),
                nth_piece(columns.length, columns.piece, task % columns.pieces)};
}

static inline Job split_job(RangeFunction *run, const void *context, const Split *split,
                            size_t workspace) {
  return (Job){run, context, split->tasks, split->task_cycles, workspace};
}
