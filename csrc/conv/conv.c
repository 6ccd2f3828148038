// Checks a convolution's shape and picks its algorithm.
#include "conv/conv.h"

#include "copy/copy.h"
#include "depthwise/depthwise.h"
#include "matmul/gemm.h"
#include "winograd/winograd.h"

enum { FEWEST_PRODUCT_CHANNELS = 64 };

static bool checked_axis(size_t size, size_t kernel, size_t stride, size_t dilation, size_t before,
                         size_t after, Axis *axis) {
  size_t padding = size_add(before, after);
  size_t count = window_count(size, kernel, stride, dilation, padding);
  if (count == 0) return false;
  // A step past the end is never taken; bounding it keeps later arithmetic in range.
  stride = size_min(stride, size + padding);
  *axis = forward_axis(size, count, stride, kernel, kernel == 1 ? 1 : dilation, before);
  return true;
}

bool nnacl_conv_sweep(Call *call, const NnaclConv2d *p, Sweep *s) {
  *s = (Sweep){.batch = p->batch,
               .groups = p->groups,
               .source_c = p->in_c,
               .dest_c = p->out_c,
               .kernel_w = p->kernel_w};
  bool valid = p->in_c && p->out_c && p->groups && p->in_c % p->groups == 0 &&
               p->out_c % p->groups == 0 &&
               checked_axis(p->in_h, p->kernel_h, p->stride_h, p->dilation_h, p->pad_top,
                            p->pad_bottom, &s->h) &&
               checked_axis(p->in_w, p->kernel_w, p->stride_w, p->dilation_w, p->pad_left,
                            p->pad_right, &s->w);
  size_t batch = size_max(p->batch, 1);
  if (!require(call, valid && source_length(s, batch) <= SIZE_LIMIT &&
                         dest_length(s, batch) <= SIZE_LIMIT && weights_length(s) <= SIZE_LIMIT)) {
    return false;
  }
  if (p->batch > 0 && is_pointwise(&s->h) && is_pointwise(&s->w) && !is_depthwise(s)) {
    size_t pixels = sweep_pixels(s);  // one long row
    s->batch = 1;
    s->h = forward_axis(1, 1, 1, 1, 1, 0);
    s->w = forward_axis(pixels, pixels, 1, 1, 1, 0);
  }
  return true;
}

static void run_sweep(Call *call, const Sweep *sweep, SweepData data) {
  if (sweep_pixels(sweep) == 0) return;
  size_t used = call->used;
  if (nnacl_is_widely_dilated(sweep)) {
    nnacl_dilated(call, sweep, data);
  } else {
    (nnacl_winograd_pays(call->kernels, sweep) ? nnacl_winograd : nnacl_direct)(call, sweep, data);
  }
  call->used = used;
}

void nnacl_conv_forward(Call *call, const Sweep *forward, SweepData data) {
  const Sweep joined = nnacl_joined_groups(call->kernels, forward);
  data.weights = nnacl_joined_weights(call, forward, &joined, data.weights);
  (is_depthwise(forward) ? nnacl_depthwise_forward : run_sweep)(call, &joined, data);
}

void nnacl_conv_grad_input(Call *call, const Sweep *given, SweepData data) {
  if (given->batch == 0) return;
  const Sweep joined = nnacl_joined_groups(call->kernels, given), *forward = &joined;
  data.weights = nnacl_joined_weights(call, given, &joined, data.weights);
  if (nnacl_has_few_channels(call, forward)) {
    nnacl_few_channels_grad_input(call, forward, data);
    return;
  }
  size_t row_phases = axis_phases(&forward->h), column_phases = axis_phases(&forward->w);
  if (row_phases < forward->h.stride ||
      column_phases < forward->w.stride) {  // no tap reaches some pixels
    nnacl_copy(call, data.epilogue.addend, data.dest, source_length(forward, forward->batch));
  }
  if (is_depthwise(forward)) {
    nnacl_depthwise_grad_input(call, forward, data);
    return;
  }
  const size_t phases = row_phases * column_phases;
  Sweep waiting[PHASES_AT_ONCE];
  for (size_t i = 0, count = 0; i < phases; i++) {
    const Sweep phase = sweep_phase(forward, i / column_phases, i % column_phases);
    if (phases == 1 || nnacl_is_widely_dilated(&phase)) {
      run_sweep(call, &phase, data);
    } else if (sweep_pixels(&phase) > 0) {
      waiting[count++] = phase;
    }
    if (count == 0 || (count < PHASES_AT_ONCE && i + 1 < phases)) continue;
    nnacl_direct_phases(call, waiting, count, data);
    count = 0;
  }
}

// The matrix product packs x too, which pays where each pixel has many channels.
static bool is_wide_product(const Sweep *s) {
  return s->groups == 1 && is_pointwise(&s->h) && is_pointwise(&s->w) && !s->source_norm &&
         size_min(s->source_c, s->dest_c) >= FEWEST_PRODUCT_CHANNELS;
}

static void grad_weights_as_product(Call *call, const Sweep *s, WeightsGradData data) {
  nnacl_gemm(call, &(Gemm){.batch = single_step_walk(),
                           .items = 1,
                           .rows = s->source_c,
                           .depth = sweep_pixels(s),
                           .columns = s->dest_c,
                           .a = {data.x, 1, s->source_c},
                           .b = {data.dy, s->dest_c, 1},
                           .epilogue.clamp = NO_CLAMP,
                           .y = data.dw});
}

void nnacl_conv_grad_weights(Call *call, const Sweep *forward, WeightsGradData data) {
  const Sweep joined = nnacl_joined_groups(call->kernels, forward);
  if (forward->batch == 0) {
    nnacl_copy(call, NULL, data.dw, weights_length(forward));
  } else if (is_depthwise(forward)) {
    nnacl_depthwise_grad_weights(call, forward, data);
  } else if (joined.groups < forward->groups) {
    nnacl_joined_grad_weights(call, forward, &joined, data);
  } else if (nnacl_has_sparse_taps(forward)) {
    nnacl_dilated_grad_weights(call, forward, data);
  } else if (is_wide_product(forward)) {
    grad_weights_as_product(call, forward, data);
  } else if (nnacl_winograd_pays(call->kernels, forward)) {
    nnacl_winograd_backward(call, forward,
                            (BackwardData){.dy = data.dy, .x = data.x, .dw = data.dw});
  } else {
    nnacl_direct_grad_weights(call, forward, data);
  }
}
