// A device that adapts a classifier to its own samples, and goes on where it was after a restart.
//
//   python examples/c/export_classifier.py .
//   cc examples/c/adapt.c $(pkg-config --cflags --libs nnacl) -o adapt
//   ./adapt factory.nnacl learnt.nnacl < samples.txt
//
// Each sample is a label and then the input's numbers. It is classified first, and then learnt.
#include <errno.h>
#include <nnacl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { STEPS_PER_SAVE = 20 };

static void check(int status) {
  if (status == NNACL_OK) return;
  fprintf(stderr, "%s\n", nnacl_last_error());
  exit(1);
}

static int exists(const char *path) {
  FILE *file = fopen(path, "rb");
  if (file) fclose(file);
  return file || errno != ENOENT;
}

// Returns how many samples there were, up to `most`.
static size_t read_samples(size_t most, size_t width, float *values, int32_t *labels) {
  for (size_t row = 0; row < most; row++) {
    if (scanf("%d", &labels[row]) != 1) return row;
    for (size_t i = 0; i < width; i++)
      if (scanf("%f", &values[row * width + i]) != 1) return row;
  }
  return most;
}

static size_t count_right(NnaclArray scores, const int32_t *labels) {
  size_t right = 0;
  for (size_t row = 0; row < scores.shape[0]; row++) {
    const float *own = (const float *)scores.data + row * scores.shape[1];
    size_t best = 0;
    for (size_t i = 1; i < scores.shape[1]; i++) best = own[i] > own[best] ? i : best;
    right += best == (size_t)labels[row];
  }
  return right;
}

int main(int argc, char **argv) {
  if (argc != 3) return fprintf(stderr, "usage: adapt FACTORY LEARNT < SAMPLES\n"), 2;
  const char *factory = argv[1], *learnt = argv[2];
  NnaclModel *model;
  check(nnacl_open(exists(learnt) ? learnt : factory, &model));

  // The model says what it takes, and how many rows at most.
  size_t count, width = 1;
  NnaclArray x = nnacl_inputs(model, &count)->array, y = nnacl_targets(model, &count)->array,
             scores;
  const size_t batch = x.shape[0];
  for (size_t axis = 1; axis < x.ndim; axis++) width *= x.shape[axis];
  float *values = (float *)malloc(batch * width * sizeof(float));
  int32_t *labels = (int32_t *)malloc(batch * sizeof(int32_t));
  if (!values || !labels) return 1;
  x.data = values, y.data = labels;

  size_t seen = 0, right = 0;
  while ((x.shape[0] = y.shape[0] = read_samples(batch, width, values, labels)) > 0) {
    check(nnacl_predict(model, &x, &scores));
    seen += x.shape[0], right += count_right(scores, labels);
    // A batch with a bad label or a NaN changes nothing, so the device can go on.
    if (nnacl_step(model, &x, &y, NULL) != NNACL_OK) fprintf(stderr, "%s\n", nnacl_last_error());
    if (nnacl_steps(model) % STEPS_PER_SAVE == 0) check(nnacl_save(model, learnt));
  }
  check(nnacl_save(model, learnt));
  printf("%zu of %zu right, after %llu steps in all\n", right, seen, nnacl_steps(model));
  nnacl_close(model);
  free(values), free(labels);
  return 0;
}
