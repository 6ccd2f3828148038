#include "attention/products.h"

#include "matmul/gemm.h"

static size_t left_words(const Attention *all, size_t rows, size_t depth) {
  if (reads_floats(&all->format)) return 0;
  return size_mul(round_up(rows, STRIP_ROWS), all->format.words(depth));
}

size_t nnacl_room_for_left(const Attention *all, size_t rows, size_t depth, size_t *workspace) {
  return workspace_floats(workspace, left_words(all, rows, depth));
}

size_t nnacl_room_for_right(const Attention *all, size_t depth, size_t columns, size_t *workspace) {
  return nnacl_room_for_left(all, round_up(columns, 16), depth, workspace);
}

Left nnacl_left(const Attention *all, Matrix a, size_t rows, size_t depth, float *room) {
  if (reads_floats(&all->format)) return (Left){{a, STRIP_ROWS * a.down}, rows};
  return (Left){all->format.kernels->pack_a(a, rows, depth, room), rows};
}

Right nnacl_right(const Attention *all, const float *b, size_t apart, size_t depth, size_t columns,
                  float *room) {
  const size_t panel = all->kernels->panel;
  if (reads_floats(&all->format))
    return (Right){{b, apart, panel}, {b + columns / panel * panel, apart, 0}, depth, columns};
  BlockProduct product = {.columns = columns};
  all->format.kernels->pack_b((Matrix){b, apart, 1}, depth, columns, room);
  nnacl_point_at_panels(all->kernels, room, 0, all->format.words(depth), &product);
  return (Right){product.b, product.b_rest, depth, columns};
}

static size_t size_of(const Attention *all, const KeyOperand *keys) {
  return keys->are_values ? all->in.value_size : all->in.size;
}

// From this key on.
static Matrix floats_of(const KeyOperand *keys, const Head *head, size_t key) {
  const Matrix rows = keys->are_values ? head->v : head->k;
  const float *data = rows.data + key * rows.down;
  return keys->transposed ? (Matrix){data, 1, rows.down} : (Matrix){data, rows.down, 1};
}

// The first piece's room is for any keys that are only a part of theirs.
KeyOperand nnacl_key_operand(const Attention *all, bool are_values, bool transposed,
                             size_t *workspace) {
  KeyOperand keys = {.are_values = are_values, .transposed = transposed};
  const size_t size = size_of(all, &keys), pieces = 1 + divide_up(all->in.keys, QUERY_BLOCK);
  keys.piece_words = round_up(left_words(all, size, KEY_BLOCK), 16);
  keys.at = workspace_floats(workspace, transposed ? size_mul(pieces, keys.piece_words)
                                                   : left_words(all, all->in.keys, size));
  return keys;
}

void nnacl_pack_keys(const Attention *all, const KeyOperand *keys, const Head *head,
                     float *workspace) {
  const size_t size = size_of(all, keys);
  float *room = workspace + keys->at;
  if (!keys->transposed) nnacl_left(all, floats_of(keys, head, 0), head->keys, size, room);
  for (size_t key = 0; keys->transposed && key < head->keys; key += head->piece) {
    room += keys->piece_words;
    nnacl_left(all, floats_of(keys, head, key), size, size_min(head->piece, head->keys - key),
               room);
  }
}

Left nnacl_keys_of(const Attention *all, const KeyOperand *keys, const Head *head,
                   const Scores *block, float *workspace) {
  const size_t size = size_of(all, keys), key = block->first_key;
  const Matrix floats = floats_of(keys, head, key);
  float *room = workspace + keys->at;
  if (!keys->transposed) {
    Left packed = nnacl_left(all, floats, 0, size,
                             room + key * left_words(all, STRIP_ROWS, size) / STRIP_ROWS);
    return packed.rows = block->keys, packed;
  }
  if (block->keys < size_min(head->piece, head->keys - key / head->piece * head->piece))
    return nnacl_left(all, floats, size, block->keys, room);
  Left packed =
      nnacl_left(all, floats, 0, block->keys, room + (1 + key / head->piece) * keys->piece_words);
  return packed.rows = size, packed;
}

void nnacl_want_next_queries(Multiplier *m, const Head *head, Span queries, const float *array,
                             size_t size) {
  const size_t end = queries.first + queries.count, first = end % head->queries.count;
  const size_t heads = m->all->in.heads, next = head->head + (first == 0);
  const Span rows = {head->queries.first + first + next / heads * head->queries.count,
                     size_min(QUERY_BLOCK, head->queries.count - first)};
  want(m, array, span_below(rows, m->all->query_rows), next % heads, heads, size);
}

void nnacl_want_next_keys(Multiplier *m, const Head *head, Span rows) {
  const AttentionInputs *in = &m->all->in;
  const size_t group = in->heads / in->kv_heads, next = head->head + 1;
  if (next % group != 0) return;
  rows.first += next / in->heads * head->key_rows.count;
  rows = span_below(rows, m->all->key_rows);
  want(m, in->k.data, rows, next % in->heads / group, in->kv_heads, in->size);
  want(m, in->v.data, rows, next % in->heads / group, in->kv_heads, in->value_size);
}

void nnacl_multiply_blocks(Multiplier *m, Left a, const Right *b, float *y, size_t apart,
                           bool adds) {
  BlockProduct product = {.a = a.strips.first,
                          .strips_apart = a.strips.apart,
                          .b = b->whole,
                          .b_rest = b->rest,
                          .y = y,
                          .y_down = apart,
                          .rows = a.rows,
                          .depth = b->depth,
                          .columns = b->columns,
                          .epilogue = {NULL, adds ? y : NULL, NO_CLAMP}};
  size_t share = divide_up(m->runs_left, m->products_left--);
  for (Runs *runs = product.upcoming; share > 0 && runs < product.upcoming + UPCOMING_RUNS;
       runs++) {
    Runs *wanted = &m->wanted[m->asked];
    *runs = *wanted, runs->count = size_min(share, wanted->count);
    share -= runs->count, m->runs_left -= runs->count, wanted->count -= runs->count;
    if (wanted->count > 0) wanted->data += runs->count * runs->apart;
    m->asked += wanted->count == 0;
  }
  m->all->format.kernels->multiply(&product);
}
