// A depthwise convolution has one group for each channel of its source.
#pragma once

#include "sweep/sweep.h"

void nnacl_depthwise_forward(Call *call, const Sweep *forward, SweepData data);
void nnacl_depthwise_grad_input(Call *call, const Sweep *forward, SweepData data);
void nnacl_depthwise_grad_weights(Call *call, const Sweep *forward, WeightsGradData data);
void nnacl_depthwise_backward(Call *call, const Sweep *forward, BackwardData data);

// For a forward sweep with no depth multiplier.
bool nnacl_goes_by_strips(const Sweep *forward);
void nnacl_forward_strips(Call *call, const Sweep *forward, SweepData data);
