// Cuts a product into tasks. Each packs its own blocks of b, so tasks share nothing and never wait.
#include "matmul/gemm.h"

#include "base/split.h"
#include "matmul/compact_kernels.h"
#include "matmul/kernels.h"

enum {
  // Blocks.
  SMALL_BLOCK_FLOATS = 6144,  // fit in the first-level cache
  PACKED_A_WORDS = 384 * 256,
  PACKED_A_COLUMNS = 2048,  // that share one copy of a
  FEW_ROWS = 64,            // wait for b longer than they multiply it
  NARROW_COLUMNS = 64,
  SHALLOW_DEPTH = 64,
  NEAR_STRIDE = 512,  // rows that are further apart may crowd a few sets of the cache
  CACHED_FLOATS = 262144,

  // Chunks of the depth.
  CHUNK_DEPTH = 256,  // at least, or adding the chunks would cost too much
  CHUNK_SAVING = 12,  // a chunk reads at least this many times the floats that it writes
  CHUNK_RESULTS = 65536,
  WANTED_CHUNKS = 64,
  SUM_COLUMNS = 1024,

  // Costs.
  TASK_CYCLES = 300,
  PACKING_ROWS = 24,  // are multiplied by a block in the time that it takes to pack it
};

typedef struct {
  const Kernels *kernels;
  Gemm all;
  Format format;
  Split split;
  size_t chunks, block_depth, block_columns;
  bool b_is_packed, packs_a, fetches_a, fetches_b, fetches_y;
  float *chunk_sums;  // a y for each chunk of the depth, if there are several
  size_t strips_at, widened_at;
} Tasks;

typedef struct {
  const float *a;
  Matrix b;
  size_t chunk, at;  // where its rows start in y
  Span rows, depth, columns;
} Task;

// A block of a task's b. One with no steps comes after the last.
typedef struct {
  Span steps, columns;
} Block;

void nnacl_pack_block(const Kernels *kernels, Matrix b, Span steps, Span columns, size_t first_row,
                      size_t depth, float *packed) {
  const bool plain = b.across == 1;
  const Packing packing = {b.data + steps.first * b.down + columns.first * b.across,
                           packed,
                           plain ? b.down : b.across,
                           first_row,
                           steps.count,
                           depth,
                           columns.count};
  (plain ? kernels->matmul->pack : kernels->matmul->pack_transposed)(&packing);
}

static size_t span_end(Span span) { return span.first + span.count; }
static size_t result_length(const Gemm *all) { return all->items * all->rows * all->columns; }

static Task nth_task(const Tasks *job, size_t index) {
  const Gemm *all = &job->all;
  const Part part = nth_part(&job->split, index);
  const size_t item = part.grid / job->chunks;
  const Place place = nth_place(&all->batch, item);
  Task task = {
      .b = all->b, .chunk = part.grid % job->chunks, .rows = part.rows, .columns = part.columns};
  if (task.b.data && !job->b_is_packed) task.b.data += place.offsets[1];
  task.a = all->a.data + place.offsets[0] + task.rows.first * all->a.down;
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

static Runs memory_of_b(const Tasks *job, Matrix b, Block block) {
  const Span steps = block.steps, columns = block.columns;
  if (steps.count == 0 || !job->fetches_b) return (Runs){0};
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
  const float *first = b.data + steps.first * b.down + columns.first * b.across;
  return b.across == 1 ? (Runs){first, steps.count, columns.count, b.down}
                       : (Runs){first, columns.count, steps.count, b.across};
}

static void supply_a(const Tasks *job, const Task *task, Span steps, float *workspace,
                     BlockProduct *product) {
  product->a = job->all.a;
  product->a.data = task->a + steps.first * product->a.across;
  product->strips_apart = STRIP_ROWS * product->a.down;
  product->convert_a = job->format.kernels->convert_a;
  if (!job->packs_a) return;
  const Strips strips = job->format.kernels->pack_a(product->a, product->rows, steps.count,
                                                    workspace + job->strips_at);
  product->a = strips.first, product->strips_apart = strips.apart, product->convert_a = NULL;
}

void nnacl_point_at_panels(const Kernels *kernels, const float *packed, size_t first_row,
                           size_t depth, BlockProduct *product) {
  const size_t panel = kernels->panel, whole = product->columns / panel * panel;
  const size_t rest = round_up(product->columns - whole, kernels->lanes);
  product->b = (Panels){packed + (whole ? first_row * panel : 0), panel, panel * depth};
  product->b_rest = (Panels){packed + whole * depth + first_row * rest, rest, 0};
}

// Packing is a waste if b is read only once or twice, or is laid out almost like a panel already.
// A narrow panel of a wider b would crowd a few sets of the cache.
static bool reads_in_place(const Kernels *kernels, Matrix b, size_t rows, size_t columns) {
  return b.across == 1 && columns % kernels->lanes == 0 &&
         (rows <= STRIP_ROWS || b.down <= NARROW_COLUMNS ||
          (rows <= FEW_ROWS && b.down <= NEAR_STRIDE && kernels->panel >= NARROW_COLUMNS));
}

// One panel at a time is widened, and packed while it is in the cache.
static void pack_compact(const Tasks *job, Block block, float *workspace) {
  const bool transposed = job->all.compact_is_transposed;
  const size_t depth = block.steps.count, panel = job->kernels->panel;
  float *widened = workspace + job->widened_at;
  for (size_t first = 0; first < block.columns.count; first += panel) {
    const Span columns = {block.columns.first + first,
                          size_min(panel, block.columns.count - first)};
    job->kernels->compact->widen(&job->all.compact_b, transposed ? columns : block.steps,
                                 transposed ? block.steps : columns, widened);
    const Matrix b = {widened, transposed ? 1 : columns.count, transposed ? depth : 1};
    job->format.kernels->pack_b(b, depth, columns.count,
                                workspace + first * job->format.words(depth));
  }
}

static void supply_b(const Tasks *job, Matrix b, Block block, float *workspace,
                     BlockProduct *product) {
  const Kernels *kernels = job->kernels;
  const Span steps = block.steps, columns = block.columns;
  if (job->b_is_packed) {
    const size_t depth = job->all.depth;
    nnacl_point_at_panels(kernels, b.data + columns.first * depth, steps.first, depth, product);
    return;
  }
  nnacl_point_at_panels(kernels, workspace, 0, job->format.words(steps.count), product);
  if (!b.data) {
    pack_compact(job, block, workspace);
    return;
  }
  b.data += steps.first * b.down + columns.first * b.across;
  if (reads_floats(&job->format) && reads_in_place(kernels, b, product->rows, columns.count)) {
    product->b = (Panels){b.data, b.down, kernels->panel};
    product->b_rest = (Panels){b.data + columns.count / kernels->panel * kernels->panel, b.down, 0};
  } else {
    job->format.kernels->pack_b(b, steps.count, columns.count, workspace);
  }
}

// The first block of the depth adds the bias and the addend, and the last one clamps.
static void supply_y(const Tasks *job, const Task *task, Block block, BlockProduct *product) {
  const Gemm *all = &job->all;
  const size_t at = task->at + block.columns.first;
  if (job->chunks > 1) {
    product->y = job->chunk_sums + task->chunk * result_length(all) + at;
    product->epilogue = (Epilogue){.clamp = NO_CLAMP};
  } else {
    product->y = all->y + at;
    product->epilogue = epilogue_at(all->epilogue, block.columns.first, at);
  }
  if (block.steps.first > task->depth.first)
    product->epilogue.bias = NULL, product->epilogue.addend = product->y;
  if (span_end(block.steps) < span_end(task->depth)) product->epilogue.clamp = NO_CLAMP;
}

static void multiply_task(const Tasks *job, const Task *task, const Task *next, float *workspace) {
  BlockProduct product = {.y_down = job->all.columns,
                          .rows = task->rows.count,
                          .fetches_a = job->fetches_a,
                          .fetches_y = job->fetches_y};
  for (Block block = first_block(job, task), after; block.steps.count > 0; block = after) {
    after = block_after(job, task, block);
    product.depth = block.steps.count;
    product.columns = block.columns.count;
    product.next_b = after.steps.count ? memory_of_b(job, task->b, after)
                                       : memory_of_b(job, next->b, first_block(job, next));
    if (block.columns.first == task->columns.first)
      supply_a(job, task, block.steps, workspace, &product);
    supply_b(job, task->b, block, workspace, &product);
    supply_y(job, task, block, &product);
    job->format.kernels->multiply(&product);
  }
}

static void multiply_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Tasks *job = context;
  Task task = nth_task(job, begin);
  for (size_t index = begin; index < end; index++) {
    // A thread mostly goes on to the next task, even after the end of its range.
    const Task next = index + 1 < job->split.tasks ? nth_task(job, index + 1) : (Task){0};
    multiply_task(job, &task, &next, workspace);
    task = next;
  }
}

static void add_chunk_tasks(const void *context, size_t begin, size_t end,
                            float *workspace UNUSED) {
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

// A long depth is cut where the result alone makes too few tasks. This settles the order of the
// sums, so it looks at nothing but the shapes.
static size_t depth_chunks(const Gemm *all) {
  const size_t results = all->rows * all->columns;
  const size_t blocks = all->items * divide_up(results, CHUNK_RESULTS);
  const size_t shortest =
      size_max(CHUNK_DEPTH, CHUNK_SAVING * (results / (all->rows + all->columns)));
  size_t chunks = 1;  // a power of two, which the usual thread counts divide
  while (2 * chunks * blocks <= WANTED_CHUNKS && 2 * chunks * shortest <= all->depth) chunks *= 2;
  return chunks;
}

// Items that share b, and whose rows of a follow on evenly, are one taller product.
static void fold_batch_into_rows(Gemm *all) {
  const WalkAxis inner = all->batch.axes[0];
  if (inner.length == 1 || inner.strides[1] != 0) return;
  if (all->rows == 1 && all->a.across == 1) all->a.down = (size_t)inner.strides[0];
  if ((size_t)inner.strides[0] != all->rows * all->a.down) return;
  all->rows *= inner.length;
  all->items /= inner.length;
  all->batch.axes[0].length = 1;
}

// A vector of sums takes half a cycle for each step. Reading a costs as much as half a vector more,
// and copying it as much as four.
static Work work_of(const Tasks *job, size_t most_rows, size_t most_columns) {
  const Gemm *all = &job->all;
  const double steps = (double)(all->depth / job->chunks + 8);
  const double cell = steps / 2 / (double)job->kernels->lanes,
               row = steps * (job->packs_a ? 2 : .25);
  return (Work){all->items * job->chunks,
                {all->rows, most_rows, STRIP_ROWS, row},
                {all->columns, most_columns, job->kernels->panel, PACKING_ROWS * cell},
                cell,
                TASK_CYCLES + PACKING_ROWS * row};
}

static size_t even_columns(const Tasks *job, size_t most) {
  const size_t all = round_up(job->all.columns, job->kernels->lanes);
  return size_min(all, even_piece(all, most, job->kernels->panel));
}

// Chooses the blocks and the tasks, and gives the workspace that the largest tasks would need.
static size_t cut(const Call *call, Tasks *job) {
  const Gemm *all = &job->all;
  job->packs_a = all->a.across != 1 && all->columns > NARROW_COLUMNS;
  const size_t vectors =
      job->packs_a ? job->format.blocks.vectors_with_strips : job->format.blocks.vectors;
  const size_t words = job->format.words(job->block_depth);
  const size_t columns = all->rows <= FEW_ROWS ? NARROW_COLUMNS : vectors * job->kernels->lanes;
  job->block_columns = even_columns(job, size_max(columns, SMALL_BLOCK_FLOATS / job->block_depth));
  size_t workspace = job->b_is_packed ? 0 : words * job->block_columns;
  if (all->compact_b.elements)
    job->widened_at = workspace_floats(&workspace, job->kernels->panel * job->block_depth);
  size_t most_rows = all->rows, most_columns = job->block_columns;
  if (job->packs_a) {
    most_rows = even_piece(all->rows, PACKED_A_WORDS / words, STRIP_ROWS);
    most_columns = even_columns(job, PACKED_A_COLUMNS);
    job->strips_at = workspace_floats(&workspace, words * most_rows);
  }
  job->split = nnacl_split(call, work_of(job, most_rows, most_columns));
  return workspace;
}

// Asking ahead pays only for arrays that outgrow the cache, under tiles long enough to hide it.
static void choose_prefetches(Tasks *job) {
  const Gemm *all = &job->all;
  if (job->block_depth < SHALLOW_DEPTH) return;
  job->fetches_a = !job->packs_a && all->items * all->rows * all->depth > CACHED_FLOATS;
  job->fetches_b = job->split.rows.piece > FEW_ROWS &&
                   size_mul3(all->items, all->depth, all->columns) > CACHED_FLOATS;
  job->fetches_y = result_length(all) > CACHED_FLOATS;
}

static void multiply_chunks(Call *call, Tasks *job) {
  // Like the chunks, the blocks' depth settles the order of the sums.
  job->chunks = depth_chunks(&job->all);
  // A product far deeper than tall is mostly a weight gradient, whose a is transposed.
  const Blocks *blocks = &job->format.blocks;
  const size_t deepest =
      job->all.depth / 4 > job->all.rows ? blocks->depth_with_strips : blocks->depth;
  job->block_depth =
      even_piece(divide_up(job->all.depth, job->chunks), deepest, blocks->depth_unit);
  if (job->chunks > 1)
    job->chunk_sums = nnacl_scratch(call, job->chunks * result_length(&job->all));
  fold_batch_into_rows(&job->all);
  const size_t workspace = cut(call, job);
  choose_prefetches(job);
  nnacl_parallel(call, split_job(multiply_tasks, job, &job->split, workspace));
}

void nnacl_gemm(Call *call, const Gemm *product) {
  Tasks job = {.kernels = call->kernels, .all = *product};
  job.format =
      nnacl_format_for(call, product->precision, product->rows, product->depth, product->columns);
  if (call->status != NNACL_OK) return;
  job.b_is_packed = product->packed_b && reads_floats(&job.format);
  if (job.b_is_packed) job.all.b = (Matrix){.data = product->packed_b};
  if (product->depth > 0) multiply_chunks(call, &job);
  if (job.chunks == 1) return;
  const size_t pieces = product->items * product->rows * divide_up(product->columns, SUM_COLUMNS);
  const size_t cycles = 20 + (job.chunks + 1) * size_min(product->columns, SUM_COLUMNS) / 4;
  nnacl_parallel(call, (Job){add_chunk_tasks, &job, pieces, cycles, 0});
}
