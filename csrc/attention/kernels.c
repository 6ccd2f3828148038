// What attention does between its products, and rotary positions.
#include "attention/kernels.h"

#include <string.h>

#include "base/size.h"
#include "random/draws.h"
#include "simd/math.h"

enum { KEYS_AT_ONCE = 4 };  // so that the exponentials' long chains overlap

static void rows_to_block(const float *rows, size_t apart, size_t count, size_t size, float factor,
                          float *block) {
  for (size_t first = 0; first < count; first += LANES) {
    EACH_VECTOR(c, n, size, {
      vec square[LANES];
      UNROLL for (size_t i = 0; i < LANES; i++) {
        square[i] =
            first + i < count ? vec_load_n(rows + (first + i) * apart + c, n) * factor : vec_zero();
      }
      vec_transpose(square);
      UNROLL for (size_t i = 0; i < LANES; i++) {
        if (i < n) vec_store(block + (c + i) * QUERY_BLOCK + first, square[i]);
      }
    });
  }
}

static void block_to_rows(const float *block, const float *factors, size_t count, size_t size,
                          float *rows, size_t apart) {
  for (size_t first = 0; first < count; first += LANES) {
    const vec factor = vec_load(factors + first);
    EACH_VECTOR(c, n, size, {
      vec square[LANES];
      UNROLL for (size_t i = 0; i < LANES; i++) {
        square[i] = i < n ? vec_load(block + (c + i) * QUERY_BLOCK + first) * factor : vec_zero();
      }
      vec_transpose(square);
      UNROLL for (size_t i = 0; i < LANES; i++) {
        if (first + i < count) vec_store_n(rows + (first + i) * apart + c, square[i], n);
      }
    });
  }
}

static void gather_rows(const float *x, size_t apart, const uint32_t *places, size_t count,
                        size_t size, float factor, float *y, size_t padded_size) {
  for (size_t row = 0; row < count; row++, y += padded_size) {
    const float *source = x + (places ? places[row] : row) * apart;
    EACH_VECTOR(c, n, size, vec_store(y + c, vec_load_n(source + c, n) * factor));
  }
}

INLINE uvec query_places(const Scores *s, size_t column) {
  return (uvec)vec_load((const float *)s->query_places + column);
}

INLINE void hide_later_keys(const Scores *s, float *scores) {
  for (size_t key = s->keys; key-- > 0 && s->key_places[key] > s->query_places[0];) {
    for (size_t column = 0; column < s->queries; column += LANES) {
      float *at = scores + key * QUERY_BLOCK + column;
      const ivec later = (ivec)query_places(s, column) < (int32_t)s->key_places[key];
      vec_store(at, vec_select(later, vec_splat(-INFINITY), vec_load(at)));
    }
  }
}

INLINE void hide_distant_keys(const Scores *s, float *scores) {
  const int32_t window = (int32_t)s->window, first = (int32_t)s->query_places[0],
                last = (int32_t)s->query_places[s->queries - 1];
  for (size_t key = 0; key < s->keys; key++) {
    const int32_t place = (int32_t)s->key_places[key];
    if (last - place < window && place - first < window) continue;
    for (size_t column = 0; column < s->queries; column += LANES) {
      float *at = scores + key * QUERY_BLOCK + column;
      const ivec ahead = (ivec)query_places(s, column) - place;
      const ivec distant = (ahead >= window) | (ahead <= -window);
      vec_store(at, vec_select(distant, vec_splat(-INFINITY), vec_load(at)));
    }
  }
}

// Each query and each key draws a number, and a weight's own mixes the two. Any two weights are
// still independent, at a fifth of the cost of a draw for each.
typedef struct {
  Dropper dropper;
  uint32_t of_keys[KEY_BLOCK];
} Draws;

INLINE void draw_for_keys(const Scores *s, Draws *draws) {
  draws->dropper = dropper(s->dropout);
  if (s->dropout == 0) return;
  EACH_VECTOR(key, n, s->keys, {
    const uvec places = (uvec)vec_load_n((const float *)s->key_places + key, n);
    const uvec drawn = draw(s->random_key, ~places);
    memcpy(draws->of_keys + key, &drawn, sizeof drawn);
  });
}

INLINE ivec keeps(const Draws *draws, uvec of_queries, size_t key) {
  return is_kept(draws->dropper, (of_queries ^ draws->of_keys[key]) * 0x9e3779b1u);
}

INLINE vec largest_in_column(const float *scores, size_t keys, vec largest) {
  vec other = largest;
  size_t key = 0;
  for (; key + 2 <= keys; key += 2) {
    largest = vec_max(largest, vec_load(scores + key * QUERY_BLOCK));
    other = vec_max(other, vec_load(scores + (key + 1) * QUERY_BLOCK));
  }
  if (key < keys) other = vec_max(other, vec_load(scores + key * QUERY_BLOCK));
  return vec_max(largest, other);
}

// Runs the statements for each group of `count` keys from `key` on, where `count` is a constant.
#define EACH_GROUP(key, count, keys, ...)                       \
  do {                                                          \
    size_t key = 0;                                             \
    for (; key + KEYS_AT_ONCE <= (keys); key += KEYS_AT_ONCE) { \
      const size_t count = KEYS_AT_ONCE;                        \
      __VA_ARGS__;                                              \
    }                                                           \
    for (; key < (keys); key++) {                               \
      const size_t count = 1;                                   \
      __VA_ARGS__;                                              \
    }                                                           \
  } while (0)

INLINE vec weigh_column(const bool drops, const Scores *s, const Draws *draws, size_t column,
                        float *scores, vec top) {
  const float scale = draws->dropper.scale;
  const uvec queries = draw(s->random_key, query_places(s, column));
  vec total = vec_zero();
  EACH_GROUP(key, count, s->keys, {
    vec weights[KEYS_AT_ONCE];
    UNROLL for (size_t i = 0; i < count; i++) {
      weights[i] = vec_exp(vec_load(scores + (key + i) * QUERY_BLOCK) - top);
      total += weights[i];
      if (drops) weights[i] = vec_keep(keeps(draws, queries, key + i), weights[i] * scale);
    }
    UNROLL for (size_t i = 0; i < count; i++)
        vec_store(scores + (key + i) * QUERY_BLOCK, weights[i]);
  });
  return total;
}

INTERLEAVED static void weigh(const Scores *block, float *scores, float *largest, float *totals,
                              float *sums, size_t sum_rows) {
  const Scores s = *block;
  Draws draws;
  draw_for_keys(&s, &draws);
  if (s.hides_later_keys) hide_later_keys(&s, scores);
  if (s.window) hide_distant_keys(&s, scores);
  for (size_t column = 0; column < s.queries; column += LANES) {
    const vec before = vec_load(largest + column);
    const vec top = largest_in_column(scores + column, s.keys, before);
    const vec shrink = vec_exp(before - top);
    const vec total = s.dropout > 0 ? weigh_column(true, &s, &draws, column, scores + column, top)
                                    : weigh_column(false, &s, &draws, column, scores + column, top);
    vec_store(largest + column, top);
    vec_store(totals + column, vec_fma(vec_load(totals + column), shrink, total));
    for (size_t at = column; at < sum_rows * QUERY_BLOCK; at += QUERY_BLOCK)
      vec_store(sums + at, vec_load(sums + at) * shrink);
  }
}

INLINE void weigh_column_grad(const bool drops, const Scores *s, const Draws *draws, size_t column,
                              float *scores, float *gradients, vec top, vec log_total, vec dot) {
  const float scale = draws->dropper.scale;
  const uvec queries = draw(s->random_key, query_places(s, column));
  EACH_GROUP(key, count, s->keys, {
    vec kept[KEYS_AT_ONCE], slopes[KEYS_AT_ONCE];
    UNROLL for (size_t i = 0; i < count; i++) {
      const size_t at = (key + i) * QUERY_BLOCK;
      const vec weight = vec_exp(vec_load(scores + at) - top - log_total);
      kept[i] = drops ? vec_keep(keeps(draws, queries, key + i), weight * scale) : weight;
      slopes[i] = drops ? vec_fma(kept[i], vec_load(gradients + at), -dot * weight)
                        : weight * (vec_load(gradients + at) - dot);
    }
    UNROLL for (size_t i = 0; i < count; i++) {
      vec_store(scores + (key + i) * QUERY_BLOCK, kept[i]);
      vec_store(gradients + (key + i) * QUERY_BLOCK, slopes[i]);
    }
  });
}

INTERLEAVED static void weigh_grad(const Scores *block, float *scores, float *gradients,
                                   const float *largest, const float *log_totals,
                                   const float *dots) {
  const Scores s = *block;
  Draws draws;
  draw_for_keys(&s, &draws);
  if (s.hides_later_keys) hide_later_keys(&s, scores);
  if (s.window) hide_distant_keys(&s, scores);
  for (size_t column = 0; column < s.queries; column += LANES) {
    const vec top = vec_load(largest + column), log_total = vec_load(log_totals + column);
    const vec dot = vec_load(dots + column);
    if (s.dropout > 0) {
      weigh_column_grad(true, &s, &draws, column, scores + column, gradients + column, top,
                        log_total, dot);
    } else {
      weigh_column_grad(false, &s, &draws, column, scores + column, gradients + column, top,
                        log_total, dot);
    }
  }
}

static void dot_columns(const float *a, const float *b, size_t rows, size_t columns, float *dots) {
  for (size_t column = 0; column < columns; column += LANES) {
    vec sum = vec_zero();
    for (size_t at = column; at < rows * QUERY_BLOCK; at += QUERY_BLOCK)
      sum = vec_fma(vec_load(a + at), vec_load(b + at), sum);
    vec_store(dots + column, sum);
  }
}

static void rotate(const float *x, const float *turn, size_t heads, size_t half, float *y) {
  for (size_t at = 0; at < heads * 2 * half; at += 2 * half) {
    EACH_VECTOR(i, n, half, {
      const vec cosine = vec_load_n(turn + i, n), sine = vec_load_n(turn + half + i, n);
      const vec first = vec_load_n(x + at + i, n), second = vec_load_n(x + at + half + i, n);
      vec_store_n(y + at + i, vec_fma(first, cosine, -(second * sine)), n);
      vec_store_n(y + at + half + i, vec_fma(second, cosine, first * sine), n);
    });
  }
}

static float weigh_row(float *scores, size_t count, const float *bias, const float *mask,
                       float *largest) {
  EACH_VECTOR(i, n, bias || mask ? count : 0, {
    vec score = vec_load_n(scores + i, n);
    if (bias) score += vec_load_n(bias + i, n);
    if (mask) score += vec_load_n(mask + i, n);
    vec_store_n(scores + i, score, n);
  });
  *largest = largest_in_row(scores, count);
  const float shift = *largest == -INFINITY ? 0 : *largest;
  EACH_VECTOR(i, n, count, {
    const vec score = vec_load_n(scores + i, n);
    vec_store_n(scores + i, vec_drop(score == -INFINITY, vec_exp(score - shift)), n);
  });
  return sum_row(scores, count);
}

DEFINE_KERNELS(attention) = {rows_to_block, block_to_rows, gather_rows, weigh,
                             weigh_grad,    dot_columns,   rotate,      weigh_row};
