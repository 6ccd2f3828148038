// softmax(scale q k^T + bias) v. A query that sees no key gives zeros.
#include <float.h>

#include "attention/attention.h"
#include "base/elementary.h"
#include "net/operations.h"

typedef struct {
  Attention all;
  float *y, *log_totals;
  size_t blocks;  // of each head's queries
  size_t queries_at, scores_at, sums_at;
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
  Multiplier m = multiplier_in(all, &seen, 2, workspace);
  want(&m, job->y, (Span){row, queries.count}, head->head, in->heads, in->value_size);
  nnacl_want_next_queries(&m, all, head, queries, in->q.data, in->size);
  nnacl_want_next_keys(&m, all, head, share_of_keys(head, queries));
  if (seen.keys == 0) memset(sums, 0, in->value_size * QUERY_BLOCK * sizeof(float));
  for (size_t key = 0; key < seen.keys; key += key_piece(&seen)) {
    const Scores block = some_keys(seen, key);
    const Matrix k = {head->k + block.first_key * all->size_apart, all->size_apart, 1};
    const Matrix v_transposed = {head->v + block.first_key * all->value_apart, 1, all->value_apart};
    if (in->bias.data) nnacl_load_bias(all, head, &block, queries.count, scores);
    nnacl_multiply_blocks(&m, k, q, scores, QUERY_BLOCK, block.keys, in->size, block.queries,
                          in->bias.data);
    kernels->weigh(&block, scores, largest, totals, sums, key > 0 ? in->value_size : 0);
    nnacl_multiply_blocks(&m, v_transposed, scores, sums, QUERY_BLOCK, in->value_size, block.keys,
                          block.queries, key > 0);
  }
  for (size_t i = 0; job->log_totals && i < queries.count; i++) {
    float *parts = job->log_totals + 2 * (at + i * in->heads);
    parts[0] = largest[i], parts[1] = totals[i] == 0 ? INFINITY : nnacl_logf(totals[i]);
  }
  for (size_t i = 0; i < QUERY_BLOCK; i++) totals[i] = totals[i] == 0 ? 0 : 1 / totals[i];
  kernels->block_to_rows(sums, totals, queries.count, in->value_size, job->y + at * in->value_size,
                         in->heads * in->value_size);
}

static void forward_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Forward *job = context;
  const size_t heads = job->all.in.heads;
  Head head = {0};
  for (size_t task = begin; task < end; task++) {
    const size_t number = task / job->blocks, block = task % job->blocks;
    nnacl_visit_head(&job->all, number / heads, number % heads, workspace, &head);
    if (block * QUERY_BLOCK < head.queries.count)
      attend(job, &head, nth_piece(head.queries.count, QUERY_BLOCK, block), workspace);
  }
}

// `log_totals` are the logarithms of softmax's divisors, for the gradient. Each is in two parts,
// the largest score and the rest, which a bias such as -1e9 on a whole row would otherwise swallow.
#define ATTENTION(X)  \
  ATTENTION_INPUTS(X) \
  X(FloatsOut, y)     \
  X(OptionalFloatsOut, log_totals)
OPERATION(attention, ATTENTION) {
  Forward job = {.all = nnacl_attention_for(call, &GATHER(AttentionInputs, ATTENTION_INPUTS)),
                 .blocks = divide_up(args->queries, QUERY_BLOCK)};
  job.y = BUFFER(y, size_mul3(job.all.query_rows, args->heads, args->value_size));
  job.log_totals = BUFFER(log_totals, size_mul3(job.all.query_rows, args->heads, 2));
  if (call->status != NNACL_OK) return;
  size_t workspace = job.all.workspace;
  job.queries_at = workspace_floats(&workspace, size_mul(args->size, QUERY_BLOCK));
  job.scores_at = workspace_floats(&workspace, KEY_BLOCK * QUERY_BLOCK);
  job.sums_at = workspace_floats(&workspace, size_mul(args->value_size, QUERY_BLOCK));
  const size_t cycles =
      size_mul3(keys_in_reach(&job.all.in) + 16, size_min(args->queries, QUERY_BLOCK),
                args->size + args->value_size + 32) /
      32;
  nnacl_parallel(
      call, (Job){forward_tasks, &job, args->batch * args->heads * job.blocks, cycles, workspace});
}
