// A sweep is a convolution's geometry. This folder has what all the algorithms share.
#pragma once

#include "base/axis.h"
#include "base/call.h"
#include "matmul/kernels.h"
#include "norm/sum.h"

typedef struct Pooled Pooled;

// A window sliding over a batch of images. The forward pass is one sweep, and the input gradient
// one for each stride phase.
typedef struct {
  size_t batch, groups, source_c, dest_c, kernel_w;
  bool transposed;  // the weights' last axis runs over the source's channels
  Axis h, w;
  // Unless NULL, a batch norm that is applied to the source as it is read, and so is never stored.
  const Affine *source_norm;
  // Likewise for a source that is the gradient of a batch norm's output, and should be its input's.
  const NormGrad *source_norm_grad;
  // Unless NULL, the result is stored only after this pool; or the source is that one's gradient.
  const Pooled *dest_pool, *source_pool;
} Sweep;

typedef struct {
  const float *source, *weights;
  float *dest;
  Epilogue epilogue;
  float *moments;  // unless NULL, those of the result; norm/moment_sums.h has their form
} SweepData;

typedef struct {
  const float *dy, *x;
  float *dw;
} WeightsGradData;

// Both gradients at once, with the share of the batch norms on either side.
typedef struct {
  const float *dy, *x, *weights, *addend;
  float *dx, *dw;
  float *norm_sums;         // unless NULL, the SUM_NORM_GRAD of the forward sweep's source_norm
  const NormGrad *dy_norm;  // unless NULL, applied to dy as it is read
} BackwardData;

static inline size_t sweep_pixels(const Sweep *s) { return s->batch * s->h.count * s->w.count; }

static inline size_t source_length(const Sweep *s, size_t batch) {
  return size_mul4(batch, s->h.source, s->w.source, s->source_c);
}
static inline size_t dest_length(const Sweep *s, size_t batch) {
  return size_mul4(batch, s->h.dest, s->w.dest, s->dest_c);
}
static inline size_t weights_length(const Sweep *s) {
  return size_mul4(s->h.taps, s->w.taps, s->source_c / s->groups, s->dest_c);
}

static inline bool is_depthwise(const Sweep *s) {
  return s->groups > 1 && s->groups == s->source_c;
}
static inline bool is_dense(const Axis *axis) {
  return axis->stride == 1 && axis->spacing == 1 && axis->dest_step == 1;
}
static inline bool is_pointwise(const Axis *axis) {
  return axis->taps == 1 && axis->stride == 1 && axis->count == axis->source;
}

// The products in one result.
static inline size_t sweep_depth(const Sweep *s) {
  return s->h.taps * s->w.taps * (s->source_c / s->groups);
}

static inline size_t sweep_weight_tap(const Sweep *s, size_t r, size_t c) {
  return (size_t)(s->h.first_weight + (ptrdiff_t)r * s->h.weight_step) * s->kernel_w +
         (size_t)(s->w.first_weight + (ptrdiff_t)c * s->w.weight_step);
}

static inline size_t sweep_dest_offset(const Sweep *s, size_t image, size_t row, size_t column) {
  size_t line = image * s->h.dest + s->h.dest_first + row * s->h.dest_step;
  return (line * s->w.dest + s->w.dest_first + column * s->w.dest_step) * s->dest_c;
}

static inline Sweep sweep_phase(const Sweep *forward, size_t row_phase, size_t column_phase) {
  return (Sweep){forward->batch,
                 forward->groups,
                 forward->dest_c,
                 forward->source_c,
                 forward->kernel_w,
                 true,
                 axis_phase(&forward->h, row_phase),
                 axis_phase(&forward->w, column_phase),
                 NULL,
                 NULL,
                 NULL,
                 forward->dest_pool};
}

// Packs rows `steps` (tap by tap, channel by channel) and some columns of one group's weights.
void nnacl_pack_weights(const Kernels *kernels, const Sweep *sweep, const float *weights,
                        size_t group, Span steps, Span columns, float *packed);

// All the weights, in shared scratch: for each group and each `piece` of the depth, packed rows of
// all its columns.
float *nnacl_packed_weights(Call *call, const Sweep *sweep, const float *weights, size_t piece);

// A weight gradient with too few tiles to share out is summed over chunks of the pixels. Each chunk
// writes a whole gradient of its own, and these are then added in order.
// `most` is the count beyond which adding them would cost too much.
size_t nnacl_pixel_chunks(size_t tiles, size_t blocks, size_t most);
float *nnacl_chunk_gradients(Call *call, const Sweep *forward, size_t chunks, float *dw);
// `more` are added up in the same job.
void nnacl_add_chunk_gradients(Call *call, const Sweep *forward, size_t chunks,
                               const float *partial, float *dw, Partials more);
