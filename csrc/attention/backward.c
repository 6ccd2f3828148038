// Attention's gradients. The weights are computed again, block by block.
#include "attention/products.h"
#include "net/operations.h"

// The gradient of k or of v. Heads that share it each write their own, and those are then added.
typedef struct {
  float *whole, *by_head;
  size_t size, apart, sums_at;
} KeyGradient;

// Some queries' rows of q or of dy: as they are, and transposed.
typedef struct {
  size_t size, apart;
  size_t rows_at, block_at, packed_rows_at, packed_block_at;
} BothWays;

typedef struct {
  Right rows, block;
} Queries;

typedef struct {
  Attention all;
  const float *y, *dy, *log_totals;
  float *dq, *dbias;
  KeyGradient dk, dv;
  BothWays q_copy, dy_copy;
  KeyOperand k, v, k_transposed;
  size_t scores_at, gradients_at, sums_at, packed_at;
  size_t rows_at_once;  // a task takes all sequences that add to the same part of dbias
  size_t heads_at_once;
  Split split;  // of each head's queries and real keys
} Backward;

// The rows are only for the gradient of the keys or the values.
static Queries copy_both_ways(const Attention *all, const float *source, size_t count, float factor,
                              const BothWays *to, bool with_rows, float *workspace) {
  const struct attention_kernels *kernels = all->kernels->attention;
  const size_t size = to->size, stride = all->in.heads * size, lanes = all->kernels->lanes;
  float *rows = workspace + to->rows_at, *block = workspace + to->block_at;
  kernels->rows_to_block(source, stride, count, size, factor, block);
  Queries copies = {.block = nnacl_right(all, block, QUERY_BLOCK, size, round_up(count, lanes),
                                         workspace + to->packed_block_at)};
  if (!with_rows) return copies;
  const bool is_copied = reads_floats(&all->format) || factor != 1 || size % lanes != 0;
  if (is_copied) kernels->gather_rows(source, stride, NULL, count, size, factor, rows, to->apart);
  copies.rows = nnacl_right(all, is_copied ? rows : source, is_copied ? to->apart : stride, count,
                            round_up(size, lanes), workspace + to->packed_rows_at);
  return copies;
}

static void add_to_keys(const Backward *job, Multiplier *m, const KeyGradient *gradient,
                        const float *block, const Right *rows, Span keys, float *workspace) {
  if (!gradient->whole) return;
  const Left weights = nnacl_left(&job->all, (Matrix){block, QUERY_BLOCK, 1}, keys.count,
                                  rows->depth, workspace + job->packed_at);
  nnacl_multiply_blocks(m, weights, rows,
                        workspace + gradient->sums_at + keys.first * gradient->apart,
                        gradient->apart, true);
}

static Multiplier multiplier_for(const Backward *job, const Head *head, Span queries,
                                 const Scores *seen) {
  const Attention *all = &job->all;
  const AttentionInputs *in = &all->in;
  const Span rows = {head->queries.first + queries.first, queries.count};
  const size_t products = 2 + !!job->dq + !!job->dk.whole + !!job->dv.whole;
  Multiplier m = multiplier_of(all, head, seen, products);
  want(&m, job->dq, rows, head->head, in->heads, in->size);
  nnacl_want_next_queries(&m, head, queries, in->q.data, in->size);
  nnacl_want_next_queries(&m, head, queries, job->dy, in->value_size);
  nnacl_want_next_queries(&m, head, queries, job->y, in->value_size);
  const Span keys = share_of_keys(all, head, queries);
  want(&m, job->dk.by_head, keys, head->head, in->heads, in->size);
  want(&m, job->dv.by_head, keys, head->head, in->heads, in->value_size);
  nnacl_want_next_keys(&m, head, keys);
  return m;
}

// `spare` has room for a block.
static void add_to_bias(const Backward *job, const Head *head, const Scores *block, size_t queries,
                        const float *gradients, float *spare) {
  const AttentionInputs *in = &job->all.in;
  const size_t matrix = (in->bias_by_row ? head->row : 0) * in->heads + head->head;
  float ones[QUERY_BLOCK];
  for (size_t i = 0; i < QUERY_BLOCK; i++) ones[i] = 1;
  job->all.kernels->attention->block_to_rows(gradients, ones, queries, block->keys, spare,
                                             KEY_BLOCK);
  for (size_t query = 0; query < queries; query++, spare += KEY_BLOCK) {
    float *sums = job->dbias + (matrix * in->queries + block->query_places[query]) * in->keys;
    if (is_unbroken(block, 1)) {
      sums += block->key_places[0];
      job->all.kernels->gemm->add_chunks(spare, 1, 0, &(Epilogue){NULL, sums, NO_CLAMP}, sums,
                                         block->keys);
    } else {
      for (size_t key = 0; key < block->keys; key++) sums[block->key_places[key]] += spare[key];
    }
  }
}

static void attend_back(const Backward *job, const Head *head, Span queries, Span own_keys,
                        float *workspace) {
  const Attention *all = &job->all;
  const AttentionInputs *in = &all->in;
  const struct attention_kernels *kernels = all->kernels->attention;
  const size_t size = in->size, value_size = in->value_size;
  const size_t at = (head->queries.first + queries.first) * in->heads + head->head;
  float *scores = workspace + job->scores_at, *gradients = workspace + job->gradients_at;
  float *sums = workspace + job->sums_at;
  float largest[QUERY_BLOCK], log_totals[QUERY_BLOCK], dots[QUERY_BLOCK], scales[QUERY_BLOCK];
  uint32_t places[QUERY_BLOCK];
  for (size_t i = 0; i < QUERY_BLOCK; i++) {
    const size_t parts = 2 * (at + i * in->heads);
    largest[i] = i < queries.count ? job->log_totals[parts] : 0;
    log_totals[i] = i < queries.count ? job->log_totals[parts + 1] : INFINITY;
    scales[i] = (float)in->scale;
  }

  Scores seen = nnacl_scores_of(all, head, queries, places);
  const size_t first = size_max(seen.first_key, own_keys.first);
  seen.keys = span_below((Span){first, SIZE_MAX},
                         size_min(seen.first_key + seen.keys, own_keys.first + own_keys.count))
                  .count;
  seen.key_places += first - seen.first_key;
  seen.first_key = first;
  if (seen.keys == 0 && !job->dq) return;
  const Queries q = copy_both_ways(all, in->q.data + at * size, queries.count, (float)in->scale,
                                   &job->q_copy, job->dk.whole, workspace);
  const Queries dy = copy_both_ways(all, job->dy + at * value_size, queries.count, 1, &job->dy_copy,
                                    job->dv.whole, workspace);
  kernels->rows_to_block(job->y + at * value_size, in->heads * value_size, queries.count,
                         value_size, 1, sums);
  kernels->dot_columns(sums, workspace + job->dy_copy.block_at, value_size, seen.queries, dots);
  Multiplier m = multiplier_for(job, head, queries, &seen);
  if (seen.keys == 0) memset(sums, 0, size * QUERY_BLOCK * sizeof(float));
  for (size_t piece = 0; piece < key_pieces(head, &seen); piece++) {
    const Scores block = some_keys(head, seen, piece);
    const Span keys = {block.first_key, block.keys};
    if (in->bias.data) nnacl_load_bias(all, head, &block, queries.count, scores);
    nnacl_multiply_blocks(&m, nnacl_keys_of(all, &job->k, head, &block, workspace), &q.block,
                          scores, QUERY_BLOCK, in->bias.data);
    nnacl_multiply_blocks(&m, nnacl_keys_of(all, &job->v, head, &block, workspace), &dy.block,
                          gradients, QUERY_BLOCK, false);
    kernels->weigh_grad(&block, scores, gradients, largest, log_totals, dots);
    add_to_keys(job, &m, &job->dv, scores, &dy.rows, keys, workspace);
    if (job->dbias) add_to_bias(job, head, &block, queries.count, gradients, scores);
    add_to_keys(job, &m, &job->dk, gradients, &q.rows, keys, workspace);
    if (job->dq) {
      const Right slopes = nnacl_right(all, gradients, QUERY_BLOCK, keys.count, block.queries,
                                       workspace + job->packed_at);
      nnacl_multiply_blocks(&m, nnacl_keys_of(all, &job->k_transposed, head, &block, workspace),
                            &slopes, sums, QUERY_BLOCK, piece > 0);
    }
  }
  if (job->dq)
    kernels->block_to_rows(sums, scales, queries.count, size, job->dq + at * size,
                           in->heads * size);
}

static void clear_sums(const KeyGradient *gradient, Span keys, float *workspace) {
  if (!gradient->whole) return;
  memset(workspace + gradient->sums_at + keys.first * gradient->apart, 0,
         keys.count * gradient->apart * sizeof(float));
}

// Padding gets zeros, from the task that has the first keys.
static void store_sums(const Attention *all, const KeyGradient *gradient, const Head *head,
                       Span keys, const float *workspace) {
  if (!gradient->whole) return;
  const size_t rows = head->key_rows.count, size = gradient->size;
  for (size_t row = 0, key = 0; row < rows; row++) {
    float *to =
        gradient->by_head + ((head->key_rows.first + row) * all->in.heads + head->head) * size;
    const bool is_real = all->in.packed || (key < head->keys && head->places[key] == row);
    if (is_real && key - keys.first < keys.count)
      memcpy(to, workspace + gradient->sums_at + key * gradient->apart, size * sizeof(float));
    if (!is_real && keys.first == 0) memset(to, 0, size * sizeof(float));
    key += is_real;
  }
}

static void head_back(const Backward *job, const Head *head, Part part, float *workspace) {
  const Span queries = span_below(part.rows, head->queries.count);
  const Span keys = span_below(part.columns, head->keys);
  clear_sums(&job->dk, keys, workspace);
  clear_sums(&job->dv, keys, workspace);
  for (size_t done = 0; done < queries.count; done += QUERY_BLOCK) {
    const Span block = {queries.first + done, size_min(QUERY_BLOCK, queries.count - done)};
    attend_back(job, head, block, keys, workspace);
  }
  store_sums(&job->all, &job->dk, head, keys, workspace);
  store_sums(&job->all, &job->dv, head, keys, workspace);
}

static void head_back_in_rows(const Backward *job, size_t number, Part part, Head *head,
                              float *workspace) {
  const size_t heads = job->all.in.heads, scores = job->all.in.queries * job->all.in.keys;
  if (job->dbias) memset(job->dbias + number * scores, 0, scores * sizeof(float));
  for (size_t row = 0; row < job->rows_at_once; row++) {
    if (nnacl_visit_head(&job->all, number / heads + row, number % heads, workspace, head)) {
      nnacl_pack_keys(&job->all, &job->k, head, workspace);
      nnacl_pack_keys(&job->all, &job->v, head, workspace);
      if (job->dq) nnacl_pack_keys(&job->all, &job->k_transposed, head, workspace);
    }
    head_back(job, head, part, workspace);
  }
}

static void backward_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Backward *job = context;
  Head head = {0};
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    for (size_t i = 0; i < job->heads_at_once; i++)
      head_back_in_rows(job, part.grid * job->heads_at_once + i, part, &head, workspace);
  }
}

// dq sums over the keys, and the others over the queries, so each allows one side to be cut.
static Split split_for(const Call *call, const Backward *job, bool for_queries, bool for_keys) {
  const AttentionInputs *in = &job->all.in;
  const size_t queries = size_max(in->queries, 1), keys = size_max(in->keys, 1);
  const double size = (double)(in->size + in->value_size), lanes = (double)call->kernels->lanes;
  const double products = 2 + for_queries + 2 * for_keys;
  const size_t rows = job->dbias && !in->bias_by_row ? 1 : in->batch;
  const double visits = (double)(job->rows_at_once * job->heads_at_once) *
                        (double)size_max(keys_in_reach(in), 1) / (double)keys;
  return nnacl_split(call, (Work){rows * in->heads / job->heads_at_once,
                                  {queries, queries, for_keys ? queries : QUERY_BLOCK, 2 * size},
                                  {keys, keys, for_queries ? keys : STRIP_ROWS, size / 2},
                                  visits * (products * size / 4 + 12) / lanes,
                                  1000 + (double)keys * size / 4});
}

static void run_job(Call *call, Backward job, Split split, size_t workspace) {
  job.split = split;
  nnacl_parallel(call, split_job(backward_tasks, &job, &split, workspace));
}

// With few heads for the threads, it pays to compute the weights twice.
static void share_out(Call *call, Backward job, size_t workspace) {
  const Split together = split_for(call, &job, true, true);
  const Split for_queries = split_for(call, &job, true, false),
              for_keys = split_for(call, &job, false, true);
  if (call->planning || job.dbias ||
      for_queries.cycles + for_keys.cycles + CYCLES_PER_THREAD >= together.cycles) {
    run_job(call, job, together, workspace);
    return;
  }
  Backward keys_alone = job;
  keys_alone.dq = job.dk.whole = job.dv.whole = NULL;
  run_job(call, keys_alone, for_keys, workspace);
  if (job.dq) run_job(call, job, for_queries, workspace);
}

static void add_groups(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Backward *job = context;
  const size_t group = job->all.in.heads / job->all.in.kv_heads;
  const KeyGradient *const both[] = {&job->dk, &job->dv};
  for (size_t i = 0; i < 2; i++) {
    const size_t size = both[i]->size;
    for (size_t row = begin; both[i]->whole && row < end; row++) {
      job->all.kernels->gemm->add_chunks(both[i]->by_head + row * group * size, group, size,
                                         &(Epilogue){.clamp = NO_CLAMP},
                                         both[i]->whole + row * size, size);
    }
  }
}

static KeyGradient key_gradient(Call *call, const Attention *all, float *whole, size_t size,
                                size_t apart, size_t *workspace) {
  KeyGradient gradient = {whole, whole, size, apart,
                          workspace_floats(workspace, size_mul(all->in.keys, apart))};
  if (whole && all->in.heads > all->in.kv_heads)
    gradient.by_head = nnacl_scratch(call, size_mul3(all->key_rows, all->in.heads, size));
  return gradient;
}

static BothWays both_ways(const Attention *all, size_t size, size_t apart, size_t *workspace) {
  BothWays room = {.size = size, .apart = apart};
  room.rows_at = workspace_floats(workspace, size_mul(apart, QUERY_BLOCK));
  room.block_at = workspace_floats(workspace, size_mul(apart, QUERY_BLOCK));
  room.packed_rows_at = nnacl_room_for_right(all, QUERY_BLOCK, size, workspace);
  room.packed_block_at = nnacl_room_for_right(all, size, QUERY_BLOCK, workspace);
  return room;
}

// dbias has the bias's shape, but always all the heads.
#define ATTENTION_GRAD(X)  \
  ATTENTION_INPUTS(X)      \
  X(Floats, y)             \
  X(Floats, log_totals)    \
  X(Floats, dy)            \
  X(OptionalFloatsOut, dq) \
  X(OptionalFloatsOut, dk) \
  X(OptionalFloatsOut, dv) \
  X(OptionalFloatsOut, dbias)
OPERATION(attention_grad, ATTENTION_GRAD) {
  Backward job = {.all = nnacl_attention_for(call, &GATHER(AttentionInputs, ATTENTION_INPUTS))};
  const Attention *all = &job.all;
  job.y = BUFFER(y, size_mul3(all->query_rows, args->heads, args->value_size));
  job.dy = BUFFER(dy, args->y.length);
  job.log_totals = BUFFER(log_totals, size_mul3(all->query_rows, args->heads, 2));
  job.dq = BUFFER(dq, args->q.length);
  float *dk = BUFFER(dk, args->k.length), *dv = BUFFER(dv, args->v.length);
  job.dbias = BUFFER(dbias, size_mul3(args->bias_by_row ? args->batch : 1, args->heads,
                                      size_mul(args->queries, args->keys)));
  job.rows_at_once = job.dbias && !args->bias_by_row ? args->batch : 1;
  if (call->status != NNACL_OK) return;
  job.heads_at_once = job.rows_at_once > 1 ? 1 : heads_at_once(call, &all->in);
  size_t workspace = all->workspace;
  job.dk = key_gradient(call, all, dk, args->size, all->size_apart, &workspace);
  job.dv = key_gradient(call, all, dv, args->value_size, all->value_apart, &workspace);
  job.q_copy = both_ways(all, args->size, all->size_apart, &workspace);
  job.dy_copy = both_ways(all, args->value_size, all->value_apart, &workspace);
  job.k = nnacl_key_operand(all, false, false, &workspace);
  job.v = nnacl_key_operand(all, true, false, &workspace);
  job.k_transposed = nnacl_key_operand(all, false, true, &workspace);
  job.packed_at = nnacl_room_for_left(all, KEY_BLOCK, KEY_BLOCK, &workspace);  // or for a right one
  job.scores_at = workspace_floats(&workspace, KEY_BLOCK * QUERY_BLOCK);
  job.gradients_at = workspace_floats(&workspace, KEY_BLOCK * QUERY_BLOCK);
  job.sums_at =
      workspace_floats(&workspace, size_mul(size_max(args->size, args->value_size), QUERY_BLOCK));
  const size_t sizes = args->size + args->value_size;
  share_out(call, job, workspace);
  if (args->heads > args->kv_heads)
    nnacl_parallel(call, (Job){add_groups, &job, all->key_rows * args->kv_heads, 20 + sizes, 0});
}
