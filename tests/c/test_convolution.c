#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include "harness.h"
#include "nnacl.h"
#include "system.h"

static size_t outputs(size_t padded, size_t kernel, size_t stride, size_t dilation) {
  return (padded - (kernel - 1) * dilation - 1) / stride + 1;
}

// The error is a share of the largest value.
static void check_close(const float *found, double *expected, size_t length, double error) {
  double largest = 1;
  for (size_t i = 0; i < length; i++) largest = fmax(largest, fabs(expected[i]));
  for (size_t i = 0; i < length; i++) CHECK(fabs(found[i] - expected[i]) <= error * largest);
  free(expected);
}

// Only Winograd's larger tiles round on small integers.
static double allowed_error(const NnaclConv2d *p) {
  const bool square = p->kernel_h == p->kernel_w && (p->kernel_h == 3 || p->kernel_h == 5);
  const bool dense = (p->stride_h | p->stride_w | p->dilation_h | p->dilation_w) == 1;
  return square && dense && p->in_c >= 8 && p->out_c >= 8 && p->in_c > p->groups ? 4e-6 : 0;
}

static void check_passes(const NnaclConv2d *p, Placement placement) {
  size_t out_h =
      outputs(p->in_h + p->pad_top + p->pad_bottom, p->kernel_h, p->stride_h, p->dilation_h);
  size_t out_w =
      outputs(p->in_w + p->pad_left + p->pad_right, p->kernel_w, p->stride_w, p->dilation_w);
  size_t ins = p->in_c / p->groups, outs = p->out_c / p->groups, bytes = 0;
  size_t x_length = p->batch * p->in_h * p->in_w * p->in_c,
         y_length = p->batch * out_h * out_w * p->out_c;
  size_t w_length = p->kernel_h * p->kernel_w * ins * p->out_c;
  float *x = guarded_integers(x_length, placement), *dx = guarded_floats(x_length, placement);
  float *dy = guarded_integers(y_length, placement), *y = guarded_floats(y_length, placement);
  float *w = guarded_integers(w_length, placement), *dw = guarded_floats(w_length, placement);
  float *bias = guarded_integers(p->out_c, placement);

  // The scratch is sized at one thread count and used at another, from an odd address.
  nnacl_set_num_threads(1);
  CHECK(Conv2dScratchSize(p, &bytes) == NNACL_OK);
  nnacl_set_num_threads((int)random_size(1, 5));
  char *scratch = (char *)guarded_bytes(bytes + 1, placement) + (placement != AT_START);
  CHECK(Conv2dForward(p, x, w, bias, y, scratch) == NNACL_OK);
  CHECK(Conv2dGradInput(p, dy, w, dx, scratch) == NNACL_OK);
  CHECK(Conv2dGradWeights(p, dy, x, dw, scratch) == NNACL_OK);

  double *true_y = calloc(y_length + 1, sizeof(double)),
         *true_dx = calloc(x_length + 1, sizeof(double));
  double *true_dw = calloc(w_length, sizeof(double));
  for (size_t at = 0; at < y_length; at++) {
    size_t filter = at % p->out_c, pixel = at / p->out_c;
    true_y[at] = bias[filter];
    for (size_t tap = 0; tap < p->kernel_h * p->kernel_w; tap++) {
      size_t row =
          pixel / out_w % out_h * p->stride_h + tap / p->kernel_w * p->dilation_h - p->pad_top;
      size_t column = pixel % out_w * p->stride_w + tap % p->kernel_w * p->dilation_w - p->pad_left;
      if (row >= p->in_h || column >= p->in_w) continue;
      size_t source = ((pixel / out_w / out_h * p->in_h + row) * p->in_w + column) * p->in_c +
                      filter / outs * ins;
      for (size_t c = 0, weight = tap * ins * p->out_c + filter; c < ins; c++, weight += p->out_c) {
        true_y[at] += x[source + c] * w[weight];
        true_dx[source + c] += dy[at] * w[weight];
        true_dw[weight] += dy[at] * x[source + c];
      }
    }
  }
  check_close(y, true_y, y_length, allowed_error(p));
  check_close(dx, true_dx, x_length, allowed_error(p));
  check_close(dw, true_dw, w_length, allowed_error(p));
  release_guarded();
}

static void random_axis(size_t *size, size_t *kernel, size_t *stride, size_t *dilation,
                        size_t *before, size_t *after, bool plain) {
  *kernel = plain ? 3 : random_size(1, 4);
  *stride = plain ? 1 : random_size(1, 3);
  *dilation = plain ? 1 : random_size(1, 2);
  *before = random_size(0, 3), *after = random_size(0, 3);
  size_t reach = (*kernel - 1) * *dilation + 1, pads = *before + *after;
  *size = (reach > pads ? reach - pads : 1) + random_size(0, 9);
}

void test_convolution_shapes(void) {
  for (size_t trial = 0; trial < 180; trial++) {
    size_t kind = trial / PLACEMENTS % 5;
    const size_t groups[] = {1, 1, 1, random_size(2, 4), random_size(2, 70)};
    const size_t ins[] = {random_size(1, 20), random_size(8, 36), random_size(1, 3),
                          random_size(1, 9), 1};
    const size_t outs[] = {random_size(1, 70), random_size(8, 36), random_size(1, 20),
                           random_size(1, 18), random_size(1, 2)};
    NnaclConv2d p = {.batch = random_size(trial % 20 != 0, 3),
                     .groups = groups[kind],
                     .in_c = groups[kind] * ins[kind],
                     .out_c = groups[kind] * outs[kind]};
    random_axis(&p.in_h, &p.kernel_h, &p.stride_h, &p.dilation_h, &p.pad_top, &p.pad_bottom,
                kind == 1);
    random_axis(&p.in_w, &p.kernel_w, &p.stride_w, &p.dilation_w, &p.pad_left, &p.pad_right,
                kind == 1);
    check_passes(&p, trial % PLACEMENTS);
  }
  for (size_t width = 1; width <= 70; width++) {
    check_passes(
        &(NnaclConv2d){width % 13 + 1, 1, 1, 71 - width, width, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1},
        AT_END);
  }
  check_passes(&(NnaclConv2d){1, 15, 14, 270, 70, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1}, AT_END);
  check_passes(&(NnaclConv2d){4, 17, 18, 9, 10, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1}, AT_END);
  check_passes(&(NnaclConv2d){1, 13, 14, 34, 38, 5, 5, 1, 1, 1, 1, 2, 1, 0, 2, 2}, AT_END);
  check_passes(&(NnaclConv2d){2, 12, 11, 24, 32, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 8}, AT_END);
  check_passes(&(NnaclConv2d){1, 9, 11, 35, 70, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1}, AT_END);
}

void test_convolution_arguments(void) {
  const NnaclConv2d good = {1, 4, 4, 2, 2, 3, 3, 1, 1, 1, 1, 0, 0, 0, 0, 1};
  float data[64] = {0};
  size_t bytes;
  CHECK(Conv2dScratchSize(NULL, &bytes) == NNACL_NULL_PTR);
  CHECK(Conv2dScratchSize(&good, NULL) == NNACL_NULL_PTR);
  CHECK(Conv2dForward(&good, NULL, data, NULL, data, data) == NNACL_NULL_PTR);
  CHECK(Conv2dGradInput(&good, data, data, NULL, data) == NNACL_NULL_PTR);
  CHECK(Conv2dGradWeights(&good, data, data, data, NULL) == NNACL_NULL_PTR);
  for (size_t field = 0; field < 16; field++) {
    NnaclConv2d p = good;
    size_t *value = (size_t *)&p + field;
    bool may_be_zero = field == 0 || (field >= 11 && field < 15),
         is_stride = field == 7 || field == 8;
    *value = 0;
    CHECK(Conv2dScratchSize(&p, &bytes) == (may_be_zero ? NNACL_OK : NNACL_PARAM_INVALID));
    *value = SIZE_MAX;
    CHECK(Conv2dScratchSize(&p, &bytes) == (is_stride ? NNACL_OK : NNACL_PARAM_INVALID));
    if (is_stride) check_passes(&p, AT_END);
    if (!is_stride) CHECK(Conv2dForward(&p, data, data, NULL, data, data) == NNACL_PARAM_INVALID);
  }
  NnaclConv2d wrapping = good;  // the product wraps around to 0
  wrapping.batch = wrapping.in_h = (size_t)1 << 4 * sizeof(size_t);
  CHECK(Conv2dScratchSize(&wrapping, &bytes) == NNACL_PARAM_INVALID);
}

// A wide stride reaches past 2^32 floats while touching only a few pages.
void test_large_index(void) {
  if (getenv("SMALL_ADDRESS_SPACE") || sizeof(size_t) < 8) return;
  const size_t side = 1 << 15, length = (side + 1) * (side + 1) * 4;
  const size_t row_bytes = (side + 1) * 4 * sizeof(float);
  char *start = reserve_pages(length * sizeof(float));
  open_pages(start, row_bytes), open_pages(start + side * row_bytes, row_bytes);
  float *x = (float *)start;
  x[length - 1] = 5;
  for (size_t groups = 1; groups <= 4; groups *= 4) {
    const NnaclConv2d p = {1, side + 1, side + 1, 4, 4, 1, 1, side, side, 1, 1, 0, 0, 0, 0, groups};
    size_t bytes = 0, last = 16 / groups - 1;
    float w[16] = {0}, y[16], dw[16];
    w[last] = 2;
    CHECK(Conv2dScratchSize(&p, &bytes) == NNACL_OK);
    void *scratch = guarded_bytes(bytes, AT_END);
    CHECK(Conv2dForward(&p, x, w, NULL, y, scratch) == NNACL_OK && y[15] == 10 && y[3] == 0);
    CHECK(Conv2dGradWeights(&p, y, x, dw, scratch) == NNACL_OK && dw[last] == 50);
  }
  release_pages(start, length * sizeof(float));
}
