// The tile for int16, on the instructions that all CPUs of an instruction set have.
#include "simd/int16.h"

enum { STEPS_PER_WORD = 2, HAS_SCALES = true };
typedef ivec Sum;
#define add_products vec_dot_shorts
#include "matmul/block_walk.h"

void ISA_SYMBOL(multiply_shorts)(const BlockProduct *p) { multiply(p); }
