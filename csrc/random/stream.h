// Random numbers are a hash of the seed, the step, the operation's position in its graph and the
// element's index. Rows count from `first_row`, so a part of a batch gets its part of the numbers.
#pragma once

#include "base/call.h"

#define STREAM(X)     \
  X(size_t, position) \
  X(Counts, seed)     \
  X(Counts, step)     \
  X(Counts, first_row)

typedef struct {
  STREAM(DECLARE_ARGUMENT)
} StreamArguments;

typedef struct {
  uint64_t key, first_row;
} Stream;

// With SplitMix64's constants.
static inline uint64_t stir(uint64_t state, uint64_t value) {
  uint64_t z = state + value + 0x9e3779b97f4a7c15u;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
  return z ^ (z >> 31);
}

static inline Stream stream_for(Call *call, const StreamArguments *args) {
  const uint64_t *seed = BUFFER(seed, 1), *step = BUFFER(step, 1), *row = BUFFER(first_row, 1);
  if (!running(call)) return (Stream){0};
  return (Stream){stir(stir(stir(0, *seed), *step), args->position), *row};
}
