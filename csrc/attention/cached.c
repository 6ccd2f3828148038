// Causal attention that keeps its keys and values, so that a later call needs only the new tokens.
//
// The cache has room for `slots` sequences of `capacity` tokens. A token's place there is
// slot * capacity + position. Each head's keys lie transposed, in blocks that the product's tile
// reads in place.
#include "attention/kernels.h"
#include "base/elementary.h"
#include "matmul/gemm_kernels.h"
#include "net/operations.h"

enum {
  CACHE_BLOCK = 64,
  WIDEST_VECTOR = 16,
  QUERIES_AT_ONCE = 12,
  FEW_QUERIES = 8,  // are too few tasks, so each one's keys are cut into parts
  KEY_PARTS = 4,
};

#define CACHED_ATTENTION(X)       \
  X(size_t, slots)                \
  X(size_t, capacity)             \
  X(size_t, tokens)               \
  X(size_t, queries)              \
  X(size_t, heads)                \
  X(size_t, kv_heads)             \
  X(size_t, size)                 \
  X(size_t, value_size)           \
  X(size_t, window)               \
  X(double, scale)                \
  X(Flag, bias_by_head)           \
  X(Integers, places)             \
  X(Integers, query_places)       \
  X(Floats, q)                    \
  X(Floats, k)                    \
  X(Floats, v)                    \
  X(OptionalIntegers, mask)       \
  X(OptionalFloats, bias)         \
  X(FloatsOut, kept_keys)         \
  X(FloatsOut, kept_values)       \
  X(OptionalFloatsOut, kept_mask) \
  X(FloatsOut, y)

typedef struct {
  CACHED_ATTENTION(DECLARE_ARGUMENT)
} Inputs;

// What some of the keys give for one head of one query, before the parts are weighed together.
typedef struct {
  float largest, total, sums[];
} Partial;

typedef struct {
  Inputs in;
  const Kernels *kernels;
  size_t group, value_apart, scores_apart, at_once, parts;
  float *partials;
  size_t queries_at, scores_at, sums_at;
} Cached;

// Queries of one sequence, with the heads that share one head of keys.
typedef struct {
  Span queries, keys;
  size_t slot, kv_head, part;
} Task;

static size_t position_of(const Cached *job, size_t query) {
  return (size_t)job->in.query_places.data[query] % job->in.capacity;
}

static size_t slot_of(const Cached *job, size_t query) {
  return (size_t)job->in.query_places.data[query] / job->in.capacity;
}

static size_t first_seen(const Cached *job, size_t position) {
  return job->in.window && position >= job->in.window ? position + 1 - job->in.window : 0;
}

static float *keys_from(const Cached *job, size_t slot, size_t kv_head, size_t block_start) {
  const Inputs *in = &job->in;
  return in->kept_keys.data +
         ((slot * in->kv_heads + kv_head) * in->capacity + block_start) * in->size;
}

static float *values_from(const Cached *job, size_t slot, size_t kv_head, size_t position) {
  const Inputs *in = &job->in;
  return in->kept_values.data +
         ((slot * in->kv_heads + kv_head) * in->capacity + position) * job->value_apart;
}

static Partial *partial_of(const Cached *job, size_t query, size_t head, size_t part) {
  const size_t index = (query * job->in.heads + head) * job->parts + part;
  return (Partial *)(job->partials + index * (job->in.value_size + 2));
}

static void keep_heads(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Cached *job = context;
  const Inputs *in = &job->in;
  for (size_t head = begin; head < end; head++) {
    for (size_t token = 0; token < in->tokens; token++) {
      const size_t place = (size_t)in->places.data[token], row = token * in->kv_heads + head;
      const size_t slot = place / in->capacity, position = place % in->capacity;
      const size_t lane = position % CACHE_BLOCK;
      float *keys = keys_from(job, slot, head, position - lane) + lane;
      for (size_t i = 0; i < in->size; i++) keys[i * CACHE_BLOCK] = in->k.data[row * in->size + i];
      memcpy(values_from(job, slot, head, position), in->v.data + row * in->value_size,
             in->value_size * sizeof(float));
      if (head == 0 && in->mask.data)
        in->kept_mask.data[place] = in->mask.data[token] ? 0 : -INFINITY;
    }
  }
}

// The task's part of the keys that any of its queries sees. It starts with a block.
static Span keys_of(const Cached *job, const Task *task) {
  size_t first = SIZE_MAX, end = 0;
  for (size_t i = 0; i < task->queries.count; i++) {
    const size_t position = position_of(job, task->queries.first + i);
    first = size_min(first, first_seen(job, position)), end = size_max(end, position + 1);
  }
  const size_t skipped = first / CACHE_BLOCK;
  const Span blocks = nth_share(divide_up(end, CACHE_BLOCK) - skipped, job->parts, task->part);
  first = (skipped + blocks.first) * CACHE_BLOCK;
  return (Span){first, blocks.count ? size_min(blocks.count * CACHE_BLOCK, end - first) : 0};
}

// y = a @ b (+ y), while the `upcoming` block is fetched. b has rows of whole vectors.
static void multiply(const Cached *job, BlockProduct product, const float *b, size_t b_apart,
                     bool adds, Runs upcoming) {
  const size_t panel = job->kernels->panel;
  product.strips_apart = STRIP_ROWS * product.a.down;
  product.b = (Panels){b, b_apart, panel};
  product.b_rest = (Panels){b + product.columns / panel * panel, b_apart, 0};
  product.epilogue = (Epilogue){NULL, adds ? product.y : NULL, NO_CLAMP};
  product.upcoming[0] = upcoming;
  job->kernels->gemm->float32.multiply(&product);
}

static Runs block_of_values(const Cached *job, const Task *task, size_t done) {
  if (done >= task->keys.count) return (Runs){0};
  const size_t length = CACHE_BLOCK * job->value_apart;
  return (Runs){values_from(job, task->slot, task->kv_head, task->keys.first + done), 1, length, 0};
}

static void score(const Cached *job, const Task *task, float *queries, float *scores) {
  const Inputs *in = &job->in;
  const size_t shared = job->group * in->size, length = CACHE_BLOCK * in->size;
  const float *q = in->q.data + (task->queries.first * in->kv_heads + task->kv_head) * shared;
  job->kernels->attention->gather_rows(q, in->heads * in->size, NULL, task->queries.count, shared,
                                       (float)in->scale, queries, shared);
  for (size_t done = 0; done < task->keys.count; done += CACHE_BLOCK) {
    const float *keys = keys_from(job, task->slot, task->kv_head, task->keys.first + done);
    const BlockProduct product = {.a = {queries, in->size, 1},
                                  .y = scores + done,
                                  .y_down = job->scores_apart,
                                  .rows = task->queries.count * job->group,
                                  .depth = in->size,
                                  .columns = CACHE_BLOCK};
    const bool is_last = done + CACHE_BLOCK >= task->keys.count;
    multiply(job, product, keys, CACHE_BLOCK, false,
             is_last ? block_of_values(job, task, 0) : (Runs){keys + length, 1, length, 0});
  }
}

// Turns one head's scores into weights, with zeros for the keys that its query does not see.
static void weigh(const Cached *job, const Task *task, size_t query, size_t head, float *scores) {
  const Inputs *in = &job->in;
  const size_t position = position_of(job, query), start = task->keys.first;
  const size_t stop = start + task->keys.count;
  const size_t first = size_min(size_max(first_seen(job, position), start), stop);
  const size_t end = size_max(size_min(position + 1, stop), first);
  const size_t bias_row = (in->bias_by_head ? head : 0) * in->queries + query;
  Partial *partial = partial_of(job, query, head, task->part);
  memset(scores, 0, (first - start) * sizeof(float));
  memset(scores + (end - start), 0, (stop - end) * sizeof(float));
  partial->total = job->kernels->attention->weigh_row(
      scores + (first - start), end - first,
      in->bias.data ? in->bias.data + bias_row * in->capacity + first : NULL,
      in->mask.data ? in->kept_mask.data + task->slot * in->capacity + first : NULL,
      &partial->largest);
}

static void attend(const Cached *job, const Task *task, float *workspace) {
  const size_t rows = task->queries.count * job->group, first_head = task->kv_head * job->group;
  float *scores = workspace + job->scores_at, *sums = workspace + job->sums_at;
  score(job, task, workspace + job->queries_at, scores);
  for (size_t row = 0; row < rows; row++) {
    weigh(job, task, task->queries.first + row / job->group, first_head + row % job->group,
          scores + row * job->scores_apart);
  }
  for (size_t done = 0; done < task->keys.count; done += CACHE_BLOCK) {
    const BlockProduct product = {.a = {scores + done, job->scores_apart, 1},
                                  .y = sums,
                                  .y_down = job->value_apart,
                                  .rows = rows,
                                  .depth = size_min(CACHE_BLOCK, task->keys.count - done),
                                  .columns = job->in.value_size};
    multiply(job, product, block_of_values(job, task, done).data, job->value_apart, done > 0,
             block_of_values(job, task, done + CACHE_BLOCK));
  }
  for (size_t row = 0; row < rows && task->keys.count > 0; row++) {
    Partial *partial = partial_of(job, task->queries.first + row / job->group,
                                  first_head + row % job->group, task->part);
    memcpy(partial->sums, sums + row * job->value_apart, job->in.value_size * sizeof(float));
  }
}

static void attend_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Cached *job = context;
  const size_t pieces = divide_up(job->in.queries, job->at_once);
  for (size_t index = begin; index < end; index++) {
    const Span all = nth_piece(job->in.queries, job->at_once, index / job->parts % pieces);
    Task task = {.kv_head = index / job->parts / pieces, .part = index % job->parts};
    for (size_t first = all.first, last; first < all.first + all.count; first = last + 1) {
      task.slot = slot_of(job, last = first);
      while (last + 1 < all.first + all.count && slot_of(job, last + 1) == task.slot) last++;
      task.queries = (Span){first, last + 1 - first};
      task.keys = keys_of(job, &task);
      attend(job, &task, workspace);
    }
  }
}

// A query that sees no key gives zeros.
static void join_parts(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Cached *job = context;
  const size_t size = job->in.value_size;
  for (size_t row = begin; row < end; row++) {
    float largest = -INFINITY, total = 0, *y = job->in.y.data + row * size;
    for (size_t part = 0; part < job->parts; part++)
      largest = fmaxf(largest, partial_of(job, 0, row, part)->largest);
    memset(y, 0, size * sizeof(float));
    for (size_t part = 0; part < job->parts; part++) {
      const Partial *partial = partial_of(job, 0, row, part);
      if (partial->total == 0) continue;
      const float share = nnacl_expf(partial->largest - largest);
      total += share * partial->total;
      for (size_t i = 0; i < size; i++) y[i] += share * partial->sums[i];
    }
    const float factor = total == 0 ? 0 : 1 / total;
    for (size_t i = 0; i < size; i++) y[i] *= factor;
  }
}

static bool are_below(Integers places, size_t limit) {
  for (size_t i = 0; i < places.length; i++) {
    if (places.data[i] < 0 || (size_t)places.data[i] >= limit) return false;
  }
  return true;
}

// Keeps the tokens' k, v and mask at their places. Then each query attends to its own sequence, up
// to its own place. The bias has a row of `capacity` for each query, and perhaps for each head.
// The kept arrays start as zeros; `capacity` and the values' rows are padded as above.
OPERATION(cached_attention, CACHED_ATTENTION) {
  const size_t room = size_mul(args->slots, args->capacity), queries = args->queries;
  Cached job = {.in = GATHER(Inputs, CACHED_ATTENTION),
                .kernels = call->kernels,
                .value_apart = round_up(args->value_size, WIDEST_VECTOR),
                .scores_apart = size_add(args->capacity, WIDEST_VECTOR),  // not a power of two
                .at_once = queries <= FEW_QUERIES ? 1 : QUERIES_AT_ONCE,
                .parts = queries <= FEW_QUERIES ? KEY_PARTS : 1};
  const size_t rows = size_mul(queries, args->heads);
  (void)BUFFER(places, args->tokens), (void)BUFFER(query_places, queries);
  (void)BUFFER(q, size_mul(rows, args->size));
  (void)BUFFER(k, size_mul3(args->tokens, args->kv_heads, args->size));
  (void)BUFFER(v, size_mul3(args->tokens, args->kv_heads, args->value_size));
  (void)BUFFER(mask, args->tokens), (void)BUFFER(kept_mask, room);
  (void)BUFFER(bias, size_mul(args->bias_by_head ? rows : queries, args->capacity));
  (void)BUFFER(kept_keys, size_mul3(room, args->kv_heads, args->size));
  (void)BUFFER(kept_values, size_mul3(room, args->kv_heads, job.value_apart));
  (void)BUFFER(y, size_mul(rows, args->value_size));
  require(call, args->size > 0 && args->value_size > 0 && args->heads > 0 && args->kv_heads > 0 &&
                    args->heads % args->kv_heads == 0);
  require(call, room > 0 && args->capacity % CACHE_BLOCK == 0);
  if (!require(call, !args->mask.data == !args->kept_mask.data)) return;
  if (running(call))
    require(call, are_below(args->places, room) && are_below(args->query_places, room));

  job.group = args->heads / args->kv_heads;
  job.partials = nnacl_scratch(call, size_mul3(rows, job.parts, size_add(args->value_size, 2)));
  size_t workspace = 0;
  const size_t most_rows = size_mul(job.at_once, job.group);
  job.queries_at = workspace_floats(&workspace, size_mul(most_rows, args->size));
  job.scores_at = workspace_floats(&workspace, size_mul(most_rows, job.scores_apart));
  job.sums_at = workspace_floats(&workspace, size_mul(most_rows, job.value_apart));
  const size_t floats = args->size + args->value_size;
  const size_t keys = running(call) && queries ? position_of(&job, queries - 1) + CACHE_BLOCK : 0;
  const size_t tasks = args->kv_heads * divide_up(queries, job.at_once) * job.parts;
  nnacl_parallel(call, (Job){keep_heads, &job, args->kv_heads, args->tokens * floats + 1, 0});
  nnacl_parallel(call, (Job){attend_tasks, &job, tasks,
                             300 + keys / job.parts * floats * (16 + most_rows) / 16, workspace});
  nnacl_parallel(call, (Job){join_parts, &job, rows, job.parts * (50 + args->value_size), 0});
}
