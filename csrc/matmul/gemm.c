// Plans a product: its number format, its blocks, and its cut into tasks that never wait.
#include "matmul/gemm_tasks.h"

enum {
  // Blocks.
  SMALL_BLOCK_FLOATS = 6144,  // fit in the first-level cache
  PACKED_A_WORDS = 384 * 256,
  PACKED_A_COLUMNS = 2048,  // that share one copy of a
  SHARED_WORDS = 1 << 20,   // the most of an operand that is packed for all tasks
  SHALLOW_DEPTH = 64,
  STREAMED_DEPTH = 32,  // rows of b that the CPU's prefetcher can follow at once
  THIN_DEPTH = 128,
  SHORT_TILE_ROWS = 4,  // the fewest that keep the FMA units busy
  CACHED_FLOATS = 262144,

  // Chunks of the depth.
  CHUNK_DEPTH = 256,  // at least, or adding the chunks would cost too much
  CHUNK_SAVING = 12,  // a chunk reads at least this many times the floats that it writes
  CHUNK_RESULTS = 65536,
  WANTED_CHUNKS = 64,

  // Costs.
  TASK_CYCLES = 300,
};

static const double WAITING_CYCLES = 0.5;  // for a float that the tile has not fetched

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

// To pack a step of one row or column.
static double packing_cycles(const Tasks *job) {
  return job->format.packing_cycles / (double)job->kernels->lanes;
}

// In float32, a vector of sums takes half a cycle for each step. Reading a in place costs as much
// as half a vector more, and reading a shared line an eighth of packing it. Nothing hides the wait
// for a transposed a.
static Work work_of(const Call *call, const Tasks *job, size_t most_rows, size_t most_columns) {
  const Gemm *all = &job->all;
  const double steps = (double)(all->depth / job->chunks + 8),
               packing = steps * packing_cycles(job);
  const double row = !job->packs_a              ? steps / 4
                     : job->sharing == SHARES_A ? packing / 8
                                                : packing * (job->packs_bands ? 1 : 3);
  const double column = job->sharing == SHARES_B ? packing / 8 : packing;
  const size_t panel = job->kernels->panel;
  const bool packs_floats = job->packs_a && reads_floats(&job->format) && !job->b_is_packed;
  return (Work){all->items * job->chunks,
                {all->rows, most_rows, all->a.across == 1 ? SHORT_TILE_ROWS : STRIP_ROWS, row},
                {all->columns, most_columns,
                 packs_floats ? column_unit(call, all->columns, panel) : panel, column},
                steps / 2 / (double)job->kernels->lanes / job->format.speed,
                TASK_CYCLES + 24 * row};
}

static size_t even_columns(const Tasks *job, size_t most) {
  const size_t all = round_up(job->all.columns, job->kernels->lanes);
  return size_min(all, even_piece(all, most, job->kernels->panel));
}

// Chooses the blocks and the tasks, and gives the workspace that the largest tasks would need.
static size_t cut(const Call *call, Tasks *job) {
  const Gemm *all = &job->all;
  const Blocks *blocks = &job->format.blocks;
  const size_t words = job->format.words(job->block_depth), lanes = job->kernels->lanes;
  const bool has_strips = job->packs_a && (!job->packs_bands || job->sharing == SHARES_A);
  const size_t vectors = has_strips ? blocks->vectors_with_strips : blocks->vectors;
  const size_t columns = all->rows <= FEW_ROWS ? NARROW_COLUMNS : vectors * lanes;
  job->block_columns = even_columns(job, size_max(columns, SMALL_BLOCK_FLOATS / job->block_depth));
  size_t workspace = job->b_is_packed || job->sharing == SHARES_B ? 0 : words * job->block_columns;
  if (all->compact_b.elements || all->centres_b)
    job->copy_at = workspace_floats(&workspace, job->kernels->panel * job->block_depth);
  size_t most_rows = all->rows, most_columns = job->block_columns, kept_rows = job->band_rows;
  if (job->packs_a && job->sharing != SHARES_A) {
    job->keeps_strips = has_strips || (all->columns > job->block_columns && job->format.packs_once);
    if (job->keeps_strips) {
      kept_rows = most_rows = even_piece(all->rows, PACKED_A_WORDS / words, STRIP_ROWS);
      most_columns = even_columns(job, PACKED_A_COLUMNS);
    }
    job->strips_at = workspace_floats(&workspace, words * kept_rows);
  }
  job->split = nnacl_split(call, work_of(call, job, most_rows, most_columns));
  return workspace;
}

// Asking ahead pays only for arrays that outgrow the cache, under tiles long enough to hide it.
static void choose_prefetches(Tasks *job) {
  const Gemm *all = &job->all;
  if (job->block_depth >= SHALLOW_DEPTH) {
    job->fetches_a = all->items * all->rows * all->depth > CACHED_FLOATS;
    job->fetches_b = job->split.rows.piece > FEW_ROWS &&
                     size_mul3(all->items, all->depth, all->columns) > CACHED_FLOATS;
    job->fetches_y = job->fetches_a || job->fetches_b || result_length(all) > CACHED_FLOATS;
  }
  if (!job->packs_bands && !job->fetches_y) job->band_rows = all->rows;
}

static void multiply(Call *call, Tasks *job, size_t workspace) {
  choose_prefetches(job);
  nnacl_parallel(call, split_job(nnacl_multiply_tasks, job, &job->split, workspace));
}

static Job packing_job(const Tasks *job, size_t workspace) {
  const Cut lines = shared_lines(job);
  const size_t items = divide_up(job->all.depth, job->block_depth) * lines.pieces;
  const double cycles =
      (double)(lines.piece * job->block_depth) * (packing_cycles(job) + WAITING_CYCLES);
  return (Job){nnacl_pack_shared, job, items, (size_t)cycles, workspace};
}

// Many small tasks would each pack the same blocks. So the smaller operand may first be packed for
// all, though no arithmetic then hides the wait for it. False if the product is yet to be done.
static bool multiply_sharing(Call *call, Tasks job) {
  const Gemm *all = &job.all;
  if (!job.format.packs_once || all->items > 1 || size_min(all->rows, all->columns) <= FEW_ROWS)
    return false;
  const double unshared = job.split.cycles;
  job.sharing = all->rows < all->columns ? SHARES_A : SHARES_B;
  const size_t blocks = divide_up(all->depth, job.block_depth), words = shared_words(&job, blocks);
  const size_t workspace = cut(call, &job);
  const Job packing = packing_job(&job, workspace);
  const double shared =
      (double)(divide_up(packing.items, call_threads(call)) * packing.item_cycles) +
      CYCLES_PER_THREAD + job.split.cycles;
  // A plan has room for both ways, as it knows neither the threads nor a later batch's sizes.
  if (!call->planning && (job.chunks > 1 || words > SHARED_WORDS || shared >= unshared))
    return false;
  const size_t used = call->used;
  job.shared = nnacl_scratch(call, size_min(words, SHARED_WORDS));
  nnacl_parallel(call, packing);
  multiply(call, &job, workspace);
  call->used = used;
  return !call->planning;
}

// The chunks of a long depth have other blocks than a b that was quantised before.
static bool multiply_quantised(Call *call, Tasks job) {
  if (!job.all.quantised_b || !job.format.packs_once || job.chunks > 1) return false;
  job.sharing = SHARES_B, job.shared = (float *)job.all.quantised_b;
  multiply(call, &job, cut(call, &job));
  return !call->planning;  // it may not be current when the product runs
}

static size_t deepest_block(const Tasks *job) {
  const Gemm *all = &job->all;
  // One strip reads a large b once and in place, which is fastest along its rows.
  const bool streams_b = all->rows <= STRIP_ROWS && all->b.across == 1 &&
                         all->columns > NARROW_COLUMNS && all->depth * all->columns > CACHED_FLOATS;
  if (streams_b && reads_floats(&job->format)) return STREAMED_DEPTH;
  // A product far deeper than tall is mostly a weight gradient, whose a is transposed.
  const Blocks *blocks = &job->format.blocks;
  return all->depth / 4 > all->rows ? blocks->depth_with_strips : blocks->depth;
}

static void multiply_chunks(Call *call, Tasks *job) {
  const Gemm *all = &job->all;
  // Like the chunks, the blocks' depth settles the order of the sums.
  job->chunks = depth_chunks(all);
  const Blocks *blocks = &job->format.blocks;
  job->block_depth =
      even_piece(divide_up(all->depth, job->chunks), deepest_block(job), blocks->depth_unit);
  fold_batch_into_rows(&job->all);
  job->packs_a =
      !reads_floats(&job->format) || (all->a.across != 1 && all->columns > NARROW_COLUMNS);
  // Short bands leave more of the cache to b, but under narrow tiles they are over too soon.
  const bool is_short =
      all->a.across == 1 && all->columns > NARROW_COLUMNS && !blocks->has_tall_bands;
  job->band_rows = is_short ? BAND_ROWS / 4 : BAND_ROWS;
  job->packs_bands = job->packs_a && (all->a.across == 1 || blocks->has_tall_bands);
  if (multiply_quantised(call, *job)) return;
  const size_t workspace = cut(call, job);
  if (multiply_sharing(call, *job)) return;
  if (job->chunks > 1) job->chunk_sums = nnacl_scratch(call, job->chunks * result_length(all));
  multiply(call, job, workspace);
}

// Many long rows repay packing b for the thin kernel, and adding up its lanes.
static bool is_thin(const Kernels *kernels, const Gemm *all) {
  return all->columns <= kernels->lanes / 2 && all->a.across == 1 && all->rows > FEW_ROWS &&
         all->depth >= THIN_DEPTH;
}

void nnacl_gemm(Call *call, const Gemm *product) {
  Tasks job = {.kernels = call->kernels, .all = *product};
  job.format =
      nnacl_format_for(call, product->precision, product->rows, product->depth, product->columns);
  if (call->status != NNACL_OK) return;
  job.all.centres_b &= !reads_floats(&job.format);
  job.is_thin = reads_floats(&job.format) && is_thin(call->kernels, product);
  if (job.is_thin) job.format = nnacl_thin_format(call->kernels);
  job.b_is_packed = product->packed_b && reads_floats(&job.format) && !job.is_thin;
  if (job.b_is_packed) job.all.b = (Matrix){product->packed_b, 0, product->b.across};
  if (product->depth > 0) multiply_chunks(call, &job);
  if (job.chunks == 1) return;
  const size_t pieces = product->items * product->rows * divide_up(product->columns, SUM_COLUMNS);
  const size_t cycles = 20 + (job.chunks + 1) * size_min(product->columns, SUM_COLUMNS) / 4;
  nnacl_parallel(call, (Job){nnacl_add_chunks, &job, pieces, cycles, 0});
}

size_t nnacl_quantise_b(Call *call, Precision precision, Matrix b, size_t depth, size_t columns,
                        float *quantised) {
  Tasks job = {.kernels = call->kernels,
               .all = {.rows = SIZE_LIMIT, .depth = depth, .columns = columns, .b = b},
               .format = nnacl_format_for(call, precision, SIZE_LIMIT, depth, columns),
               .sharing = SHARES_B,
               .shared = quantised};
  if (!job.format.packs_once || depth == 0 || columns == 0) return 0;
  job.block_depth = even_piece(depth, deepest_block(&job), job.format.blocks.depth_unit);
  if (quantised) nnacl_parallel(call, packing_job(&job, 0));
  return shared_words(&job, divide_up(depth, job.block_depth));
}
