#pragma once

// The tightest CPU quota, rounded up, on the cgroups that the file `membership` lists and on their
// ancestors, in the hierarchy mounted at `root`. INT_MAX where there is none.
int nnacl_cgroup_cpus(const char *membership, const char *root);
