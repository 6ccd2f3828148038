#pragma once

#include <stdbool.h>
#include <stddef.h>

#define EACH_REDUCTION(X) \
  X(SUM)                  \
  X(MAXIMUM)              \
  X(MINIMUM)
#define REDUCTION_MEMBER(name) REDUCE_##name,
typedef enum { EACH_REDUCTION(REDUCTION_MEMBER) REDUCE_KINDS } ReduceKind;
#define ReduceKind_FIELD CHOICE_FIELD(EACH_REDUCTION)

// Combines the rows of each sample, of which there is at least one, into one row of y. Rows lie
// `stride` apart in both arrays.
typedef struct {
  ReduceKind kind;
  bool integers;
  const float *x;
  float *y;
  size_t samples, rows, columns, stride;
} Reduction;

struct reduce_kernels {
  void (*reduce)(const Reduction *);
};
