#pragma once

#include "kernels/table.h"

extern const Kernels nnacl_avx512_kernels, nnacl_avx2_kernels, nnacl_neon_kernels,
    nnacl_portable_kernels;

// The kernels in use: the best that this CPU runs, up to NNACL_ISA.
const Kernels *nnacl_kernels(void);

// Switches to the best kernels up to `cap`, or the best of all for NULL. Tests walk through the
// instruction sets this way; scratch sizes from before the switch no longer hold.
void nnacl_cap_isa(const char *cap);
