#include "isa/isa.h"

#if defined(__x86_64__)
#include "isa/target.h"

BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")
#include "simd/avx512.h"

#include "kernels/all.h"
END_TARGET

const Kernels nnacl_avx512_kernels = KERNEL_TABLE("avx512");
#endif
