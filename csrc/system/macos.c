// macOS: the usable cores and the CPU's extensions. The BSDs can be asked less, and end up here
// too.
#include "system/system.h"

#if !defined(_WIN32) && !defined(__linux__)
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifdef __APPLE__
#include <sys/sysctl.h>

// Apple's cores come in levels, from the fastest down.
static bool ask_level(int level, const char *fact, void *answer, size_t bytes) {
  char name[64];
  snprintf(name, sizeof name, "hw.perflevel%d.%s", level, fact);
  return sysctlbyname(name, answer, &bytes, NULL, 0) == 0;
}

// The efficiency cores multiply at about a third of the others' speed, so they are left out. The
// system keeps busy threads off them, unless the user has put the program in the background.
static Cores fast_cores(void) {
  Cores cores = {0, SIZE_MAX};
  for (int level = 0, count; ask_level(level, "logicalcpu", &count, sizeof count); level++) {
    char name[64] = "Efficiency";
    ask_level(level, "name", name, sizeof name - 1);
    if (level == 1) cores.even = cores.count;
    if (level > 0 && strcmp(name, "Efficiency") == 0) break;
    cores.count += (size_t)count;
  }
  return cores;
}
#else
static Cores fast_cores(void) { return (Cores){0}; }
#endif

Cores nnacl_usable_cores(void) {
  const Cores fast = fast_cores();
  const long online = sysconf(_SC_NPROCESSORS_ONLN);
  return fast.count ? fast : (Cores){online > 0 ? (size_t)online : 1, SIZE_MAX};
}

void nnacl_prefer_huge_pages(void *start, size_t bytes) { (void)start, (void)bytes; }

// All of Apple's computers have sdot, and their i8mm is no faster.
ArmFeatures nnacl_arm_features(void) {
  ArmFeatures has = {0};
#ifdef __aarch64__
  has.neon = true;
#endif
#ifdef __ARM_FEATURE_DOTPROD
  has.sdot = true;
#endif
  return has;
}
#endif
