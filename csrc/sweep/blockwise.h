// A backward pass that goes through the pixels block by block, for dw alone or for dx as well.
#pragma once

#include "base/split.h"
#include "sweep/sweep.h"

// A task's channels, counted over all groups. Its dw is its chunk's own, and its norm sums are
// added to. With many threads the gradients have separate tasks, and dx or dw is then NULL.
typedef struct {
  size_t group;
  Span x, dy;
  BackwardData data;
  bool adds;  // to the dw of earlier blocks
} BackwardTask;

typedef struct {
  void (*run_block)(const void *context, const BackwardTask *, size_t block, float *workspace);
  void (*store_dw)(const void *context, const BackwardTask *, float *workspace);  // or NULL
  const void *context;
  size_t groups, blocks, chunks, workspace;
  // The costs are for one block. dy's channels are cut only where there is no dx.
  Side x, dy;
  double product_cycles, dx_cycles;  // for each pair of channels; and for each of x's, to store it
} Blockwise;

void nnacl_blockwise_backward(Call *call, const Sweep *forward, const Blockwise *, BackwardData);

// Zeroes these pixels of the task's dx outside the source norm's clamp, and adds its norm sums.
void nnacl_take_norm_sums(const Kernels *, const Sweep *forward, const BackwardTask *, Span pixels);
