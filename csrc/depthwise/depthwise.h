// A depthwise convolution has one group for each channel of its source.
#pragma once

#include "sweep/sweep.h"

void nnacl_depthwise_forward(Call *call, const Sweep *forward, SweepData data);
void nnacl_depthwise_grad_input(Call *call, const Sweep *forward, SweepData data);
void nnacl_depthwise_grad_weights(Call *call, const Sweep *forward, WeightsGradData data);
void nnacl_depthwise_backward(Call *call, const Sweep *forward, BackwardData data);
