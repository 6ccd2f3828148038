// What attention's two passes share. Each takes one head of one sequence at a time, and goes
// through its scores in blocks that stay in the cache.
#pragma once

#include "attention/kernels.h"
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
  size_t workspace, places_at, keys_at, values_at, panels_at, strips_at;
} Attention;

// One head of one sequence. Its real keys and values are copied to the workspace.
typedef struct {
  size_t row, head;
  Span queries;      // among the rows of q
  Span key_rows;     // among the rows of k
  size_t keys;       // that are real
  uint32_t *places;  // of the real keys
  const float *k, *v;
} Head;

// Checks the inputs, and starts the workspace's layout.
Attention nnacl_attention_for(Call *call, const AttentionInputs *);

// Moves on to this head. The copies stay if it shares them with the one before.
void nnacl_visit_head(const Attention *, size_t row, size_t head, float *workspace, Head *);

// For these of the head's queries: all the keys that some of them may see.
Scores nnacl_scores_of(const Attention *, const Head *, Span queries, uint32_t places[QUERY_BLOCK]);

static inline size_t key_piece(const Scores *all) {
  return all->keys ? even_piece(all->keys, KEY_BLOCK, STRIP_ROWS) : 1;
}

static inline Scores some_keys(Scores all, size_t first) {
  all.keys = size_min(key_piece(&all), all.keys - first);
  all.first_key += first;
  all.key_places += first;
  return all;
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

// A head's rows lie far apart, which defeats the CPU's prefetcher. So the products of a block of
// queries share out the asking for what is read or written next.
typedef struct {
  const Kernels *kernels;
  const Format *format;
  float *panels, *strips;  // room for any b, and for any a
  Runs wanted[8];
  size_t count, asked, products_left;
} Multiplier;

// For `products` with each piece of these keys.
static inline Multiplier multiplier_in(const Attention *all, const Scores *seen, size_t products,
                                       float *workspace) {
  return (Multiplier){.kernels = all->kernels,
                      .format = &all->format,
                      .panels = workspace + all->panels_at,
                      .strips = workspace + all->strips_at,
                      .products_left = products * divide_up(seen->keys, key_piece(seen))};
}

// The rows of k that these queries ask for, so that all of a head's queries ask for all.
static inline Span share_of_keys(const Head *head, Span queries) {
  const uint64_t rows = head->key_rows.count, all = head->queries.count;
  const size_t first = (size_t)(rows * queries.first / all);
  const size_t end = (size_t)(rows * (queries.first + queries.count) / all);
  return (Span){head->key_rows.first + first, end - first};
}

// Wants one head of these rows of an array of (rows, heads, size), if there is such a head.
static inline void want(Multiplier *m, const float *array, Span rows, size_t head, size_t heads,
                        size_t size) {
  if (array && rows.count > 0 && head < heads)
    m->wanted[m->count++] =
        (Runs){array + (rows.first * heads + head) * size, rows.count, size, heads * size};
}

// Wants the queries after these, of q or an array like it: the head's own, or the next head's
// first.
void nnacl_want_next_queries(Multiplier *, const Attention *, const Head *, Span queries,
                             const float *array, size_t size);

// Wants these rows of the next head's keys and values, unless they are this one's.
void nnacl_want_next_keys(Multiplier *, const Attention *, const Head *, Span rows);

// y = a @ b, or with `adds` y += a @ b. The rows of b and y are `apart`, in whole vectors.
void nnacl_multiply_blocks(Multiplier *, Matrix a, const float *b, float *y, size_t apart,
                           size_t rows, size_t depth, size_t columns, bool adds);
