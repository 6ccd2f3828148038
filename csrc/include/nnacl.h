// The public C interface of nnacl_py. Link with: pkg-config --libs nnacl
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

enum {
  NNACL_OK = 0,
  NNACL_ERR = 1,
  NNACL_NULL_PTR = 2,
  NNACL_PARAM_INVALID = 3,
  NNACL_NOT_FINITE = 4,
  NNACL_NO_MEMORY = 5,
  NNACL_BAD_FILE = 6,
  NNACL_IO_ERROR = 7
};

// Training whole models, from a file that Trainer.export() or `nnacl export FILE.nnacl` has
// written.
//
// One thread at a time may use a model; separate models may run on separate threads. A call that
// fails changes nothing, and nnacl_last_error() says why.
typedef struct NnaclModel NnaclModel;

// Contiguous. Floats are float32, and integers and booleans int32.
typedef struct {
  void *data;
  size_t ndim, shape[8];
} NnaclArray;

// Paths are UTF-8 on Windows.
//
// The file is mapped. It may be replaced or deleted while the model is open, but not written into.
int nnacl_open(const char *path, NnaclModel **model);
// The bytes are not copied, and must stay as they are until the model is closed.
int nnacl_open_memory(const void *data, size_t bytes, NnaclModel **model);
void nnacl_close(NnaclModel *model);

// Each array argument has one element for each of the model's inputs, targets or outputs, in order.
// The batch and free axes may have any size from 1 up to the exported one.

// Trains on one batch. `loss`, unless NULL, gets the loss from before the update. Where that or the
// gradients are not finite, the step is skipped with NNACL_NOT_FINITE.
int nnacl_step(NnaclModel *model, const NnaclArray *inputs, const NnaclArray *targets, float *loss);
// The loss of one batch, outside training.
int nnacl_evaluate(NnaclModel *model, const NnaclArray *inputs, const NnaclArray *targets,
                   float *loss);
// Sets each output's data and shape. The memory is the model's, and lasts until its next call.
int nnacl_predict(NnaclModel *model, const NnaclArray *inputs, NnaclArray *outputs);

// The optimizer's rate, which the schedule and the groups' factors then multiply.
int nnacl_set_lr(NnaclModel *model, float lr);
// The batches trained on so far, in Python too.
unsigned long long nnacl_steps(const NnaclModel *model);

// After a kill, a power cut or a full disk, the file is either the old one or the new one.
int nnacl_save(NnaclModel *model, const char *path);

// Only frozen weights have the last two types.
typedef enum { NNACL_FLOAT32, NNACL_INT32, NNACL_BOOL, NNACL_BFLOAT16, NNACL_INT8 } NnaclType;

typedef struct {
  const char *name;
  NnaclType type;
  NnaclArray array;  // a weight itself; or no data, and the largest shape of a port
  int is_writable;   // whether it is a weight that training changes, and so may the caller
} NnaclTensor;

// Each sets `count`. What these return lasts until the model is closed.
const NnaclTensor *nnacl_inputs(const NnaclModel *model, size_t *count);
const NnaclTensor *nnacl_targets(const NnaclModel *model, size_t *count);
const NnaclTensor *nnacl_outputs(const NnaclModel *model, size_t *count);
const NnaclTensor *nnacl_weights(const NnaclModel *model, size_t *count);
// By its key in Python's `model.state_dict()`. NULL if there is none.
const NnaclTensor *nnacl_weight(const NnaclModel *model, const char *name);
// Python's `model.metadata`, as JSON in UTF-8.
const char *nnacl_metadata(const NnaclModel *model);

// In bytes.
typedef struct {
  size_t training;  // what a model takes that only steps and evaluates
  size_t all;       // what it takes once it has also predicted
  size_t mapped;    // beside those: frozen weights and the program, which stay in the file
} NnaclMemory;

// Checks the file as opening does, but loads nothing. The bytes are for the present thread count.
int nnacl_memory_needed(const char *path, NnaclMemory *memory);

// Of this thread's latest failure.
const char *nnacl_last_error(void);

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

// The default is NNACL_NUM_THREADS, or else the CPUs that affinity and a container's quota allow,
// less those with under half the speed of the fastest.
enum { NNACL_MAX_THREADS = 1024 };
int nnacl_get_num_threads(void);
int nnacl_set_num_threads(int count);

#ifdef __cplusplus
}
#endif

#endif
