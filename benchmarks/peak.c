// Prints the GFLOP/s of independent FMAs in registers. Arguments: threads, seconds.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "simd/vector.h"
#include "system/system.h"

enum { CHAINS = 6 * TILE_VECTORS, ROUNDS = 100000 };

static double seconds;

static void *measure(void *rate) {
  volatile float opaque = 0.5f;
  vec sums[CHAINS], factor = vec_splat(opaque);
  UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = vec_splat(opaque);
  double start = nnacl_clock_seconds(), flops = 0;
  for (; nnacl_clock_seconds() - start < seconds; flops += 2.0 * LANES * CHAINS * ROUNDS) {
    for (int round = 0; round < ROUNDS; round++) {
      PRAGMA(GCC unroll 24)
      for (int i = 0; i < CHAINS; i++) sums[i] = vec_fma(factor, factor, sums[i]);
    }
  }
  *(double *)rate = flops / (nnacl_clock_seconds() - start);
  PRAGMA(GCC unroll 24) for (int i = 0; i < CHAINS; i++) opaque = sums[i][0];
  return NULL;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  int count = atoi(argv[1]);
  seconds = atof(argv[2]);
  pthread_t threads[count];
  double rates[count], total = 0;
  for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, measure, &rates[i]);
  for (int i = 0; i < count; i++) {
    pthread_join(threads[i], NULL);
    total += rates[i];
  }
  printf("%.1f\n", total / 1e9);
  return 0;
}
