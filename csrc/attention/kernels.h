#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Scores have a row for each key and this many columns for queries. Softmax then runs down the
// columns, and never sums across a vector.
enum { QUERY_BLOCK = 64, KEY_BLOCK = 96 };

// A block of scores. Places count through a sequence, its padding included.
typedef struct {
  size_t keys, queries;
  size_t first_key;                           // among the sequence's real keys
  const uint32_t *key_places, *query_places;  // the second in whole vectors
  bool hides_later_keys;
  uint32_t window;  // hides the keys that are this far from a query, or further; 0 hides none
  uint64_t random_key;
  double dropout;
} Scores;

struct attention_kernels {
  // Column j of `block` is row j of `rows` times `factor`; zeros fill the last vector.
  void (*rows_to_block)(const float *rows, size_t apart, size_t count, size_t size, float factor,
                        float *block);
  // Row j of `rows` is column j of `block` times factors[j].
  void (*block_to_rows)(const float *block, const float *factors, size_t count, size_t size,
                        float *rows, size_t apart);
  // y = x * factor, with zeros up to `padded_size`. Without `places`, rows follow each other.
  void (*gather_rows)(const float *x, size_t apart, const uint32_t *places, size_t count,
                      size_t size, float factor, float *y, size_t padded_size);
  // Turns scores into weights, relative to the largest score so far. Where that has grown, the
  // totals and the `sum_rows` rows of weighted values shrink to match.
  void (*weigh)(const Scores *, float *scores, float *largest, float *totals, float *sums,
                size_t sum_rows);
  // Turns scores into the weights after dropout, and those weights' gradients into the scores'.
  void (*weigh_grad)(const Scores *, float *scores, float *gradients, const float *largest,
                     const float *log_totals, const float *dots);
  // dots[j] = the sum down column j of a * b.
  void (*dot_columns)(const float *a, const float *b, size_t rows, size_t columns, float *dots);
  // Turns each head's pairs (i, i + half) by the angles whose cosines and then sines are `turn`.
  void (*rotate)(const float *x, const float *turn, size_t heads, size_t half, float *y);
  // Turns one query's scores + bias + mask into weights, relative to the largest, and gives their
  // sum. Either addend may be NULL.
  float (*weigh_row)(float *scores, size_t count, const float *bias, const float *mask,
                     float *largest);
};
