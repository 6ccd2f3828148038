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
  uint64_t key;
  uint32_t threshold;
  float scale;
} Dropper;

INLINE Dropper dropper(uint64_t key, double rate) {
  return (Dropper){key, (uint32_t)(rate * 0x1p31), rate < 1 ? (float)(1 / (1 - rate)) : 0};
}

INLINE ivec is_kept(Dropper d, uvec index) {
  return (ivec)(draw(d.key, index) >> 1 >= d.threshold);
}
