// Quantises the operands of int16 products, and lays them out for the tile.
#include "matmul/int16_kernels.h"

#include <float.h>

#include "matmul/line_kernels.h"
#include "simd/int16.h"

enum {
  SUM_LANES = 32,  // a line's squares are summed in this many parts on every instruction set
  SUM_VECTORS = SUM_LANES / LANES,
  GROUP_VECTORS = 4,
  GROUP = GROUP_VECTORS * LANES,  // lines that are scaled together
  STEPS_AHEAD = 12,
};

static const float LARGEST_NORM = 46000, LARGEST_VALUE = 32760;

// For each of a group's lines.
typedef struct {
  _Alignas(64) float sums[GROUP], largest[GROUP];  // of its squares
  float boosts[GROUP];                             // that bring those into range
  float scales[GROUP], factors[GROUP];             // each the other's reciprocal
} Scaling;

typedef struct {
  vec sum, largest;
} Squares;

INLINE Squares joined(Squares a, Squares b) {
  return (Squares){a.sum + b.sum, vec_max(a.largest, b.largest)};
}

INLINE Squares with_square(Squares so_far, vec x) {
  const vec square = x * x;
  return joined(so_far, (Squares){square, square});
}

// Lane i gets the whole of line i. Halving again and again makes the same tree at any width of
// vector, and each round also packs two vectors into one.
INLINE Squares folded(Squares lines[LANES]) {
  UNROLL for (int half = LANES / 2; half > 0; half /= 2) {
    UNROLL for (int i = 0; i < half; i++) {
      const Halves sum = halves_of(lines[i].sum, lines[i + half].sum, half);
      const Halves largest = halves_of(lines[i].largest, lines[i + half].largest, half);
      lines[i] = joined((Squares){sum.own, largest.own}, (Squares){sum.other, largest.other});
    }
  }
  return lines[0];
}

// Up to a vector of lines. It asks for the first half of those that lie `ahead`.
INLINE void measure_along(Lines lines, const bool boosted, size_t ahead, Scaling *s) {
  Squares each[LANES];
  for (size_t i = 0; i < LANES; i++) {
    const size_t depth = i < lines.count ? lines.depth : 0;
    const float *line = lines.data + (depth ? i * lines.stride : 0);
    const float boost = boosted ? s->boosts[i] : 1;
    Squares parts[SUM_VECTORS] = {0};
    size_t k = 0;
    for (; k + SUM_LANES <= depth; k += SUM_LANES) {
      prefetch_run(line, ahead + k / 2, SUM_LANES / 2);
      UNROLL for (size_t j = 0; j < SUM_VECTORS; j++) {
        const vec x = vec_load(line + k + j * LANES);
        parts[j] = with_square(parts[j], boosted ? x * boost : x);
      }
    }
    if (k < depth) {
      UNROLL for (size_t j = 0; j < SUM_VECTORS; j++) parts[j] =
          with_square(parts[j], load_up_to(line, k + j * LANES, depth) * boost);
    }
    UNROLL for (size_t half = SUM_VECTORS / 2; half > 0; half /= 2) {
      UNROLL for (size_t j = 0; j < half; j++) parts[j] = joined(parts[j], parts[j + half]);
    }
    each[i] = parts[0];
  }
  const Squares all = folded(each);
  vec_store(s->sums, all.sum), vec_store(s->largest, all.largest);
}

INLINE void measure_across(Lines lines, const bool boosted, const bool whole, Scaling *s) {
  Squares parts[GROUP_VECTORS] = {0};
  const float *step = lines.data;
  for (size_t k = 0; k < lines.depth; k++, step += lines.stride) {
    prefetch_run(step, STEPS_AHEAD * lines.stride, GROUP);
    UNROLL for (size_t j = 0; j < GROUP_VECTORS; j++) {
      if (whole && j * LANES == lines.count) break;
      const vec x = whole ? vec_load(step + j * LANES) : load_up_to(step, j * LANES, lines.count);
      parts[j] = with_square(parts[j], boosted ? x * vec_load(s->boosts + j * LANES) : x);
    }
  }
  UNROLL for (size_t j = 0; j < GROUP_VECTORS; j++) {
    vec_store(s->sums + j * LANES, parts[j].sum);
    vec_store(s->largest + j * LANES, parts[j].largest);
  }
}

// Squares overflow or vanish long before the values do. Such lines are measured again, times a
// power of two. False if there are none.
static bool choose_boosts(size_t count, Scaling *s) {
  ivec boosted = {0};
  for (size_t i = 0; i < GROUP; i += LANES) {
    const vec sum = load_up_to(s->sums, i, count);
    const ivec tiny = (sum < 0x1p-80f) & (vec_lane_numbers() < (int32_t)count - (int32_t)i);
    const ivec huge = sum > 0x1p100f;
    const vec boost = vec_select(huge, vec_splat(0x1p-72f), vec_splat(1));
    vec_store(s->boosts + i, vec_select(tiny, vec_splat(0x1p80f), boost));
    boosted |= tiny | huge;
  }
  return vec_any(boosted);
}

// A line with NaN or an infinity gets NaN as its scale, and so do all its results.
static void choose_scales(size_t count, Scaling *s) {
  for (size_t i = 0; i < count; i += LANES) {
    const vec sum = load_up_to(s->sums, i, count), largest = load_up_to(s->largest, i, count);
    const vec square = vec_max(sum * (1 / (LARGEST_NORM * LARGEST_NORM)),
                               largest * (1 / (LARGEST_VALUE * LARGEST_VALUE)));
    vec scale = vec_max(vec_splat(FLT_MIN), vec_sqrt(square) / vec_load(s->boosts + i));
    scale = vec_select(sum < INFINITY, scale, vec_splat(NAN));
    vec_store(s->scales + i, scale);
    vec_store(s->factors + i, 1 / scale);
  }
}

static void scale_along(Lines lines, size_t ahead, Scaling *s) {
  measure_along(lines, false, ahead, s);
  if (choose_boosts(lines.count, s)) measure_along(lines, true, 0, s);
  choose_scales(lines.count, s);
}

static void scale_across(Lines lines, Scaling *s) {
  if (lines.count % LANES == 0) {
    measure_across(lines, false, true, s);
  } else {
    measure_across(lines, false, false, s);
  }
  if (choose_boosts(lines.count, s)) measure_across(lines, true, false, s);
  choose_scales(lines.count, s);
}

// Up to a vector of lines that run along memory, as packed lines that lie `apart`.
static void quantise_along(Lines lines, size_t ahead, float *packed, size_t apart) {
  Scaling s;
  scale_along(lines, ahead, &s);
  const size_t half = divide_up(lines.depth, 2);
  for (size_t i = 0; i < lines.count; i++, packed += apart) {
    const float *line = lines.data + i * lines.stride;
    const vec factor = vec_splat(s.factors[i]);
    size_t w = 0;
    for (; half + w + LANES <= lines.depth; w += LANES) {
      prefetch_run(line, ahead + half + w, LANES);
      vec_store(packed + w,
                vec_round_shorts(vec_load(line + w) * factor, vec_load(line + half + w) * factor));
    }
    if (w < half) {
      vec_store(packed + w, vec_round_shorts(load_up_to(line, w, half) * factor,
                                             load_up_to(line, half + w, lines.depth) * factor));
    }
    packed[half] = s.scales[i];
  }
}

// Word w of a vector of lines that run across memory, from line i on. The last is their scales.
INLINE vec words_across(Lines lines, const Scaling *s, size_t i, size_t w) {
  const size_t half = divide_up(lines.depth, 2), stride = lines.stride;
  if (w >= half) return vec_load(s->scales + i);
  const vec factor = vec_load(s->factors + i);
  const vec first = load_up_to(lines.data + w * stride, i, lines.count);
  const vec second = half + w < lines.depth
                         ? load_up_to(lines.data + (half + w) * stride, i, lines.count)
                         : vec_zero();
  return vec_round_shorts(first * factor, second * factor);
}

// Where the words of a group of lines go: word w of its vector j to at[j] + w * down[j].
typedef struct {
  float *at[GROUP_VECTORS];
  size_t down[GROUP_VECTORS];
} Places;

static void quantise_across(Lines lines, const Scaling *s, Span words, const Places *places) {
  const Places to = *places;
  const size_t half = divide_up(lines.depth, 2), end = words.first + words.count;
  size_t w = words.first;
  if (lines.count % LANES == 0) {
    const size_t vectors = lines.count / LANES;
    vec factors[GROUP_VECTORS];
    UNROLL for (size_t j = 0; j < GROUP_VECTORS; j++) factors[j] = vec_load(s->factors + j * LANES);
    for (; w < size_min(end, lines.depth - half); w++) {
      const float *first = lines.data + w * lines.stride, *second = first + half * lines.stride;
      UNROLL for (size_t j = 0; j < GROUP_VECTORS; j++) {
        if (j == vectors) break;
        vec_store(to.at[j] + (w - words.first) * to.down[j],
                  vec_round_shorts(vec_load(first + j * LANES) * factors[j],
                                   vec_load(second + j * LANES) * factors[j]));
      }
    }
  }
  for (; w < end; w++) {
    for (size_t j = 0; j * LANES < lines.count; j++)
      vec_store(to.at[j] + (w - words.first) * to.down[j], words_across(lines, s, j * LANES, w));
  }
}

static Strips pack_a(Matrix a, size_t rows, size_t depth, float *strips) {
  const size_t apart = short_words(depth), words = divide_up(depth, 2) + 1;
  for (size_t row = 0; a.across == 1 && row < rows; row += LANES) {
    quantise_along((Lines){a.data + row * a.down, size_min(LANES, rows - row), depth, a.down},
                   distance_ahead(rows, LANES * a.down), strips + row * apart, apart);
  }
  for (size_t row = 0; a.across != 1 && row < rows; row += GROUP) {
    const Lines lines = {a.data + row, size_min(GROUP, rows - row), depth, a.across};
    Scaling s;
    scale_across(lines, &s);
    _Alignas(64) float squares[GROUP_VECTORS][LANES * LANES];
    Places places;
    for (size_t j = 0; j < GROUP_VECTORS; j++) places.at[j] = squares[j], places.down[j] = LANES;
    for (size_t w = 0; w < words; w += LANES) {
      quantise_across(lines, &s, (Span){w, LANES}, &places);
      for (size_t i = 0; i < lines.count; i += LANES)
        transpose(squares[i / LANES], LANES, lines.count - i, strips + (row + i) * apart + w,
                  apart);
    }
  }
  return (Strips){{strips, apart, 1}, STRIP_ROWS * apart};
}

static void pack_transposed_b(Matrix b, size_t depth, size_t columns, float *panels) {
  _Alignas(64) float packed[LANES * LINE_WORDS];
  const size_t apart = short_words(depth), words = divide_up(depth, 2) + 1;
  for (size_t column = 0, down; column < columns; column += LANES) {
    const Lines lines = {b.data + column * b.across, size_min(LANES, columns - column), depth,
                         b.across};
    quantise_along(lines, distance_ahead(columns, LANES * b.across), packed, apart);
    float *to = panel_place(panels, apart, columns, column, &down);
    for (size_t w = 0; w < words; w += LANES)
      transpose(packed + w, apart, LANES, to + w * down, down);
  }
}

static void pack_b(Matrix b, size_t depth, size_t columns, float *panels) {
  if (b.across != 1) {
    pack_transposed_b(b, depth, columns, panels);
    return;
  }
  for (size_t column = 0; column < columns; column += GROUP) {
    const Lines lines = {b.data + column, size_min(GROUP, columns - column), depth, b.down};
    Scaling s;
    scale_across(lines, &s);
    Places places = {0};
    for (size_t j = 0; j * LANES < lines.count; j++)
      places.at[j] =
          panel_place(panels, short_words(depth), columns, column + j * LANES, &places.down[j]);
    quantise_across(lines, &s, (Span){0, divide_up(depth, 2) + 1}, &places);
  }
}

void ISA_SYMBOL(multiply_shorts)(const BlockProduct *);
void ISA_SYMBOL(multiply_vnni)(const BlockProduct *);

DEFINE_KERNELS(int16) = {
    .shorts = {ISA_SYMBOL(multiply_shorts), pack_a, pack_b, false},
#ifdef VNNI_INSTRUCTION
    .vnni = {ISA_SYMBOL(multiply_vnni), pack_a, pack_b, false},
#endif
#ifdef DOT_SHORTS_INSTRUCTION
    .has_instruction = true,
#endif
};
