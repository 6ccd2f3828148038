#include "isa/isa.h"

#if defined(__aarch64__)
#include "simd/neon.h"

#include "kernels/all.h"

const Kernels nnacl_neon_kernels = KERNEL_TABLE("neon");
#endif
