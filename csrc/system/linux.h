// The parts of linux.c that the tests point at folders of their own.
#pragma once

#include "system/system.h"

// The tightest CPU quota, rounded up, on the cgroups that the file `membership` lists and on their
// ancestors, in the hierarchy mounted at `root`. INT_MAX where there is none.
int nnacl_cgroup_cpus(const char *membership, const char *root);

// Those of the CPUs with these numbers that are worth a thread, by what `devices` says of them.
Cores nnacl_fast_cores(const char *devices, const int *cpus, size_t count);
