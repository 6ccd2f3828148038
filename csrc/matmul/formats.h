// The number formats in which products run. Their operands and results are floats all the same.
#pragma once

#include "base/call.h"
#include "matmul/gemm_kernels.h"

// The first four run in the way that is fastest on this CPU, and integers only where they pay. The
// others each name one way, whatever it costs, so that tests can reach them all.
#define EACH_PRECISION(X) \
  X(FLOAT32)              \
  X(BFLOAT16)             \
  X(INT16)                \
  X(INT8)                 \
  X(ROUNDED)              \
  X(PAIRS)                \
  X(SHORTS)               \
  X(VNNI)                 \
  X(WIDENED)              \
  X(BYTES)                \
  X(SQUARES)

#define PRECISION_MEMBER(name) PRECISION_##name,
typedef enum { EACH_PRECISION(PRECISION_MEMBER) } Precision, OptionalPrecision;
#define OptionalPrecision_FIELD CHOICE_FIELD(EACH_PRECISION), .optional = true

// The largest block of b. Its width is in vectors, because CPUs with narrower ones have smaller
// caches. It is smaller where packed strips of a share the cache with it.
typedef struct {
  size_t depth, vectors;
  size_t depth_with_strips, vectors_with_strips;
  size_t depth_unit;
  bool has_tall_bands;  // of a, since the tile goes through a band once for each panel
} Blocks;

typedef struct {
  const FormatKernels *kernels;
  size_t (*words)(size_t depth);  // that a packed row of a or column of b takes
  Blocks blocks;
  double speed;           // of the tile, over float32's; 0 if this CPU lacks the instruction
  double packing_cycles;  // for a vector of either operand
  bool packs_once;  // where it can; floats are copied again sooner than they pass between cores
} Format;

static inline bool reads_floats(const Format *format) { return format->kernels->reads_floats; }

Format nnacl_float_format(const Kernels *);
Format nnacl_thin_format(const Kernels *);  // floats too

// The format for a product of this shape. The call fails if this CPU lacks a way that is named.
Format nnacl_format_for(Call *, Precision, size_t rows, size_t depth, size_t columns);

// The same for attention over this many keys, with heads of this size.
Format nnacl_attention_format(Call *, Precision, size_t keys, size_t size);

// How fast a large product runs on this CPU, over one in float32; 0 if it cannot run.
double nnacl_speed_of(Precision);
