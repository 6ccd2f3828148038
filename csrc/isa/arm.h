// Asks the system for an Arm CPU's extensions, since programs may not read its registers.
#pragma once

#if defined(__aarch64__)
#include <stdbool.h>

#if defined(__linux__)
#include <sys/auxv.h>

static inline bool arm_has_sdot(void) { return getauxval(AT_HWCAP) >> 20 & 1; }
static inline bool arm_has_i8mm(void) { return getauxval(AT_HWCAP2) >> 13 & 1; }
#else
// All of Apple's computers have sdot, and their i8mm is no faster.
static inline bool arm_has_sdot(void) { return true; }
static inline bool arm_has_i8mm(void) { return false; }
#endif
#endif
