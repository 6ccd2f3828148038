#pragma once

#include "base/call.h"

// Fills with zeros where `source` is NULL, and does nothing where it is `destination`.
void nnacl_copy(Call *call, const float *source, float *destination, size_t length);
