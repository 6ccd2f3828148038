#pragma once

#include "base/call.h"

// Fills with zeros where `source` is NULL, and does nothing where it is `destination`.
void nnacl_copy(Call *call, const float *source, float *destination, size_t length);

// Fills with the bits of one float or integer.
void nnacl_repeat(Call *call, const float *word, float *destination, size_t length);

// Outside any program.
void nnacl_copy_now(const float *source, float *destination, size_t length);
