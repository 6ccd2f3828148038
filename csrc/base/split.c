#include "base/split.h"

#include "base/thread_count.h"

// Threads never finish together. The wait for the last is taken to be this much of a task, or a
// whole one where it may be on a core of half the speed.
static const double IDLING = 0.125, UNEVEN_IDLING = 1;
static const size_t MOST_CYCLES = SIZE_MAX / 4;
enum { MOST_TASKS_EACH = 8 };

static Cut cut_into(Side side, size_t pieces) {
  const size_t piece = size_min(side.most, round_up(divide_up(side.length, pieces), side.unit));
  return (Cut){side.length, piece, divide_up(side.length, piece)};
}

static Split costed(const Work *work, Cut rows, Cut columns, size_t threads) {
  const double down = (double)size_min(rows.piece, rows.length),
               across = (double)size_min(columns.piece, columns.length);
  const double cycles = work->task_cycles + down * work->rows.cycles +
                        across * (work->columns.cycles + down * work->cell_cycles);
  const size_t tasks = size_mul3(work->grids, rows.pieces, columns.pieces);
  const double idling = nnacl_cores_are_uneven(threads) ? UNEVEN_IDLING : IDLING;
  return (Split){rows, columns, tasks,
                 cycles < (double)MOST_CYCLES ? (size_t)cycles + 1 : MOST_CYCLES,
                 cycles * ((double)divide_up(tasks, threads) + idling)};
}

// Tries cuts that give each thread about 1, 2, 4 and 8 tasks. Small tasks repeat more work; large
// ones leave threads idle for longer at the end.
Split nnacl_split_among(size_t most_threads, Work work) {
  const Cut tallest = cut_into(work.rows, 1);
  Cut columns = cut_into(work.columns, 1);
  Split best = costed(&work, tallest, columns, 1);
  const size_t threads =
      size_min(most_threads, threads_worth(size_mul(best.tasks, best.task_cycles)));
  if (threads <= 1) return best;
  best = costed(&work, tallest, columns, threads);
  for (;; columns = cut_into(work.columns, 2 * columns.pieces)) {
    const size_t others = work.grids * columns.pieces;
    for (size_t each = 1, tried = 0; each <= MOST_TASKS_EACH; each *= 2) {
      const Cut rows = cut_into(work.rows, size_max(each * threads / others, tallest.pieces));
      if (rows.pieces == tried) continue;
      tried = rows.pieces;
      const Split split = costed(&work, rows, columns, threads);
      if (split.cycles < best.cycles) best = split;
    }
    if (columns.piece <= work.columns.unit || others >= MOST_TASKS_EACH * threads) return best;
  }
}
