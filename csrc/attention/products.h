// The products of attention's blocks. In a narrow number format, each operand is packed once for
// all the products that read it. Floats are read where they lie.
#pragma once

#include "attention/attention.h"

// The operands of a @ b.
typedef struct {
  Panels whole, rest;
  size_t depth, columns;
} Right;

typedef struct {
  Strips strips;
  size_t rows;
} Left;

// Each adds to a workspace's layout, and gives the place.
size_t nnacl_room_for_left(const Attention *, size_t rows, size_t depth, size_t *workspace);
size_t nnacl_room_for_right(const Attention *, size_t depth, size_t columns, size_t *workspace);

Left nnacl_left(const Attention *, Matrix a, size_t rows, size_t depth, float *room);
// The rows of b are `apart`, in whole vectors.
Right nnacl_right(const Attention *, const float *b, size_t apart, size_t depth, size_t columns,
                  float *room);

// A head's keys or its values as left operands, either as they are or transposed.
typedef struct {
  bool are_values, transposed;
  size_t at, piece_words;  // in the workspace. Transposed, each piece has its own scales
} KeyOperand;

KeyOperand nnacl_key_operand(const Attention *, bool are_values, bool transposed,
                             size_t *workspace);

// After each visit that has made new copies.
void nnacl_pack_keys(const Attention *, const KeyOperand *, const Head *, float *workspace);

// The part for a block of scores.
Left nnacl_keys_of(const Attention *, const KeyOperand *, const Head *, const Scores *,
                   float *workspace);

// A head's rows lie far apart, which defeats the CPU's prefetcher. So the products of a block of
// queries share out the asking for what is read or written next.
typedef struct {
  const Attention *all;
  Runs wanted[8];
  size_t count, asked, runs_left, products_left;
} Multiplier;

// For `products` with each piece of these keys.
static inline Multiplier multiplier_of(const Attention *all, const Head *head, const Scores *seen,
                                       size_t products) {
  return (Multiplier){.all = all, .products_left = products * key_pieces(head, seen)};
}

// The rows of k that these queries ask for, so that all of a head's queries ask for all. Causal
// queries have more time for it the later they are.
static inline Span share_of_keys(const Attention *all, const Head *head, Span queries) {
  size_t ends[2];
  for (size_t i = 0; i < 2; i++) {
    const double done = (double)(queries.first + i * queries.count) / (double)head->queries.count;
    ends[i] = (size_t)((double)head->key_rows.count * (all->in.causal ? done * done : done));
  }
  return (Span){head->key_rows.first + ends[0], ends[1] - ends[0]};
}

// Wants one head of these rows of an array of (rows, heads, size).
static inline void want(Multiplier *m, const float *array, Span rows, size_t head, size_t heads,
                        size_t size) {
  if (!array || rows.count == 0) return;
  m->wanted[m->count++] =
      (Runs){array + (rows.first * heads + head) * size, rows.count, size, heads * size};
  m->runs_left += rows.count;
}

// Wants the queries after these, of q or an array like it: the head's own, or the next head's
// first. After a sequence's last head comes the first head of the next.
void nnacl_want_next_queries(Multiplier *, const Head *, Span queries, const float *array,
                             size_t size);

// Wants these rows of the next head's keys and values, unless they are this one's.
void nnacl_want_next_keys(Multiplier *, const Head *, Span rows);

// y = a @ b, or with `adds` y += a @ b. The rows of y are `apart`, in whole vectors.
void nnacl_multiply_blocks(Multiplier *, Left a, const Right *b, float *y, size_t apart, bool adds);
