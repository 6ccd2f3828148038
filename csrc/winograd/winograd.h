// Winograd's algorithm convolves with fewer products. conv/conv.c says when it is used.
#pragma once

#include "sweep/sweep.h"

bool nnacl_winograd_fits(const Sweep *sweep);
bool nnacl_winograd_pays(const Kernels *kernels, const Sweep *sweep);
void nnacl_winograd(Call *call, const Sweep *sweep, SweepData data);
// dx may be NULL. Otherwise there is one group.
void nnacl_winograd_backward(Call *call, const Sweep *forward, BackwardData data);
