// Gathers one instruction set's tables.
#include "isa/isa.h"
#include "simd/vector.h"

#define DECLARE_TABLE(family) extern DEFINE_KERNELS(family);
EACH_FAMILY(DECLARE_TABLE)

#define TABLE_ADDRESS(family) &ISA_SYMBOL(family),
const Kernels ISA_SYMBOL(kernels) = {ISA_NAME, LANES, PANEL, EACH_FAMILY(TABLE_ADDRESS)};
