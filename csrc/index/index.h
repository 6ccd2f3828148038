#pragma once

#include "base/call.h"
#include "index/kernels.h"

// Whether the operation is running, with indices that are all in range.
bool nnacl_check_indices(Call *call, const Lookup *lookup, bool refuses_negative);
