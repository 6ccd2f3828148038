// Batch and group normalisation take statistics over each sample's rows and each group's channels.
// Batch normalisation is the case of one sample and one channel to a group.
#pragma once

#include "base/call.h"
#include "norm/layout.h"

#define NORM(X)       \
  X(size_t, samples)  \
  X(size_t, rows)     \
  X(size_t, channels) \
  X(size_t, groups)

typedef struct {
  NORM(DECLARE_ARGUMENT)
  size_t group;    // channels in one
  size_t entries;  // in a row of layout.h
  size_t length;
} Norm;

static inline Norm checked_norm(Call *call, Norm n) {
  n.entries = size_mul(n.samples, n.channels);
  n.length = size_mul(n.entries, n.rows);
  if (require(call,
              n.channels && n.groups && n.channels % n.groups == 0 && n.entries <= SIZE_LIMIT))
    n.group = n.channels / n.groups;
  return n;
}
