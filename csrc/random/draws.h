// The hash under all random numbers, for kernels.
#pragma once

#include "simd/vector.h"

// MurmurHash3's finaliser constants: each bit of the input flips half the bits of the output.
INLINE uvec scramble(uvec h) {
  h = (h ^ (h >> 16)) * 0x85ebca6bu;
  h = (h ^ (h >> 13)) * 0xc2b2ae35u;
  return h ^ (h >> 16);
}

INLINE uvec draw(uint64_t key, uvec index) {
  return scramble(scramble(index + (uint32_t)key) ^ (uint32_t)(key >> 32));
}

INLINE uvec indices_from(uint32_t first) { return (uvec)vec_lane_numbers() + first; }

typedef struct {
  int32_t threshold;
  float scale;
} Dropper;

INLINE Dropper dropper(double rate) {
  return rate < 1 ? (Dropper){(int32_t)(rate * 0x1p31), (float)(1 / (1 - rate))}
                  : (Dropper){INT32_MAX, 0};
}

// For numbers that are uniform in their high bits. At a rate of 1 the scale drops the last few.
INLINE ivec is_kept(Dropper d, uvec drawn) { return (ivec)(drawn >> 1) >= d.threshold; }
