// Learns a hidden 3x3 filter by gradient descent, with no Python.
//
//   make lib && cc examples/from_c.c -Icsrc/include build/libnnacl.a -lm -pthread -o from_c
#include <stdio.h>
#include <stdlib.h>

#include "nnacl.h"

enum { SIDE = 16, PIXELS = SIDE * SIDE, TAPS = 9 };

static void check(int status) {
  if (status == NNACL_OK) return;
  fprintf(stderr, "nnacl status %d\n", status);
  exit(1);
}

int main(void) {
  const NnaclConv2d conv = {.batch = 1,
                            .in_h = SIDE,
                            .in_w = SIDE,
                            .in_c = 1,
                            .out_c = 1,
                            .kernel_h = 3,
                            .kernel_w = 3,
                            .stride_h = 1,
                            .stride_w = 1,
                            .dilation_h = 1,
                            .dilation_w = 1,
                            .pad_top = 1,
                            .pad_bottom = 1,
                            .pad_left = 1,
                            .pad_right = 1,
                            .groups = 1};
  size_t bytes;
  check(Conv2dScratchSize(&conv, &bytes));
  void *scratch = malloc(bytes);

  const float hidden[TAPS] = {-1, 0, 1, -2, 0, 2, -1, 0, 1};
  float x[PIXELS], target[PIXELS], y[PIXELS], dy[PIXELS], w[TAPS] = {0.1f}, dw[TAPS];
  for (int i = 0; i < PIXELS; i++) x[i] = (float)(rand() % 201 - 100) / 100;
  check(Conv2dForward(&conv, x, hidden, NULL, target, scratch));

  // The loss is half the mean of (relu(y) - relu(target))^2.
  for (int step = 0; step < 300; step++) {
    check(Conv2dForward(&conv, x, w, NULL, y, scratch));
    for (int i = 0; i < PIXELS; i++) dy[i] = (y[i] - (target[i] > 0 ? target[i] : 0)) / PIXELS;
    check(ReluGrad(dy, y, PIXELS, dy));
    check(Conv2dGradWeights(&conv, dy, x, dw, scratch));
    for (int i = 0; i < TAPS; i++) w[i] -= 2 * dw[i];
  }
  printf("on %s, the middle row is %.2f ... %.2f\n", nnacl_isa(), w[3], w[5]);
  free(scratch);
  return 0;
}
