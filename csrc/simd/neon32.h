// NEON on 32-bit Arm. To users it is "neon" too.
#pragma once

#define ISA_NAME "neon"
#include "simd/neon.h"
