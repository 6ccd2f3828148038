// Compiles a stretch of one file for a later x86 than the rest, so that one wheel runs everywhere
// without per-file compiler flags.
#pragma once

// Included here to stay outside that stretch.
#include <immintrin.h>

#include "base/size.h"
#include "simd/inline.h"

#ifdef __clang__
#define BEGIN_TARGET(features) \
  PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif
