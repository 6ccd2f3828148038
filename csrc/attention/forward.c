// softmax(scale q k^T + bias) v. A query that sees no key gives zeros.
#include <float.h>

#include "attention/products.h"
#include "base/elementary.h"
#include "net/operations.h"

typedef struct {
  Attention all;
  float *y, *log_totals;
  size_t heads_at_once;
  Split split;  // of those heads' queries
  KeyOperand k, v_transposed;
  size_t queries_at, scores_at, sums_at, packed_queries_at, packed_scores_at;
} Forward;

static void attend(const Forward *job, const Head *head, Span queries, float *workspace) {
  const Attention *all = &job->all;
  const AttentionInputs *in = &all->in;
  const struct attention_kernels *kernels = all->kernels->attention;
  const size_t row = head->queries.first + queries.first, at = row * in->heads + head->head;
  float *q = workspace + job->queries_at, *scores = workspace + job->scores_at;
  float *sums = workspace + job->sums_at;
  float largest[QUERY_BLOCK], totals[QUERY_BLOCK] = {0};
  uint32_t places[QUERY_BLOCK];
  for (size_t i = 0; i < QUERY_BLOCK; i++) largest[i] = -FLT_MAX;  // -inf less itself would be NaN

  const Scores seen = nnacl_scores_of(all, head, queries, places);
  kernels->rows_to_block(in->q.data + at * in->size, in->heads * in->size, queries.count, in->size,
                         (float)in->scale, q);
  const Right q_block =
      nnacl_right(all, q, QUERY_BLOCK, in->size, seen.queries, workspace + job->packed_queries_at);
  Multiplier m = multiplier_of(all, head, &seen, 2);
  want(&m, job->y, (Span){row, queries.count}, head->head, in->heads, in->value_size);
  nnacl_want_next_queries(&m, head, queries, in->q.data, in->size);
  nnacl_want_next_keys(&m, head, share_of_keys(all, head, queries));
  if (seen.keys == 0) memset(sums, 0, in->value_size * QUERY_BLOCK * sizeof(float));
  for (size_t piece = 0; piece < key_pieces(head, &seen); piece++) {
    const Scores block = some_keys(head, seen, piece);
    if (in->bias.data) nnacl_load_bias(all, head, &block, queries.count, scores);
    nnacl_multiply_blocks(&m, nnacl_keys_of(all, &job->k, head, &block, workspace), &q_block,
                          scores, QUERY_BLOCK, in->bias.data);
    kernels->weigh(&block, scores, largest, totals, sums, piece > 0 ? in->value_size : 0);
    const Right weights = nnacl_right(all, scores, QUERY_BLOCK, block.keys, block.queries,
                                      workspace + job->packed_scores_at);
    nnacl_multiply_blocks(&m, nnacl_keys_of(all, &job->v_transposed, head, &block, workspace),
                          &weights, sums, QUERY_BLOCK, piece > 0);
  }
  for (size_t i = 0; job->log_totals && i < queries.count; i++) {
    float *parts = job->log_totals + 2 * (at + i * in->heads);
    parts[0] = largest[i], parts[1] = totals[i] == 0 ? INFINITY : nnacl_logf(totals[i]);
  }
  for (size_t i = 0; i < QUERY_BLOCK; i++) totals[i] = totals[i] == 0 ? 0 : 1 / totals[i];
  kernels->block_to_rows(sums, totals, queries.count, in->value_size, job->y + at * in->value_size,
                         in->heads * in->value_size);
}

static void attend_all(const Forward *job, size_t number, Span rows, Head *head, float *workspace) {
  const size_t heads = job->all.in.heads;
  if (nnacl_visit_head(&job->all, number / heads, number % heads, workspace, head)) {
    nnacl_pack_keys(&job->all, &job->k, head, workspace);
    nnacl_pack_keys(&job->all, &job->v_transposed, head, workspace);
  }
  const Span queries = span_below(rows, head->queries.count);
  for (size_t done = 0; done < queries.count; done += QUERY_BLOCK) {
    const Span block = {queries.first + done, size_min(QUERY_BLOCK, queries.count - done)};
    attend(job, head, block, workspace);
  }
}

static void forward_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Forward *job = context;
  Head head = {0};
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    for (size_t i = 0; i < job->heads_at_once; i++)
      attend_all(job, part.grid * job->heads_at_once + i, part.rows, &head, workspace);
  }
}

// Each task copies the keys and values again. Causal queries take longer the later they are, so
// a head that is cut at all is cut finely, for threads to take pieces from each other.
static Split split_for(const Call *call, const Forward *job) {
  const AttentionInputs *in = &job->all.in;
  const size_t queries = size_max(in->queries, 1),
               grids = in->batch * in->heads / job->heads_at_once;
  const double size = (double)(in->size + in->value_size),
               copying = 500 + (double)in->keys * size / 2;
  Side side = {queries, queries, QUERY_BLOCK,
               (double)(job->heads_at_once * (keys_in_reach(in) + 16)) * (size + 32) / 32};
  if (shares_out_evenly(call, grids)) side.unit = queries;
  const Split split = split_side(call, grids, side, copying);
  if (!in->causal || in->window || split.rows.pieces == 1) return split;
  side.most = size_max(QUERY_BLOCK, split.rows.piece / 4 / QUERY_BLOCK * QUERY_BLOCK);
  return split_side(call, grids, side, copying);
}

// `log_totals` are the logarithms of softmax's divisors, for the gradient. Each is in two parts,
// the largest score and the rest, which a bias such as -1e9 on a whole row would otherwise swallow.
#define ATTENTION(X)  \
  ATTENTION_INPUTS(X) \
  X(FloatsOut, y)     \
  X(OptionalFloatsOut, log_totals)
OPERATION(attention, ATTENTION) {
  Forward job = {.all = nnacl_attention_for(call, &GATHER(AttentionInputs, ATTENTION_INPUTS))};
  job.y = BUFFER(y, size_mul3(job.all.query_rows, args->heads, args->value_size));
  job.log_totals = BUFFER(log_totals, size_mul3(job.all.query_rows, args->heads, 2));
  if (call->status != NNACL_OK) return;
  size_t workspace = job.all.workspace;
  job.queries_at = workspace_floats(&workspace, size_mul(args->size, QUERY_BLOCK));
  job.scores_at = workspace_floats(&workspace, KEY_BLOCK * QUERY_BLOCK);
  job.sums_at = workspace_floats(&workspace, size_mul(args->value_size, QUERY_BLOCK));
  job.k = nnacl_key_operand(&job.all, false, false, &workspace);
  job.v_transposed = nnacl_key_operand(&job.all, true, true, &workspace);
  job.packed_queries_at = nnacl_room_for_right(&job.all, args->size, QUERY_BLOCK, &workspace);
  job.packed_scores_at = nnacl_room_for_right(&job.all, KEY_BLOCK, QUERY_BLOCK, &workspace);
  job.heads_at_once = heads_at_once(call, &job.all.in);
  job.split = split_for(call, &job);
  nnacl_parallel(call, split_job(forward_tasks, &job, &job.split, workspace));
}
