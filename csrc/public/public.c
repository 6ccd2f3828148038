// The kernels of nnacl.h.
#include "activation/activation.h"
#include "base/float_mode.h"
#include "conv/conv.h"

static int gradient(Activation f, const float *dy, const float *x, size_t length, float *dx) {
  if (!dy || !x || !dx) return NNACL_NULL_PTR;
  if (length > SIZE_LIMIT) return NNACL_PARAM_INVALID;
  nnacl_activate_now(f, dy, x, dx, length);
  return NNACL_OK;
}

int ReluGrad(const float *src0, const float *src1, size_t length, float *dst) {
  return gradient((Activation){ACTIVATION_CLAMP, INFINITY, 0}, src0, src1, length, dst);
}

int Relu6Grad(const float *src0, const float *src1, size_t length, float *dst) {
  return gradient((Activation){ACTIVATION_CLAMP, 6, 0}, src0, src1, length, dst);
}

int LReluGrad(const float *src0, const float *src1, size_t length, float *dst, float alpha) {
  return gradient((Activation){ACTIVATION_LEAKY_RELU, alpha, 0}, src0, src1, length, dst);
}

int SigmoidGrad(const float *src0, const float *src1, size_t length, float *dst) {
  return gradient((Activation){.kind = ACTIVATION_SIGMOID}, src0, src1, length, dst);
}

int TanhGrad(const float *src0, const float *src1, size_t length, float *dst) {
  return gradient((Activation){.kind = ACTIVATION_TANH}, src0, src1, length, dst);
}

int HSwishGrad(const float *src0, const float *src1, size_t length, float *dst) {
  return gradient((Activation){.kind = ACTIVATION_HSWISH}, src0, src1, length, dst);
}

int HSigmoidGrad(const float *src0, const float *src1, size_t length, float *dst) {
  return gradient((Activation){.kind = ACTIVATION_HSIGMOID}, src0, src1, length, dst);
}

typedef enum { FORWARD, GRAD_INPUT, GRAD_WEIGHTS, PASSES } Pass;

static void convolve(Call *call, Pass pass, const NnaclConv2d *p, SweepData data) {
  Sweep sweep;
  if (!nnacl_conv_sweep(call, p, &sweep)) return;
  if (pass == FORWARD) nnacl_conv_forward(call, &sweep, data);
  if (pass == GRAD_INPUT) nnacl_conv_grad_input(call, &sweep, data);
  if (pass == GRAD_WEIGHTS)
    nnacl_conv_grad_weights(call, &sweep, (WeightsGradData){data.source, data.weights, data.dest});
}

static int plan_pass(Pass pass, const NnaclConv2d *p, size_t *bytes) {
  Call call = nnacl_planning_call();
  convolve(&call, pass, p, (SweepData){0});
  *bytes = nnacl_planned_bytes(&call);
  return *bytes == SIZE_MAX ? NNACL_PARAM_INVALID : call.status;
}

static int run_pass(Pass pass, const NnaclConv2d *p, const float *first, const float *second,
                    const float *bias, float *result, void *scratch) {
  if (!p || !first || !second || !result || !scratch) return NNACL_NULL_PTR;
  size_t bytes;
  int status = plan_pass(pass, p, &bytes);
  if (status != NNACL_OK) return status;
  Call call = nnacl_running_call(scratch, bytes);
  FloatMode mode = swap_float_mode(KERNEL_FLOAT_MODE);
  convolve(&call, pass, p, (SweepData){first, second, result, {bias, NULL, NO_CLAMP}, NULL});
  swap_float_mode(mode);
  return call.status;
}

int Conv2dScratchSize(const NnaclConv2d *p, size_t *bytes) {
  if (!p || !bytes) return NNACL_NULL_PTR;
  size_t most = 0, needed;
  for (Pass pass = FORWARD; pass < PASSES; pass++) {
    int status = plan_pass(pass, p, &needed);
    if (status != NNACL_OK) return status;
    most = size_max(most, needed);
  }
  *bytes = most;
  return NNACL_OK;
}

int Conv2dForward(const NnaclConv2d *p, const float *x, const float *w, const float *bias, float *y,
                  void *scratch) {
  return run_pass(FORWARD, p, x, w, bias, y, scratch);
}

int Conv2dGradInput(const NnaclConv2d *p, const float *dy, const float *w, float *dx,
                    void *scratch) {
  return run_pass(GRAD_INPUT, p, dy, w, NULL, dx, scratch);
}

int Conv2dGradWeights(const NnaclConv2d *p, const float *dy, const float *x, float *dw,
                      void *scratch) {
  return run_pass(GRAD_WEIGHTS, p, dy, x, NULL, dw, scratch);
}
