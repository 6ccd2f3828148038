// What a kernel does to its sums before it stores them.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

// ReLU and its relatives, which fuse into the kernel before them.
typedef struct {
  float low, high;
} Clamp;

#define NO_CLAMP ((Clamp){-INFINITY, INFINITY})

static inline bool clamps(Clamp clamp) { return clamp.low > -INFINITY || clamp.high < INFINITY; }

// result = clamp(sum + bias + addend). Either array may be NULL. The addend is laid out like the
// result, and may be the result's own memory.
typedef struct {
  const float *bias, *addend;
  Clamp clamp;
} Epilogue;

static inline Epilogue epilogue_at(Epilogue all, size_t channel, size_t offset) {
  return (Epilogue){all.bias ? all.bias + channel : NULL, all.addend ? all.addend + offset : NULL,
                    all.clamp};
}
