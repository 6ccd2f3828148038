// Runs a product's tasks. Each walks blocks of b, and within a block bands of a. While the tile
// multiplies one band it fetches the next, so packing finds its operands in the cache.
#include "matmul/gemm_tasks.h"

#include "matmul/compact_kernels.h"
#include "matmul/kernels.h"

enum {
  NEAR_STRIDE = 512,  // rows that are further apart may crowd a few sets of the cache
  LAST_ROWS = 384,    // the next block of b is fetched during these, or a and y would evict it
};

typedef struct {
  Matrix a, b;       // a from its first row on
  size_t chunk, at;  // where its rows start in y
  Span rows, depth, columns;
} Task;

// A block of a task's b. One with no steps comes after the last.
typedef struct {
  Span steps, columns;
} Block;

// Some of a task's rows, counted from its first, with a block.
typedef struct {
  const Task *task;
  Block block;
  Span rows;
} Band;

static Matrix from(Matrix m, size_t row, size_t column) {
  return (Matrix){m.data + row * m.down + column * m.across, m.down, m.across};
}

void nnacl_pack_block(const Kernels *kernels, Matrix b, Span steps, Span columns, size_t first_row,
                      size_t depth, float *packed) {
  const bool plain = b.across == 1;
  const Packing packing = {from(b, steps.first, columns.first).data,
                           packed,
                           plain ? b.down : b.across,
                           first_row,
                           steps.count,
                           depth,
                           columns.count};
  (plain ? kernels->matmul->pack : kernels->matmul->pack_transposed)(&packing);
}

static size_t span_end(Span span) { return span.first + span.count; }

static Task nth_task(const Tasks *job, size_t index) {
  const Gemm *all = &job->all;
  const Part part = nth_part(&job->split, index);
  const size_t item = part.grid / job->chunks;
  const Place place = nth_place(&all->batch, item);
  Task task = {
      .b = all->b, .chunk = part.grid % job->chunks, .rows = part.rows, .columns = part.columns};
  if (task.b.data && !job->b_is_packed) task.b.data += place.offsets[1];
  task.a = from(all->a, task.rows.first, 0);
  task.a.data += place.offsets[0];
  task.at = (item * all->rows + task.rows.first) * all->columns;
  task.depth = nth_share(all->depth, job->chunks, task.chunk);
  return task;
}

static Block block_at(const Tasks *job, const Task *task, size_t step, size_t column) {
  return (Block){{step, size_min(job->block_depth, span_end(task->depth) - step)},
                 {column, size_min(job->block_columns, span_end(task->columns) - column)}};
}

static Block first_block(const Tasks *job, const Task *task) {
  return block_at(job, task, task->depth.first, task->columns.first);
}

static Block block_after(const Tasks *job, const Task *task, Block block) {
  return span_end(block.columns) < span_end(task->columns)
             ? block_at(job, task, block.steps.first, span_end(block.columns))
             : block_at(job, task, span_end(block.steps), task->columns.first);
}

static Band band_at(const Tasks *job, const Task *task, Block block, size_t row) {
  return (Band){task, block, {row, size_min(job->band_rows, task->rows.count - row)}};
}

static Runs runs_of(Matrix m, size_t rows, size_t columns) {
  return m.across == 1 ? (Runs){m.data, rows, columns, m.down}
                       : (Runs){m.data, columns, rows, m.across};
}

static float *shared_line(const Tasks *job, Span steps, size_t line) {
  return job->shared + shared_words(job, steps.first / job->block_depth) +
         line * job->format.words(steps.count);
}

static Runs memory_of_b(const Tasks *job, Matrix b, Block block) {
  const Span steps = block.steps, columns = block.columns;
  if (steps.count == 0 || !job->fetches_b) return (Runs){0};
  if (job->sharing == SHARES_B) {
    const size_t words = job->format.words(steps.count), panel = job->kernels->panel;
    return (Runs){shared_line(job, steps, columns.first), divide_up(columns.count, panel),
                  words * panel, words * panel};
  }
  const Compact *compact = &job->all.compact_b;
  if (compact->elements) {
    const bool transposed = job->all.compact_is_transposed;
    const Span down = transposed ? columns : steps, across = transposed ? steps : columns;
    const size_t per_float = compact->scales ? 4 : 2;
    const size_t first = (down.first * compact->columns + across.first) / per_float;
    return (Runs){(const float *)compact->elements + first, down.count,
                  divide_up(across.count, per_float), compact->columns / per_float};
  }
  if (job->b_is_packed) {
    const size_t panel = job->kernels->panel, depth = job->all.depth;
    if (columns.count < panel) return (Runs){0};
    return (Runs){b.data + columns.first * depth + steps.first * panel, columns.count / panel,
                  steps.count * panel, depth * panel};
  }
  return runs_of(from(b, steps.first, columns.first), steps.count, columns.count);
}

// Rows are packed just before their first product. Under short bands a transposed a is packed all
// at once, since memory is slow to deliver the short runs of one band.
static size_t rows_to_pack(const Tasks *job, const Band *band) {
  if (job->sharing == SHARES_A || band->block.columns.first > band->task->columns.first) return 0;
  if (job->packs_bands) return band->rows.count;
  return band->rows.first == 0 ? band->task->rows.count : 0;
}

static float *strips_of(const Tasks *job, const Band *band, float *workspace) {
  const Span steps = band->block.steps;
  if (job->sharing == SHARES_A)
    return shared_line(job, steps, band->task->rows.first + band->rows.first);
  const size_t row = job->keeps_strips ? band->rows.first : 0;
  return workspace + job->strips_at + row * job->format.words(steps.count);
}

static Matrix floats_of_a(const Band *band) {
  return from(band->task->a, band->rows.first, band->block.steps.first);
}

static Runs memory_of_a(const Tasks *job, const Band *band, float *workspace) {
  const size_t rows = band->rows.count, steps = band->block.steps.count;
  if (steps == 0) return (Runs){0};
  if (job->sharing == SHARES_A)
    return (Runs){strips_of(job, band, workspace), 1, rows * job->format.words(steps), 0};
  const bool is_read = !job->packs_a || (job->packs_bands && rows_to_pack(job, band) > 0);
  if (!job->fetches_a || !is_read) return (Runs){0};
  return runs_of(floats_of_a(band), rows, steps);
}

static void supply_a(const Tasks *job, const Band *band, float *workspace, BlockProduct *product) {
  const Matrix a = floats_of_a(band);
  Strips strips = {a, STRIP_ROWS * a.down};
  if (job->packs_a) {
    strips = job->format.kernels->pack_a(a, rows_to_pack(job, band), product->depth,
                                         strips_of(job, band, workspace));
  }
  product->a = strips.first, product->strips_apart = strips.apart;
}

void nnacl_point_at_panels(const Kernels *kernels, const float *packed, size_t first_row,
                           size_t depth, BlockProduct *product) {
  const size_t panel = kernels->panel, whole = product->columns / panel * panel;
  const size_t rest = round_up(product->columns - whole, kernels->lanes);
  product->b = (Panels){packed + (whole ? first_row * panel : 0), panel, panel * depth};
  product->b_rest = (Panels){packed + whole * depth + first_row * rest, rest, 0};
}

// Packing is a waste if b is read only once or twice, or is laid out almost like a panel already. A
// narrow panel of a wider b would crowd a few sets of the cache.
static bool reads_in_place(const Kernels *kernels, Matrix b, size_t rows, size_t columns) {
  return b.across == 1 && columns % kernels->lanes == 0 &&
         (rows <= STRIP_ROWS || b.down <= NARROW_COLUMNS ||
          (rows <= FEW_ROWS && b.down <= NEAR_STRIDE && kernels->panel >= NARROW_COLUMNS));
}

static Matrix widened_b(const Tasks *job, Block block, float *y) {
  const Compact *b = &job->all.compact_b;
  if (job->all.compact_is_transposed) {
    job->kernels->compact->widen(b, block.columns, block.steps, y);
    return (Matrix){y, 1, block.steps.count};
  }
  job->kernels->compact->widen(b, block.steps, block.columns, y);
  return (Matrix){y, block.columns.count, 1};
}

// A b that must be widened or centred goes through `copy` one panel at a time, and is packed while
// that is in the cache.
static void pack_b(const Tasks *job, Matrix b, Block block, float *panels, float *copy) {
  const float *centres = job->all.centres_b ? job->all.b_centres : NULL;
  const size_t depth = block.steps.count,
               piece = b.data && !centres ? block.columns.count : job->kernels->panel;
  for (size_t first = 0; first < block.columns.count; first += piece) {
    const Span columns = {block.columns.first + first,
                          size_min(piece, block.columns.count - first)};
    Matrix floats = b.data ? from(b, block.steps.first, columns.first)
                           : widened_b(job, (Block){block.steps, columns}, copy);
    if (centres)
      floats =
          job->kernels->gemm->centred(floats, depth, columns.count, centres + columns.first, copy);
    job->format.kernels->pack_b(floats, depth, columns.count,
                                panels + first * job->format.words(depth));
  }
}

static void supply_b(const Tasks *job, const Task *task, Block block, float *workspace,
                     BlockProduct *product) {
  const Kernels *kernels = job->kernels;
  const Span steps = block.steps, columns = block.columns;
  const size_t words = job->format.words(steps.count), depth = job->all.depth;
  if (job->b_is_packed) {
    nnacl_point_at_panels(kernels, task->b.data + columns.first * depth, steps.first, depth,
                          product);
  } else if (job->sharing == SHARES_B) {
    nnacl_point_at_panels(kernels, shared_line(job, steps, columns.first), 0, words, product);
  } else if (task->b.data && reads_floats(&job->format) && !job->is_thin &&
             reads_in_place(kernels, task->b, task->rows.count, columns.count)) {
    const Matrix b = from(task->b, steps.first, columns.first);
    product->b = (Panels){b.data, b.down, kernels->panel};
    product->b_rest = (Panels){b.data + columns.count / kernels->panel * kernels->panel, b.down, 0};
  } else {
    pack_b(job, task->b, block, workspace, workspace + job->copy_at);
    nnacl_point_at_panels(kernels, workspace, 0, words, product);
  }
}

// The first block of the depth adds the bias and the addend, and the last one clamps.
static float *y_of(const Tasks *job, const Band *band, Epilogue *epilogue) {
  const Gemm *all = &job->all;
  const Task *task = band->task;
  const Block block = band->block;
  const size_t at = task->at + band->rows.first * all->columns + block.columns.first;
  const bool is_chunk = job->chunks > 1;
  float *y = (is_chunk ? job->chunk_sums + task->chunk * result_length(all) : all->y) + at;
  *epilogue = is_chunk ? (Epilogue){.clamp = NO_CLAMP}
                       : epilogue_at(all->epilogue, block.columns.first, at);
  if (block.steps.first > task->depth.first) epilogue->bias = NULL, epilogue->addend = y;
  if (span_end(block.steps) < span_end(task->depth)) epilogue->clamp = NO_CLAMP;
  return y;
}

// The band's part of the next block of b, which the last bands share out.
static Runs share_of(Runs all, const Band *band) {
  const size_t left = band->task->rows.count - band->rows.first;
  const size_t last = size_min(band->task->rows.count, LAST_ROWS);
  const size_t before = all.count * size_min(left, last) / last;
  const size_t after = all.count * size_min(left - band->rows.count, last) / last;
  if (before == after) return (Runs){0};
  return (Runs){all.data + (all.count - before) * all.apart, before - after, all.length, all.apart};
}

// The next band's a, y and addend.
static void ask_for(const Tasks *job, const Band *next, float *workspace, Runs upcoming[]) {
  upcoming[0] = memory_of_a(job, next, workspace);
  upcoming[1] = upcoming[2] = (Runs){0};
  if (!job->fetches_y || next->block.steps.count == 0) return;
  Epilogue epilogue;
  const float *y = y_of(job, next, &epilogue);
  upcoming[1] = (Runs){y, next->rows.count, next->block.columns.count, job->all.columns};
  if (!epilogue.addend || epilogue.addend == y) return;
  upcoming[2] = upcoming[1];
  upcoming[2].data = epilogue.addend;
}

static void multiply_task(const Tasks *job, const Task *task, const Task *next, float *workspace) {
  BlockProduct product = {.y_down = job->all.columns};
  for (Block block = first_block(job, task), after; block.steps.count > 0; block = after) {
    after = block_after(job, task, block);
    const Band following = after.steps.count ? band_at(job, task, after, 0)
                                             : band_at(job, next, first_block(job, next), 0);
    const Runs next_b = memory_of_b(job, following.task->b, following.block);
    product.depth = block.steps.count;
    product.columns = block.columns.count;
    supply_b(job, task, block, workspace, &product);
    for (size_t row = 0; row < task->rows.count; row += job->band_rows) {
      const Band band = band_at(job, task, block, row);
      const size_t end = span_end(band.rows);
      const Band coming = end < task->rows.count ? band_at(job, task, block, end) : following;
      product.rows = band.rows.count;
      supply_a(job, &band, workspace, &product);
      product.y = y_of(job, &band, &product.epilogue);
      ask_for(job, &coming, workspace, product.upcoming);
      product.upcoming[3] = share_of(next_b, &band);
      job->format.kernels->multiply(&product);
    }
  }
}

void nnacl_multiply_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Tasks *job = context;
  Task task = nth_task(job, begin);
  for (size_t index = begin; index < end; index++) {
    // A thread mostly goes on to the next task, even after the end of its range.
    const Task next = index + 1 < job->split.tasks ? nth_task(job, index + 1) : (Task){0};
    multiply_task(job, &task, &next, workspace);
    task = next;
  }
}

void nnacl_pack_shared(const void *context, size_t begin, size_t end, float *workspace) {
  const Tasks *job = context;
  const Cut cut = shared_lines(job);
  for (size_t item = begin, count; item < end; item += count) {
    count = size_min(end - item, cut.pieces - item % cut.pieces);
    const Span steps = nth_piece(job->all.depth, job->block_depth, item / cut.pieces);
    const Span lines =
        span_below((Span){item % cut.pieces * cut.piece, count * cut.piece}, cut.length);
    float *packed = shared_line(job, steps, lines.first);
    if (job->sharing == SHARES_A) {
      job->format.kernels->pack_a(from(job->all.a, lines.first, steps.first), lines.count,
                                  steps.count, packed);
    } else {
      pack_b(job, job->all.b, (Block){steps, lines}, packed, workspace + job->copy_at);
    }
  }
}

void nnacl_add_chunks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Tasks *job = context;
  const Gemm *all = &job->all;
  const size_t pieces = divide_up(all->columns, SUM_COLUMNS);
  for (size_t task = begin; task < end; task++) {
    const Span columns = nth_piece(all->columns, SUM_COLUMNS, task % pieces);
    const size_t at = task / pieces * all->columns + columns.first;
    const Epilogue epilogue = epilogue_at(all->epilogue, columns.first, at);
    job->kernels->gemm->add_chunks(job->chunk_sums ? job->chunk_sums + at : NULL, job->chunks,
                                   result_length(all), &epilogue, all->y + at, columns.count);
  }
}
