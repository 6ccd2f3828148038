#pragma once

#include <stddef.h>
#include <stdint.h>

// A draw is a function of a key and the element's index, so a backward pass can make it again.
struct random_kernels {
  void (*dropout)(uint64_t key, double rate, uint32_t first, const float *x, float *y,
                  size_t length);
  void (*uniform)(uint64_t key, uint32_t first, float *y, size_t length);
  void (*normal)(uint64_t radius_key, uint64_t angle_key, uint32_t first, float *y, size_t length);
};
