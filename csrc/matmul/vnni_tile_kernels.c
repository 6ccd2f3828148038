// The tile for int16 on VNNI, which multiplies and adds in one instruction.
#include "simd/vector.h"

#ifdef VNNI_INSTRUCTION
enum { STEPS_PER_WORD = 2, HAS_SCALES = true };
typedef ivec Sum;

INLINE Sum add_by_vnni(vec a, vec b, Sum sum) {
  VNNI_INSTRUCTION(a, b, sum);
  return sum;
}
#define add_products add_by_vnni
#include "matmul/block_walk.h"

void ISA_SYMBOL(multiply_vnni)(const BlockProduct *p) { multiply(p); }
#endif
