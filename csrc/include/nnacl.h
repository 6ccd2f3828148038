// The public C interface of nnacl_py. Link with: libnnacl.a -lm -pthread
//
// Arrays are contiguous float32 and need no more than a float's alignment. Images are NHWC and
// convolution weights (kernel_h, kernel_w, in_c / groups, out_c). Every function may be called from
// any thread, and gives the same bits at any thread count.
#ifndef NNACL_H_
#define NNACL_H_

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { NNACL_OK = 0, NNACL_ERR = 1, NNACL_NULL_PTR = 2, NNACL_PARAM_INVALID = 3 };

// Activation gradients. src0 is dy. src1 is the forward pass's input, except for SigmoidGrad and
// TanhGrad, where it is the output. dst may equal a source, but must not overlap one otherwise.
int ReluGrad(const float *src0, const float *src1, size_t length, float *dst);
int Relu6Grad(const float *src0, const float *src1, size_t length, float *dst);
int LReluGrad(const float *src0, const float *src1, size_t length, float *dst, float alpha);
int SigmoidGrad(const float *src0, const float *src1, size_t length, float *dst);
int TanhGrad(const float *src0, const float *src1, size_t length, float *dst);
int HSwishGrad(const float *src0, const float *src1, size_t length, float *dst);
int HSigmoidGrad(const float *src0, const float *src1, size_t length, float *dst);

// The output has (in + pads - dilation * (kernel - 1) - 1) / stride + 1 pixels along each axis.
// Only the batch and the pads may be zero.
typedef struct {
  size_t batch, in_h, in_w, in_c, out_c, kernel_h, kernel_w, stride_h, stride_w, dilation_h,
      dilation_w, pad_top, pad_bottom, pad_left, pad_right, groups;
} NnaclConv2d;

// The scratch that serves all three passes, at any thread count. It needs no alignment and keeps
// nothing between calls; calls that run at the same time each need their own.
int Conv2dScratchSize(const NnaclConv2d *p, size_t *bytes);

// Results are overwritten, and must not overlap the inputs. bias may be NULL.
int Conv2dForward(const NnaclConv2d *p, const float *x, const float *w, const float *bias, float *y,
                  void *scratch);
int Conv2dGradInput(const NnaclConv2d *p, const float *dy, const float *w, float *dx,
                    void *scratch);
int Conv2dGradWeights(const NnaclConv2d *p, const float *dy, const float *x, float *dw,
                      void *scratch);

// "avx512", "avx2", "neon" or "portable". The variable NNACL_ISA caps it.
const char *nnacl_isa(void);

// The default is NNACL_NUM_THREADS, or else the CPUs that affinity and the cgroup quota allow.
enum { NNACL_MAX_THREADS = 1024 };
int nnacl_get_num_threads(void);
int nnacl_set_num_threads(int count);

#ifdef __cplusplus
}
#endif

#endif
