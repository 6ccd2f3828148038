#include "simd/portable.h"
#include "isa/isa.h"

#include "kernels/all.h"

const Kernels nnacl_portable_kernels = KERNEL_TABLE("portable");
