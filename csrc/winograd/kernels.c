// Winograd's transforms. Taps and outputs are read as polynomials, and taken at 0, at infinity and
// at one or two pairs of opposite points. A window is weighed by the polynomials that vanish at all
// points but one, and the taps carry those polynomials' divisors. The way back is the transpose.
//
// With the pair 1 and -1, all is exact on small integers. The two pairs used here give half the
// rounding error of the usual 1 and 2.
#include "winograd/kernels.h"

#include "winograd/product_kernels.h"

enum { MOST_POINTS = 6 };
#define NEAR 0.625f
#define FAR 1.5f

INLINE float point_power(size_t points, size_t pair, size_t exponent) {
  const float point = points == 4 ? 1 : pair == 0 ? NEAR : FAR;
  float power = 1;
  UNROLL for (size_t i = 0; i < exponent; i++) power *= point;
  return power;
}

// The order of the points is 0, each pair, infinity.
INLINE double divisor(size_t points, size_t index) {
  const double near = NEAR * NEAR, far = FAR * FAR;
  if (index == points - 1) return 1;
  if (points == 4) return index == 0 ? -1 : 2;
  return index == 0 ? near * far : 2 * (index < 3 ? near * (near - far) : far * (far - near));
}

INLINE vec divided(vec value, size_t points, size_t i, size_t j) {
  return value * (float)(1 / (divisor(points, i) * divisor(points, j)));
}

INLINE vec add_multiple(vec sum, float factor, vec value) {
  return factor == 1    ? sum + value
         : factor == -1 ? sum - value
                        : vec_fma(value, vec_splat(factor), sum);
}

INLINE void weigh_window(const size_t points, const vec *d, vec *v) {
  if (points == 4) {
    v[0] = d[2] - d[0], v[1] = d[2] + d[1], v[2] = d[2] - d[1], v[3] = d[3] - d[1];
    return;
  }
  const float near = NEAR * NEAR, far = FAR * FAR;
  v[0] = add_multiple(add_multiple(d[4], -(near + far), d[2]), near * far, d[0]);
  v[5] = add_multiple(add_multiple(d[5], -(near + far), d[3]), near * far, d[1]);
  UNROLL for (size_t pair = 0; pair < 2; pair++) {
    const float point = point_power(points, pair, 1), other = pair == 0 ? far : near;
    const vec even = add_multiple(d[4], -other, d[2]), odd = add_multiple(d[3], -other, d[1]);
    v[1 + 2 * pair] = add_multiple(even, point, odd);
    v[2 + 2 * pair] = add_multiple(even, -point, odd);
  }
}

INLINE void evaluate(const size_t points, const size_t size, const vec *terms, vec *v) {
  v[0] = terms[0], v[points - 1] = terms[size - 1];
  UNROLL for (size_t pair = 0; pair < points / 2 - 1; pair++) {
    vec halves[2] = {terms[0], terms[1]};
    UNROLL for (size_t i = 2; i < size; i++) {
      halves[i % 2] = add_multiple(halves[i % 2], point_power(points, pair, i - i % 2), terms[i]);
    }
    v[1 + 2 * pair] = add_multiple(halves[0], point_power(points, pair, 1), halves[1]);
    v[2 + 2 * pair] = add_multiple(halves[0], -point_power(points, pair, 1), halves[1]);
  }
}

INLINE void evaluate_transposed(const size_t points, const size_t size, const vec *v, vec *terms) {
  UNROLL for (size_t i = 0; i < size; i++) {
    vec sum = i == 0 ? v[0] : v[points - 1];
    UNROLL for (size_t pair = 0; pair < points / 2 - 1; pair++) {
      const vec *both = v + 1 + 2 * pair, half = i % 2 ? both[0] - both[1] : both[0] + both[1];
      const float power = point_power(points, pair, i);
      sum = pair == 0 && i > 0 && i < size - 1 ? half * power : add_multiple(sum, power, half);
    }
    terms[i] = sum;
  }
}

// From a square of `size` to the points. A square as large as the points is a window.
INLINE void tile_to_points(const size_t points, const size_t size, const bool taps, const float *x,
                           size_t row, size_t pixel, size_t n, float *v, size_t plane) {
  vec rows[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
  UNROLL for (size_t j = 0; j < size; j++, x += pixel) {
    const float *at = x;
    UNROLL for (size_t i = 0; i < size; i++, at += row) {
      PIN_POINTER(at);
      line[i] = vec_load_n(at, n);
      PIN_VECTOR(line[i]);
    }
    size == points ? weigh_window(points, line, result) : evaluate(points, size, line, result);
    UNROLL for (size_t i = 0; i < points; i++) rows[i][j] = result[i];
  }
  UNROLL for (size_t i = 0; i < points; i++) {
    size == points ? weigh_window(points, rows[i], line) : evaluate(points, size, rows[i], line);
    UNROLL for (size_t j = 0; j < points; j++, v += plane) {
      PIN_POINTER(v);
      vec_store(v, taps ? divided(line[j], points, i, j) : line[j]);
    }
  }
}

INLINE void tiles_to_points(const size_t points, const size_t size, const bool taps,
                            const Tiles *squares, Planes v) {
  const Tiles tiles = *squares;
  for (size_t t = 0; t < tiles.count; t++) {
    const float *x = tiles.data + tiles.corners[t];
    // Taps come packed, in whole vectors.
    EACH_VECTOR(c, n, taps ? tiles.channels / LANES * LANES : tiles.channels,
                tile_to_points(points, size, taps, x + c, tiles.row, tiles.pixel, n,
                               v.data + t * v.tile + channel_offset(&v, c), v.plane));
  }
}

INLINE void tile_from_points(const size_t points, const size_t size, const bool taps,
                             const float *m, size_t plane, const TileResults *to, TilePlace place,
                             size_t c, size_t n) {
  vec rows[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
  UNROLL for (size_t i = 0; i < points; i++) {
    UNROLL for (size_t j = 0; j < points; j++, m += plane) {
      PIN_POINTER(m);
      line[j] = taps ? divided(vec_load(m), points, i, j) : vec_load(m);
      PIN_VECTOR(line[j]);
    }
    evaluate_transposed(points, size, line, rows[i]);
  }
  const Epilogue *e = &to->epilogue;
  const vec bias = !taps && e->bias ? vec_load_n(e->bias + c, n) : vec_splat(-0.0f);
  size_t top = place.corner + c;
  UNROLL for (size_t j = 0; j < size; j++, top += to->pixel) {
    if (j >= place.columns) break;
    UNROLL for (size_t i = 0; i < points; i++) line[i] = rows[i][j];
    evaluate_transposed(points, size, line, result);
    size_t at = top;
    UNROLL for (size_t i = 0; i < size; i++, at += to->row) {
      if (i >= place.rows) break;
      PIN_POINTER(at);
      vec sum = result[i];
      if (!taps) {
        sum += bias;
        if (e->addend) sum += vec_load_n(e->addend + at, n);
        sum = vec_clamp(sum, e->clamp.low, e->clamp.high);
      }
      vec_store_n(to->data + at, sum, n);
    }
  }
}

INLINE void tiles_from_points(const size_t points, const size_t size, const bool taps, Planes m,
                              const TileResults *results) {
  const TileResults to = *results;
  for (size_t t = 0; t < to.count; t++) {
    const TilePlace place = taps ? (TilePlace){to.places[t].corner, size, size} : to.places[t];
#define FROM_POINTS                                                                               \
  tile_from_points(points, size, taps, m.data + t * m.tile + channel_offset(&m, c), m.plane, &to, \
                   place, c, n)
    if (size == 5) {  // the rarest and longest, whose tail gets no code of its own
      for (size_t c = 0, n; (n = size_min(LANES, to.channels - c)); c += n) FROM_POINTS;
    } else {
      EACH_VECTOR(c, n, to.channels, FROM_POINTS);
    }
  }
}

#define IS_FORM(OUTPUTS, TAPS) (form.outputs == OUTPUTS && form.taps == TAPS)

static void from_windows(Form form, const Tiles *tiles, Planes v) {
  if (form.outputs + form.taps - 1 == 4) {
    tiles_to_points(4, 4, false, tiles, v);
  } else {
    tiles_to_points(MOST_POINTS, MOST_POINTS, false, tiles, v);
  }
}

static void from_outputs(Form form, const Tiles *tiles, Planes v) {
#define FROM_OUTPUTS(M, R) \
  if (IS_FORM(M, R)) tiles_to_points(M + R - 1, M, false, tiles, v);
  EACH_FORM(FROM_OUTPUTS)
}

static void from_taps(Form form, const Tiles *tiles, Planes v) {
#define FROM_TAPS(M, R) \
  if (IS_FORM(M, R)) tiles_to_points(M + R - 1, R, true, tiles, v);
  EACH_FORM(FROM_TAPS)
}

static void to_outputs(Form form, Planes m, const TileResults *results) {
#define TO_OUTPUTS(M, R) \
  if (IS_FORM(M, R)) tiles_from_points(M + R - 1, M, false, m, results);
  EACH_FORM(TO_OUTPUTS)
}

static void to_taps(Form form, Planes m, const TileResults *results) {
#define TO_TAPS(M, R) \
  if (IS_FORM(M, R)) tiles_from_points(M + R - 1, R, true, m, results);
  EACH_FORM(TO_TAPS)
}

DEFINE_KERNELS(winograd) = {from_windows, from_outputs,   from_taps,     to_outputs,
                            to_taps,      multiply_tiles, sum_over_tiles};
