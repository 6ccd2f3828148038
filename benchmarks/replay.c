// Trains an exported model on the batches in a file, and prints what that took, as JSON.
//
//   replay MODEL BATCHES [SAVED]
//
// For each batch the file has the inputs and then the targets, each as a uint64 with its number of
// axes, as many with its sizes, and its elements.
#include <nnacl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_PORTS = 8 };

static void check(int status) {
  if (status == NNACL_OK) return;
  fprintf(stderr, "%s\n", nnacl_last_error());
  exit(1);
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static int read_array(FILE *file, NnaclArray *array) {
  uint64_t ndim, shape[8], length = 1;
  if (fread(&ndim, 8, 1, file) != 1 || ndim > 8 || fread(shape, 8, ndim, file) != ndim) return 0;
  array->ndim = ndim;
  for (size_t axis = 0; axis < ndim; axis++) length *= array->shape[axis] = shape[axis];
  array->data = realloc(array->data, 4 * length);
  return array->data && fread(array->data, 4, length, file) == length;
}

// Linux's getrusage would also count the process that started this one.
static long peak_kilobytes(void) {
  long peak = 0;
  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &peak);
  if (status) fclose(status);
  return peak;
}

int main(int argc, char **argv) {
  FILE *batches = argc >= 3 ? fopen(argv[2], "rb") : NULL;
  if (!batches) return 2;
  NnaclModel *model;
  double start = milliseconds();
  check(nnacl_open(argv[1], &model));
  printf("{\"isa\": \"%s\", \"open ms\": %.3f, \"steps\": [", nnacl_isa(), milliseconds() - start);
  size_t inputs, targets;
  nnacl_inputs(model, &inputs);
  nnacl_targets(model, &targets);
  static NnaclArray arrays[MOST_PORTS];
  for (size_t step = 0; inputs + targets <= MOST_PORTS; step++) {
    size_t filled = 0;
    while (filled < inputs + targets && read_array(batches, &arrays[filled])) filled++;
    if (filled < inputs + targets) break;
    float loss;
    start = milliseconds();
    check(nnacl_step(model, arrays, arrays + inputs, &loss));
    printf("%s{\"ms\": %.5f, \"loss\": %.17g}", step ? ", " : "", milliseconds() - start, loss);
  }
  printf("], \"peak bytes\": %ld}\n", 1024 * peak_kilobytes());
  if (argc > 3) check(nnacl_save(model, argv[3]));
  nnacl_close(model);
  return 0;
}
