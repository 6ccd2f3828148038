// The table of number formats, and which of them this CPU runs fastest.
#include "matmul/formats.h"

#include <stdatomic.h>

#include "isa/x86.h"
#include "matmul/bfloat16_kernels.h"
#include "matmul/int16_kernels.h"
#include "matmul/int8_kernels.h"
#include "system/system.h"

enum { KNOWN = 1, ZEN = 2, BFLOAT16_512 = 4, VNNI_512 = 8, VNNI_256 = 16, SDOT = 32, I8MM = 64 };

static bool cpu_has(unsigned feature) {
  static _Atomic unsigned features;  // asking takes a virtual machine many microseconds
#if defined(__x86_64__)
  if (!features) {
    features = KNOWN | ZEN * x86_is_zen3_or_later() | BFLOAT16_512 * x86_has_bfloat16() |
               VNNI_512 * x86_has_avx512_vnni() | VNNI_256 * x86_has_avx_vnni();
  }
#else
  if (!features)
    features = KNOWN | SDOT * nnacl_arm_features().sdot | I8MM * nnacl_arm_features().i8mm;
#endif
  return features & feature;
}

static size_t as_many(size_t depth) { return depth; }

static Format format_of(const Kernels *kernels, Precision precision) {
  const struct bfloat16_kernels *bfloat16 = kernels->bfloat16;
  const struct int16_kernels *int16 = kernels->int16;
  const struct int8_kernels *int8 = kernels->int8;
  const Blocks floats = {384, 16, 256, 8, 16, false};
  const Blocks shorts = {DEEPEST_INTEGERS, 24, DEEPEST_INTEGERS, 8, 32, true};
  const Blocks bytes = {DEEPEST_INTEGERS, 24, DEEPEST_INTEGERS, 16, 64, true};
  const Blocks widened = {DEEPEST_INTEGERS, 24, DEEPEST_INTEGERS, 8, bytes.depth_unit, true};
  const bool has_vnni = cpu_has(kernels->lanes > 8 ? VNNI_512 : VNNI_256);
  // From Zen 3 on, the additions have ports of their own.
  const double shorts_speed = !int16->has_instruction ? 0.3 : cpu_has(ZEN) ? 1.3 : 0.9;
  // The blocks of ROUNDED and PAIRS are equally deep, so that both give the same bits.
  switch (precision) {
    case PRECISION_ROUNDED:  // each block of b has a rounded again, so they are wider
      return (Format){&bfloat16->rounded, as_many, {384, 24, 256, 8, 16, false}, 0.9, 12, false};
    case PRECISION_PAIRS: {  // does twice the FMA's work on AMD's CPUs, but half of it on Intel's
      const double speed = !bfloat16->pairs.multiply    ? 0
                           : !bfloat16->has_instruction ? 0.3
                           : !cpu_has(BFLOAT16_512)     ? 0
                           : cpu_has(ZEN)               ? 2
                                                        : 0.5;
      return (Format){&bfloat16->pairs, as_many, floats, speed, 12, false};
    }
    case PRECISION_SHORTS:
      return (Format){&int16->shorts, short_words, shorts, shorts_speed, 12, true};
    case PRECISION_VNNI: {
      const bool runs = int16->vnni.multiply && has_vnni;
      return (Format){&int16->vnni, short_words, shorts, runs ? 2 : 0, 12, true};
    }
    case PRECISION_WIDENED:
      return (Format){&int8->widened, short_words, widened, 0.9 * shorts_speed, 20, true};
    case PRECISION_BYTES: {
      const bool runs = int8->bytes.multiply && (has_vnni || cpu_has(SDOT));
      return (Format){&int8->bytes, byte_words, bytes, runs ? 3.6 : 0, 20, true};
    }
    case PRECISION_SQUARES: {
      const bool runs = int8->squares.multiply && cpu_has(I8MM);
      return (Format){&int8->squares, byte_words, bytes, runs ? 6 : 0, 20, true};
    }
    default:
      return (Format){&kernels->gemm->float32, as_many, floats, 1, 12, false};
  }
}

static Format faster(Format a, Format b) { return b.speed > a.speed ? b : a; }

static Format fastest(const Kernels *kernels, Precision precision) {
  if (precision == PRECISION_BFLOAT16)
    return faster(format_of(kernels, PRECISION_ROUNDED), format_of(kernels, PRECISION_PAIRS));
  if (precision == PRECISION_INT16)
    return faster(format_of(kernels, PRECISION_SHORTS), format_of(kernels, PRECISION_VNNI));
  if (precision == PRECISION_INT8) {
    return faster(
        format_of(kernels, PRECISION_WIDENED),
        faster(format_of(kernels, PRECISION_BYTES), format_of(kernels, PRECISION_SQUARES)));
  }
  return format_of(kernels, precision);
}

// Quantising a is repaid over the columns, b over the rows, and scaling the sums over the depth.
// The rule is the same on every CPU, and so the bits are.
static bool pays(Precision precision, size_t rows, size_t depth, size_t columns) {
  const double of_rows = 1 / (double)size_max(rows, 1), of_depth = 1 / (double)size_max(depth, 1),
               of_columns = 1 / (double)size_max(columns, 1);
  if (precision == PRECISION_INT16) return 32 * of_rows + 32 * of_columns + 16 * of_depth < 1;
  if (precision == PRECISION_INT8) return 32 * of_rows + 48 * of_columns + 32 * of_depth < 1;
  return true;
}

Format nnacl_float_format(const Kernels *kernels) { return format_of(kernels, PRECISION_FLOAT32); }

static size_t whole_vectors(size_t depth) { return round_up(depth, 16); }

Format nnacl_thin_format(const Kernels *kernels) {
  return (Format){&kernels->gemm->thin, whole_vectors, {768, 4, 768, 4, 16, true}, 1, 12, false};
}

Format nnacl_format_for(Call *call, Precision precision, size_t rows, size_t depth,
                        size_t columns) {
  if (!pays(precision, rows, depth, columns)) precision = PRECISION_FLOAT32;
  const Format format = fastest(call->kernels, precision);
  require(call, format.speed > 0);
  return format;
}

// Each weight is quantised for just `size` multiplications, which only VNNI repays. The rule goes
// by the instruction set, within which results must repeat, and so takes the one that mostly has
// it. Bytes are too coarse for scores, so int8 takes int16 too.
Format nnacl_attention_format(Call *call, Precision precision, size_t keys, size_t size) {
  if (precision == PRECISION_INT16 || precision == PRECISION_INT8) {
    const bool is_large = 24 / (double)size_max(size, 1) + 96 / (double)size_max(keys, 1) < 1;
    if (is_large && call->kernels->lanes > 8) return fastest(call->kernels, PRECISION_INT16);
    precision = PRECISION_FLOAT32;
  }
  return nnacl_format_for(call, precision, keys, size, keys);
}

double nnacl_speed_of(Precision precision) { return fastest(nnacl_kernels(), precision).speed; }
