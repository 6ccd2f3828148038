#pragma once

#include "activation/kernels.h"

// The activation of x, or with dy its gradient. `result` may equal a source. Needs no program, for
// the callers to whom the call itself is the cost.
void nnacl_activate_now(Activation f, const float *dy, const float *x, float *result,
                        size_t length);
