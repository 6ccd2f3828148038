// Convolution: the three passes, and the algorithms that they choose between by shape.
#pragma once

#include "sweep/sweep.h"

// The one validator. Returns false, and sets the call's status, for a shape that is impossible.
bool nnacl_conv_sweep(Call *call, const NnaclConv2d *p, Sweep *forward);

void nnacl_conv_forward(Call *call, const Sweep *forward, SweepData data);
void nnacl_conv_grad_input(Call *call, const Sweep *forward, SweepData data);
void nnacl_conv_grad_weights(Call *call, const Sweep *forward, WeightsGradData data);

void nnacl_pointwise_backward(Call *call, const Sweep *forward, BackwardData data);

void nnacl_direct(Call *call, const Sweep *sweep, SweepData data);
// Several stride phases of an input gradient in one job, since they interleave in memory.
enum { PHASES_AT_ONCE = 4 };
void nnacl_direct_phases(Call *call, const Sweep *phases, size_t count, SweepData data);
void nnacl_direct_grad_weights(Call *call, const Sweep *forward, WeightsGradData data);

bool nnacl_is_widely_dilated(const Sweep *sweep);
void nnacl_dilated(Call *call, const Sweep *sweep, SweepData data);
bool nnacl_has_sparse_taps(const Sweep *forward);
void nnacl_dilated_grad_weights(Call *call, const Sweep *forward, WeightsGradData data);

// The same sweep with fewer and wider groups, where that pays.
Sweep nnacl_joined_groups(const Kernels *kernels, const Sweep *forward);
const float *nnacl_joined_weights(Call *call, const Sweep *forward, const Sweep *joined,
                                  const float *weights);
void nnacl_joined_grad_weights(Call *call, const Sweep *forward, const Sweep *joined,
                               WeightsGradData data);

bool nnacl_has_few_channels(const Call *call, const Sweep *forward);
void nnacl_few_channels_grad_input(Call *call, const Sweep *forward, SweepData data);
