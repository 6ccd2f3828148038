// What attention's two passes share. Each takes one head of one sequence at a time, and goes
// through its scores in blocks that stay in the cache.
#pragma once

#include "attention/kernels.h"
#include "base/split.h"
#include "matmul/formats.h"
#include "random/stream.h"

typedef size_t OptionalSize;  // 0 if absent
#define OptionalSize_FIELD size_t_FIELD, .optional = true

// q is (batch, queries, heads, size), k is (batch, keys, kv_heads, size), and v ends in value_size.
// The mask is (batch, keys), and is not 0 at real tokens. If `packed`, those alone are in q, k, v
// and y, one after the other, and there are `tokens` of them. A query sees only keys that are
// less than `window` places away, if there is one. The bias is (batch, heads, queries, keys), or
// without its flag has 1 for either of the first two. Places count the padding, packed or not.
#define ATTENTION_INPUTS(X)       \
  STREAM(X)                       \
  X(size_t, batch)                \
  X(size_t, queries)              \
  X(size_t, keys)                 \
  X(size_t, heads)                \
  X(size_t, kv_heads)             \
  X(size_t, size)                 \
  X(size_t, value_size)           \
  X(Flag, causal)                 \
  X(OptionalSize, window)         \
  X(OptionalFlag, bias_by_row)    \
  X(OptionalFlag, bias_by_head)   \
  X(OptionalFloats, bias)         \
  X(Flag, packed)                 \
  X(size_t, tokens)               \
  X(OptionalPrecision, precision) \
  X(double, scale)                \
  X(double, dropout)              \
  X(OptionalIntegers, mask)       \
  X(Floats, q)                    \
  X(Floats, k)                    \
  X(Floats, v)

typedef struct {
  ATTENTION_INPUTS(DECLARE_ARGUMENT)
} AttentionInputs;

typedef struct {
  AttentionInputs in;
  const Kernels *kernels;
  Format format;
  Stream stream;
  size_t query_rows, key_rows;     // of all sequences
  size_t size_apart, value_apart;  // the sizes in whole vectors
  const size_t *starts;            // of packed sequences
  size_t workspace, places_at, keys_at, values_at;
} Attention;

// One head of one sequence. Its real keys and values may be copies in the workspace.
typedef struct {
  size_t row, head;
  Span queries;      // among the rows of q
  Span key_rows;     // among the rows of k
  size_t keys;       // that are real
  size_t piece;      // of them at a time
  uint32_t *places;  // of the real keys
  Matrix k, v;
} Head;

// Checks the inputs, and starts the workspace's layout.
Attention nnacl_attention_for(Call *call, const AttentionInputs *);

// Moves on to this head. False if the copies stay, since it shares them with the one before.
bool nnacl_visit_head(const Attention *, size_t row, size_t head, float *workspace, Head *);

// For these of the head's queries: all the keys that some of them may see.
Scores nnacl_scores_of(const Attention *, const Head *, Span queries, uint32_t places[QUERY_BLOCK]);

// Pieces lie at fixed places among a head's keys, so all blocks of queries can share their packing.
static inline size_t key_pieces(const Head *head, const Scores *all) {
  if (all->keys == 0) return 0;
  return divide_up(all->first_key + all->keys, head->piece) - all->first_key / head->piece;
}

// Those of the keys that lie in the nth of their pieces.
static inline Scores some_keys(const Head *head, Scores all, size_t nth) {
  const size_t start = (all.first_key / head->piece + nth) * head->piece;
  const size_t first = size_max(start, all.first_key);
  all.keys = size_min(start + head->piece, all.first_key + all.keys) - first;
  all.key_places += first - all.first_key;
  all.first_key = first;
  return all;
}

// With a single task each, no thread could help another whose sequence is longer.
static inline bool shares_out_evenly(const Call *call, size_t tasks) {
  const size_t threads = call_threads(call);
  return threads == 1 || (tasks > threads && round_up(tasks, threads) - tasks <= tasks / 16);
}

// Heads that share their keys go to one task, which copies those once, unless threads would idle.
static inline size_t heads_at_once(const Call *call, const AttentionInputs *in) {
  return shares_out_evenly(call, in->batch * in->kv_heads) ? in->heads / in->kv_heads : 1;
}

// The most keys that one block of queries sees.
static inline size_t keys_in_reach(const AttentionInputs *in) {
  return in->window ? size_min(in->keys, 2 * in->window + QUERY_BLOCK) : in->keys;
}

// Whether no padding lies among a block's keys and first `queries`, so its bias is a rectangle.
static inline bool is_unbroken(const Scores *block, size_t queries) {
  const uint32_t *keys = block->key_places, *places = block->query_places;
  return keys[block->keys - 1] - keys[0] < block->keys && places[queries - 1] - places[0] < queries;
}

// Starts a block of scores with the bias of its first `queries` columns, and zeros in the others.
void nnacl_load_bias(const Attention *, const Head *, const Scores *, size_t queries,
                     float *scores);
