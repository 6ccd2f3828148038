// Rotates and quantises the operands of int8 products, and lays them out for the tile.
#include "matmul/int8_kernels.h"

#include <float.h>

#include "base/call.h"
#include "matmul/int16_kernels.h"
#include "matmul/line_kernels.h"
#include "simd/int16.h"

enum {
  TURN = 64,  // steps that are rotated together
  TURN_VECTORS = TURN / LANES,
  TURNED_STEPS = DEEPEST_INTEGERS + 32,  // with the zeros after a line
  LINES_AT_ONCE = 4,
  BAND = 64,  // lines across memory are fetched this many at a time
};

// Without random signs, a constant line would turn into one outlier. Dividing by 64 rules out an
// overflow. A rotation would divide by 8, so the scale makes up for the other 8.
#define SIGN(i) (0x9e3779b97f4a7c15 >> (i) & 1 ? -1.f / TURN : 1.f / TURN)
#define SIGNS_4(i) SIGN(i), SIGN(i + 1), SIGN(i + 2), SIGN(i + 3)
#define SIGNS_16(i) SIGNS_4(i), SIGNS_4(i + 4), SIGNS_4(i + 8), SIGNS_4(i + 12)
static const float SIGNS[TURN] = {SIGNS_16(0), SIGNS_16(16), SIGNS_16(32), SIGNS_16(48)};
static const float SHRINKING = 1.f / 8, LARGEST_BYTE = 127;

// How a tile wants its lines. Word w has the steps w, w + words, and so on.
typedef struct {
  size_t steps_per_word, words;  // that hold steps; the scale follows
  size_t apart;
  float offset;  // 128 turns a signed byte into an unsigned one
} Packed;

#ifndef LARGER_SIZE
#define LARGER_SIZE(size, x) vec_max(size, vec_abs(x))
#endif

// `spoilt` is 0, or NaN once a value is not finite.
typedef struct {
  vec largest, spoilt;
} Extent;

INLINE void put_turned(const int count, const vec *turned, float *y, size_t apart, Extent *extent) {
  UNROLL for (int i = 0; i < count; i++) {
    vec_store(y + i * apart, turned[i]);
    extent->largest = LARGER_SIZE(extent->largest, turned[i]);
  }
  extent->spoilt += turned[0] * 0;  // each result is a sum of all the steps
}

// The Hadamard transform among the vectors, from neighbours to the furthest.
INLINE void add_and_subtract(const int count, vec *v) {
  UNROLL for (int gap = 1; gap < count; gap *= 2) {
    UNROLL for (int i = 0; i < count; i++) {
      if (i & gap) continue;
      const vec sum = v[i] + v[i + gap];
      v[i + gap] = v[i] - v[i + gap], v[i] = sum;
    }
  }
}

// The same among a vector's lanes.
INLINE vec add_and_subtract_lanes(vec v) {
  const ivec lanes = vec_lane_numbers();
  UNROLL for (int gap = 1; gap < LANES; gap *= 2) {
    const vec sign = vec_select((lanes & gap) != 0, vec_splat(-1), vec_splat(1));
    v = vec_fma(v, sign, vec_permute(v, lanes ^ gap));
  }
  return v;
}

// What is left after the last 64 steps stays as it is. All lanes have the line's extent. It asks
// for the first three quarters of the line that lies `ahead`, and the rounding asks for the rest.
INLINE Extent turn_along(const float *line, size_t depth, size_t ahead, float *turned) {
  Extent extent = {0};
  size_t k = 0;
  for (; k + TURN <= depth; k += TURN) {
    vec v[TURN_VECTORS];
    prefetch_run(line, ahead + k / 4 * 3, TURN / 4 * 3);
    UNROLL for (int i = 0; i < TURN_VECTORS; i++) v[i] =
        add_and_subtract_lanes(vec_load(line + k + i * LANES) * vec_load(SIGNS + i * LANES));
    add_and_subtract(TURN_VECTORS, v);
    put_turned(TURN_VECTORS, v, turned + k, LANES, &extent);
  }
  for (; k < depth; k += LANES) {
    const vec v = load_up_to(line, k, depth) * SHRINKING;
    put_turned(1, &v, turned + k, LANES, &extent);
  }
  // As integers, sizes keep their order, and NaN is above them all.
  ivec worst = (ivec)vec_abs(extent.largest + extent.spoilt);
  UNROLL for (int gap = 1; gap < LANES; gap *= 2) {
    const ivec other = (ivec)vec_permute((vec)worst, vec_lane_numbers() ^ gap);
    worst = (ivec)vec_select(other > worst, (vec)other, (vec)worst);
  }
  return (Extent){(vec)worst, (vec)worst * 0};
}

// A vector of lines, in two rounds of eight steps. It asks for a quarter as many steps of a band.
INLINE Extent turn_across(const float *data, size_t count, size_t depth, size_t stride,
                          const float *wanted, float *turned) {
  Extent extent = {0};
  size_t k = 0;
  for (vec v[8]; k + TURN <= depth; k += TURN) {
    for (size_t first = 0; first < TURN; first += 8) {
      UNROLL for (size_t i = 0; i < 8; i++) v[i] =
          vec_load_n(data + (k + first + i) * stride, count) * SIGNS[first + i];
      prefetch_run(wanted, 0, BAND), wanted += stride;
      add_and_subtract(8, v);
      UNROLL for (size_t i = 0; i < 8; i++) vec_store(turned + (k + first + i) * LANES, v[i]);
    }
    for (float *first = turned + k * LANES; first < turned + (k + 8) * LANES; first += LANES) {
      UNROLL for (size_t i = 0; i < 8; i++) v[i] = vec_load(first + 8 * i * LANES);
      prefetch_run(wanted, 0, BAND), wanted += stride;
      add_and_subtract(8, v);
      put_turned(8, v, first, 8 * LANES, &extent);
    }
  }
  for (; k < depth; k++) {
    const vec v = vec_load_n(data + k * stride, count) * SHRINKING;
    put_turned(1, &v, turned + k * LANES, LANES, &extent);
  }
  return extent;
}

// Of the turned values. NaN for a line that is not finite, and so for all its results.
INLINE vec step_size(Extent extent) {
  return vec_max(vec_splat(FLT_MIN), extent.largest * (1 / LARGEST_BYTE)) + extent.spoilt;
}

// A vector of words, whose steps lie `apart`. Adding 1.5 * 2^23 leaves an integer in the low bits.
INLINE vec words_of(const float *turned, size_t apart, vec factor, Packed packed) {
  if (packed.steps_per_word == 2)
    return vec_round_shorts(vec_load(turned) * factor, vec_load(turned + apart) * factor);
  const float rounder = 0x1.8p23f + packed.offset;
  vec word = vec_load(turned) * factor + rounder;
  UNROLL for (unsigned i = 1; i < 4; i++) word =
      vec_insert(word, i, 1, vec_load(turned + i * apart) * factor + rounder);
  return word;
}

// A few lines are turned before any is rounded, so that none waits for its scale.
static void quantise_along(Lines lines, size_t ahead, Packed packed, float *y) {
  _Alignas(64) float turned[LINES_AT_ONCE][TURNED_STEPS];
  for (size_t i = 0; i < size_min(LINES_AT_ONCE, lines.count); i++) {
    for (size_t k = lines.depth / LANES * LANES; k < lines.depth + 8 + LANES; k += LANES)
      vec_store(turned[i] + k, vec_zero());
  }
  for (size_t first = 0; first < lines.count; first += LINES_AT_ONCE) {
    const size_t count = size_min(LINES_AT_ONCE, lines.count - first);
    float steps[LINES_AT_ONCE], factors[LINES_AT_ONCE];
    for (size_t i = 0; i < count; i++) {
      const float *line = lines.data + (first + i) * lines.stride;
      steps[i] = step_size(turn_along(line, lines.depth, ahead, turned[i]))[0];
      factors[i] = 1 / steps[i];
    }
    for (size_t i = 0; i < count; i++, y += packed.apart) {
      const vec factor = vec_splat(factors[i]);
      const float *line = lines.data + (first + i) * lines.stride;
      for (size_t w = 0; w < packed.words; w += LANES) {
        prefetch_run(line, ahead + lines.depth / 4 * 3 + w * packed.steps_per_word / 4, LANES);
        vec_store(y + w, words_of(turned[i] + w, packed.words, factor, packed));
      }
      y[packed.words] = steps[i] / SHRINKING;
    }
  }
}

// Up to a vector of lines, from line `first` on. Their word w goes to y + w * down. Meanwhile each
// vector of a band asks for its share of the steps of the band that lies `ahead`.
static void quantise_across(Lines lines, size_t first, size_t ahead, Packed packed, float *y,
                            size_t down) {
  _Alignas(64) float turned[TURNED_STEPS * LANES];
  const Span wanted = nth_share(lines.depth, BAND / LANES, first % BAND / LANES);
  const float *next = lines.data + wanted.first * lines.stride + ahead - first % BAND;
  const vec step = step_size(
      lines.count == LANES
          ? turn_across(lines.data, LANES, lines.depth, lines.stride, next, turned)
          : turn_across(lines.data, lines.count % LANES, lines.depth, lines.stride, next, turned));
  const vec factor = 1 / step;
  for (size_t k = lines.depth; k < packed.words * packed.steps_per_word; k++)
    vec_store(turned + k * LANES, vec_zero());
  for (size_t w = 0; w < packed.words; w++, y += down) {
    vec_store(y, words_of(turned + w * LANES, packed.words * LANES, factor, packed));
  }
  vec_store(y, step / SHRINKING);
}

static Strips pack_rows(Matrix a, size_t rows, size_t depth, Packed packed, float *strips) {
  if (a.across == 1)
    quantise_along((Lines){a.data, rows, depth, a.down},
                   distance_ahead(rows, LINES_AT_ONCE * a.down), packed, strips);
  for (size_t row = 0; a.across != 1 && row < rows; row += LANES) {
    _Alignas(64) float words[LINE_WORDS * LANES];
    const Lines lines = {a.data + row, size_min(LANES, rows - row), depth, a.across};
    quantise_across(lines, row, distance_ahead(rows, BAND), packed, words, LANES);
    for (size_t w = 0; w <= packed.words; w += LANES)
      transpose(words + w * LANES, LANES, lines.count, strips + row * packed.apart + w,
                packed.apart);
  }
  return (Strips){{strips, packed.apart, 1}, STRIP_ROWS * packed.apart};
}

static void pack_columns(Matrix b, size_t depth, size_t columns, Packed packed, float *panels) {
  for (size_t column = 0, down; column < columns; column += LANES) {
    float *to = panel_place(panels, packed.apart, columns, column, &down);
    Lines lines = {b.data + column * b.across, size_min(LANES, columns - column), depth, b.down};
    if (b.across == 1) {
      quantise_across(lines, column, BAND, packed, to, down);
      continue;
    }
    _Alignas(64) float words[LANES * LINE_WORDS];
    lines.stride = b.across;
    quantise_along(lines, distance_ahead(columns, LINES_AT_ONCE * b.across), packed, words);
    for (size_t w = 0; w <= packed.words; w += LANES)
      transpose(words + w, packed.apart, LANES, to + w * down, down);
  }
}

#define DEFINE_PACKING_OF_A(way)                                              \
  static Strips way##_a(Matrix a, size_t rows, size_t depth, float *strips) { \
    return pack_rows(a, rows, depth, way(depth, true), strips);               \
  }

static Packed widened(size_t depth, bool is_a UNUSED) {
  return (Packed){2, divide_up(depth, 2), short_words(depth), 0};
}

DEFINE_PACKING_OF_A(widened)

static void widened_b(Matrix b, size_t depth, size_t columns, float *panels) {
  pack_columns(b, depth, columns, widened(depth, false), panels);
}

#ifdef DOT_BYTES_INSTRUCTION
static Packed bytes(size_t depth, bool is_a) {
  return (Packed){4, divide_up(depth, 4), byte_words(depth),
                  is_a && FIRST_BYTES_ARE_UNSIGNED ? 128 : 0};
}

DEFINE_PACKING_OF_A(bytes)

// An unsigned a adds 128 times its column to each sum. That offset follows the scale.
static void bytes_b(Matrix b, size_t depth, size_t columns, float *panels) {
  const Packed packed = bytes(depth, false);
  pack_columns(b, depth, columns, packed, panels);
  for (size_t column = 0, down; FIRST_BYTES_ARE_UNSIGNED && column < columns; column += LANES) {
    float *words = panel_place(panels, packed.apart, columns, column, &down);
    const vec each_128 = (vec)((uvec){0} + 0x80808080);
    ivec offset = {0};
    for (size_t w = 0; w < packed.words; w++) {
      ivec part = {0};  // so that the instructions do not wait for each other
      DOT_BYTES_INSTRUCTION(each_128, vec_load(words + w * down), part);
      offset += part;
    }
    vec_store(words + (packed.words + 1) * down, (vec)offset);
  }
}
#endif

#ifdef BYTE_SQUARES_INSTRUCTION
static Packed squares(size_t depth, bool is_a UNUSED) {
  return (Packed){4, 2 * divide_up(depth, 8), byte_words(depth), 0};
}

DEFINE_PACKING_OF_A(squares)

// Each two rows of a panel are interleaved, so that a column's two words lie together.
static void squares_b(Matrix b, size_t depth, size_t columns, float *panels) {
  const Packed packed = squares(depth, false);
  pack_columns(b, depth, columns, packed, panels);
  for (size_t column = 0, down; column < columns; column += PANEL) {
    float *words = panel_place(panels, packed.apart, columns, column, &down), rows[2 * PANEL];
    for (size_t w = 0; w < packed.words; w += 2, words += 2 * down) {
      __builtin_memcpy(rows, words, 2 * down * sizeof(float));
      for (size_t i = 0; i < down; i += LANES)
        vst2q_f32(words + 2 * i,
                  ((float32x4x2_t){{vec_load(rows + i), vec_load(rows + down + i)}}));
    }
  }
}
#endif

void ISA_SYMBOL(multiply_shorts)(const BlockProduct *);
void ISA_SYMBOL(multiply_bytes)(const BlockProduct *);
void ISA_SYMBOL(multiply_squares)(const BlockProduct *);

DEFINE_KERNELS(int8) = {
    .widened = {ISA_SYMBOL(multiply_shorts), widened_a, widened_b, false},
#ifdef DOT_BYTES_INSTRUCTION
    .bytes = {ISA_SYMBOL(multiply_bytes), bytes_a, bytes_b, false},
#endif
#ifdef BYTE_SQUARES_INSTRUCTION
    .squares = {ISA_SYMBOL(multiply_squares), squares_a, squares_b, false},
#endif
};
