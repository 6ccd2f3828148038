// A host's OpenMP threads, which take the pool's place. They spin for milliseconds after each of
// the host's own operations, so a second set of threads would fight them for the cores.
#pragma once

#include <stddef.h>

typedef void (*Member)(void *data);

typedef struct {
  void (*parallel)(Member member, void *data, unsigned threads, unsigned flags);
  int (*thread_number)(void);  // these two are GOMP_parallel and omp_get_thread_num
  size_t threads;
} Team;

// The calling thread's jobs go to this team from now on, or to the pool again if it is NULL.
void nnacl_use_team(const Team *team);
