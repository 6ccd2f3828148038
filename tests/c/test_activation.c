#include <math.h>
#include <stdint.h>

#include "harness.h"
#include "nnacl.h"

static int leaky(const float *dy, const float *x, size_t length, float *dx) {
  return LReluGrad(dy, x, length, dx, 0.25f);
}

static int (*const GRADIENTS[])(const float *, const float *, size_t, float *) = {
    ReluGrad, Relu6Grad, leaky, SigmoidGrad, TanhGrad, HSwishGrad, HSigmoidGrad};
enum { COUNT = sizeof GRADIENTS / sizeof *GRADIENTS };

static double slope(size_t gradient, double x) {
  const double slopes[COUNT] = {x > 0,
                                x > 0 && x < 6,
                                x > 0 ? 1 : 0.25,
                                x * (1 - x),
                                1 - x * x,
                                x <= -3  ? 0
                                : x >= 3 ? 1
                                         : (2 * x + 3) / 6,
                                fabs(x) < 3 ? 1. / 6 : 0};
  return slopes[gradient];
}

// The inputs are multiples of 1/2, so they hit every kink.
void test_activation_gradients(void) {
  for (size_t trial = 0; trial <= 70 * PLACEMENTS; trial++) {
    size_t length = trial < 70 * PLACEMENTS ? trial / PLACEMENTS : 70001;
    Placement placement = trial % PLACEMENTS;
    float *dy = guarded_integers(length, placement), *x = guarded_floats(length, placement);
    float *dx = guarded_floats(length, placement);
    for (size_t i = 0; i < length; i++) x[i] = (float)random_size(0, 28) / 2 - 7;
    for (size_t g = 0; g < COUNT; g++) {
      for (int alias = 0; alias < 3; alias++) {
        for (size_t i = 0; i < length; i++) dx[i] = alias == 0 ? NAN : alias == 1 ? dy[i] : x[i];
        CHECK(GRADIENTS[g](alias == 1 ? dx : dy, alias == 2 ? dx : x, length, dx) == NNACL_OK);
        for (size_t i = 0; i < length; i++) CHECK(fabs(dx[i] - dy[i] * slope(g, x[i])) < 1e-6);
      }
    }
    release_guarded();
  }
}

void test_activation_arguments(void) {
  float value = 1;
  for (size_t g = 0; g < COUNT; g++) {
    CHECK(GRADIENTS[g](NULL, &value, 1, &value) == NNACL_NULL_PTR);
    CHECK(GRADIENTS[g](&value, NULL, 1, &value) == NNACL_NULL_PTR);
    CHECK(GRADIENTS[g](&value, &value, 1, NULL) == NNACL_NULL_PTR);
    CHECK(GRADIENTS[g](&value, &value, SIZE_MAX, &value) == NNACL_PARAM_INVALID);
  }
  CHECK(value == 1);
  CHECK(nnacl_set_num_threads(0) == NNACL_PARAM_INVALID && nnacl_get_num_threads() == 3);
}
