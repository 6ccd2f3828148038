// The tile for int8, on VNNI or Arm's sdot.
#include "simd/vector.h"

#ifdef DOT_BYTES_INSTRUCTION
enum { STEPS_PER_WORD = 4, HAS_SCALES = true };
typedef ivec Sum;

INLINE Sum add_bytes(vec a, vec b, Sum sum) {
  DOT_BYTES_INSTRUCTION(a, b, sum);
  return sum;
}
#define add_products add_bytes
#define HAS_OFFSETS FIRST_BYTES_ARE_UNSIGNED
#include "matmul/block_walk.h"

void ISA_SYMBOL(multiply_bytes)(const BlockProduct *p) { multiply(p); }
#endif
