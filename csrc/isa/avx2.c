#include "isa/isa.h"

#if defined(__x86_64__)
#include "isa/target.h"

BEGIN_TARGET("avx2,fma")
#include "simd/avx2.h"

#include "kernels/all.h"
END_TARGET

const Kernels nnacl_avx2_kernels = KERNEL_TABLE("avx2");
#endif
