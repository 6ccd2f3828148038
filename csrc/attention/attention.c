#include "attention/attention.h"

enum { WIDEST_VECTOR = 16 };

static const size_t *packed_starts(Call *call, const AttentionInputs *in) {
  size_t floats = 0;
  workspace_table(&floats, size_add(in->batch, 1));
  size_t *starts = (size_t *)nnacl_scratch(call, floats);
  if (!running(call)) return NULL;
  starts[0] = 0;
  for (size_t row = 0; row < in->batch; row++) {
    size_t end = starts[row];
    for (size_t key = 0; key < in->keys; key++) end += in->mask.data[row * in->keys + key] != 0;
    starts[row + 1] = end;
  }
  require(call, starts[in->batch] == in->tokens);
  return starts;
}

Attention nnacl_attention_for(Call *call, const AttentionInputs *args) {
  Attention job = {.in = *args,
                   .kernels = call->kernels,
                   .stream = stream_for(call, &GATHER(StreamArguments, STREAM)),
                   .query_rows = args->packed ? args->tokens : size_mul(args->batch, args->queries),
                   .key_rows = args->packed ? args->tokens : size_mul(args->batch, args->keys),
                   .size_apart = round_up(args->size, WIDEST_VECTOR),
                   .value_apart = round_up(args->value_size, WIDEST_VECTOR)};
  (void)BUFFER(q, size_mul3(job.query_rows, args->heads, args->size));
  (void)BUFFER(k, size_mul3(job.key_rows, args->kv_heads, args->size));
  (void)BUFFER(v, size_mul3(job.key_rows, args->kv_heads, args->value_size));
  const int32_t *mask = BUFFER(mask, size_mul(args->batch, args->keys));
  require(call, args->size > 0 && args->value_size > 0 && args->heads > 0 && args->kv_heads > 0 &&
                    args->heads % args->kv_heads == 0);
  require(call, args->queries <= INT32_MAX && args->keys <= INT32_MAX &&
                    size_mul3(args->batch, args->heads, args->queries + 1) < SIZE_LIMIT);
  (void)BUFFER(bias,
               size_mul3(args->bias_by_row ? args->batch : 1, args->bias_by_head ? args->heads : 1,
                         size_mul(args->queries, args->keys)));
  require(call, args->window <= INT32_MAX);
  require(call, args->dropout >= 0 && args->dropout <= 1);
  require(call, !args->packed || (mask && args->queries == args->keys));
  if (args->packed) job.starts = packed_starts(call, args);
  job.places_at = workspace_floats(&job.workspace, args->keys);
  job.keys_at = workspace_floats(&job.workspace, size_mul(args->keys, job.size_apart));
  job.values_at = workspace_floats(&job.workspace, size_mul(args->keys, job.value_apart));
  job.format =
      nnacl_attention_format(call, args->precision, size_min(args->queries, keys_in_reach(args)),
                             size_min(args->size, args->value_size));
  if (size_max(args->size, args->value_size) > job.format.blocks.depth)
    job.format = nnacl_float_format(call->kernels);
  return job;
}

// The tile needs floats close together, but packing reads any rows that lie evenly apart.
static Matrix real_rows(const Attention *job, const Head *head, const float *all, size_t size,
                        float *copy, size_t apart) {
  const size_t kv_heads = job->in.kv_heads, own = head->head / (job->in.heads / kv_heads);
  if (head->keys == 0) return (Matrix){copy, apart, 1};
  const float *first = all + (head->key_rows.first * kv_heads + own) * size;
  const bool are_all_real = head->keys == head->key_rows.count;
  if (are_all_real && !reads_floats(&job->format)) return (Matrix){first, kv_heads * size, 1};
  job->kernels->attention->gather_rows(first, kv_heads * size, are_all_real ? NULL : head->places,
                                       head->keys, size, 1, copy, apart);
  return (Matrix){copy, apart, 1};
}

bool nnacl_visit_head(const Attention *job, size_t row, size_t number, float *workspace,
                      Head *head) {
  const AttentionInputs *in = &job->in;
  const size_t group = in->heads / in->kv_heads;
  const bool is_shared = head->places && head->row == row && head->head / group == number / group;
  head->row = row, head->head = number;
  if (is_shared) return false;
  head->places = (uint32_t *)(workspace + job->places_at);
  head->keys = 0;
  for (size_t key = 0; key < in->keys; key++) {
    head->places[head->keys] = (uint32_t)key;
    head->keys += !in->mask.data || in->mask.data[row * in->keys + key] != 0;
  }
  head->key_rows =
      in->packed ? (Span){job->starts[row], head->keys} : (Span){row * in->keys, in->keys};
  head->queries = in->packed ? head->key_rows : (Span){row * in->queries, in->queries};
  head->k = real_rows(job, head, in->k.data, in->size, workspace + job->keys_at, job->size_apart);
  head->v = real_rows(job, head, in->v.data, in->value_size, workspace + job->values_at,
                      job->value_apart);
  // The keys that a causal block of queries sees end with a whole piece.
  head->piece = in->causal ? QUERY_BLOCK
                           : size_max(even_piece(size_max(head->keys, 1), KEY_BLOCK, STRIP_ROWS),
                                      QUERY_BLOCK);
  return true;
}

static size_t keys_before(const Head *head, size_t place) {
  size_t low = 0, high = head->keys;
  while (low < high) {
    const size_t middle = low + (high - low) / 2;
    if (head->places[middle] < place)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static const float *bias_of(const Attention *job, const Head *head, size_t query_place) {
  const AttentionInputs *in = &job->in;
  const size_t row = in->bias_by_row ? head->row : 0;
  const size_t matrix = in->bias_by_head ? row * in->heads + head->head : row;
  return in->bias.data + (matrix * in->queries + query_place) * in->keys;
}

// Where the keys end that the bias leaves any weight, so that a causal mask which arrives as data
// saves time too. A query to which all keys are that low weighs them all.
static size_t end_of_weighed_keys(const Attention *job, const Head *head, const uint32_t *places,
                                  size_t queries) {
  const float hiding = -1e9f;
  size_t end = 0;
  for (size_t query = queries; query-- > 0 && end < head->keys;) {
    const float *bias = bias_of(job, head, places[query]);
    size_t own = head->keys;
    while (own > 0 && bias[head->places[own - 1]] <= hiding) own--;
    end = own ? size_max(end, own) : head->keys;
  }
  return end;
}

Scores nnacl_scores_of(const Attention *job, const Head *head, Span queries,
                       uint32_t places[QUERY_BLOCK]) {
  const AttentionInputs *in = &job->in;
  for (size_t i = 0; i < QUERY_BLOCK; i++) {
    const size_t query = queries.first + size_min(i, queries.count - 1);
    places[i] = in->packed ? head->places[query] : (uint32_t)query;
  }
  const size_t earliest = places[0], latest = places[QUERY_BLOCK - 1];
  const size_t ahead = in->causal ? 1 : in->window;
  const size_t end = ahead           ? keys_before(head, latest + ahead)
                     : in->bias.data ? end_of_weighed_keys(job, head, places, queries.count)
                                     : head->keys;
  const size_t first =
      in->window && earliest >= in->window ? keys_before(head, earliest - in->window + 1) : 0;
  return (Scores){
      .keys = end - first,
      .queries = round_up(queries.count, job->kernels->lanes),
      .first_key = first,
      .key_places = head->places + first,
      .query_places = places,
      .hides_later_keys = in->causal,
      .window = (uint32_t)in->window,
      .random_key = stir(stir(job->stream.key, job->stream.first_row + head->row), head->head),
      .dropout = in->dropout};
}

void nnacl_load_bias(const Attention *job, const Head *head, const Scores *block, size_t queries,
                     float *scores) {
  const uint32_t *keys = block->key_places, *places = block->query_places;
  if (is_unbroken(block, queries)) {
    job->kernels->attention->rows_to_block(bias_of(job, head, places[0]) + keys[0], job->in.keys,
                                           queries, block->keys, 1, scores);
    return;
  }
  for (size_t query = 0; query < block->queries; query++) {
    const float *bias = bias_of(job, head, places[query]);
    for (size_t key = 0; key < block->keys; key++)
      scores[key * QUERY_BLOCK + query] = query < queries ? bias[keys[key]] : 0;
  }
}
