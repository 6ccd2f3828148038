// Checks a convolution's shape and picks its algorithm. A dense layer is a 1x1 convolution.
#include "ops/conv/conv.h"

#include <string.h>

#include "ops/copy.h"
#include "ops/operations.h"

static bool checked_axis(size_t size, size_t kernel, size_t stride, size_t dilation, size_t before,
                         size_t after, Axis *axis) {
  if (size == 0 || kernel == 0 || stride == 0 || dilation == 0) return false;
  size_t padded = size_add(size, size_add(before, after)), reach = size_mul(kernel - 1, dilation);
  if (padded > SIZE_LIMIT || reach >= padded) return false;
  // A step past the end is never taken; bounding it keeps later arithmetic in range.
  stride = size_min(stride, padded);
  *axis = forward_axis(size, (padded - reach - 1) / stride + 1, stride, kernel,
                       kernel == 1 ? 1 : dilation, before);
  return true;
}

static size_t source_length(const Sweep *s, size_t batch) {
  return size_mul4(batch, s->h.source, s->w.source, s->source_c);
}
static size_t dest_length(const Sweep *s, size_t batch) {
  return size_mul4(batch, s->h.dest, s->w.dest, s->dest_c);
}
static size_t weights_length(const Sweep *s) {
  return size_mul4(s->h.taps, s->w.taps, s->source_c / s->groups, s->dest_c);
}

static bool is_depthwise(const Sweep *s) { return s->groups > 1 && s->groups == s->source_c; }
static bool is_pointwise(const Axis *axis) {
  return axis->taps == 1 && axis->stride == 1 && axis->count == axis->source;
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
  (nnacl_winograd_pays(sweep) && !data.moments ? nnacl_winograd : nnacl_direct)(call, sweep, data);
  call->used = used;
}

void nnacl_conv_forward(Call *call, const Sweep *forward, SweepData data) {
  (is_depthwise(forward) ? nnacl_depthwise_forward : run_sweep)(call, forward, data);
}

void nnacl_conv_grad_input(Call *call, const Sweep *forward, SweepData data) {
  if (forward->batch == 0) return;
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
  for (size_t r = 0; r < row_phases; r++) {
    for (size_t c = 0; c < column_phases; c++) {
      Sweep phase = sweep_phase(forward, r, c);
      run_sweep(call, &phase, data);
    }
  }
}

void nnacl_conv_grad_weights(Call *call, const Sweep *forward, WeightsGradData data) {
  if (forward->batch == 0) {
    nnacl_copy(call, NULL, data.dw, weights_length(forward));
  } else if (is_depthwise(forward)) {
    nnacl_depthwise_grad_weights(call, forward, data);
  } else if (nnacl_winograd_pays(forward)) {
    nnacl_winograd_grad_weights(call, forward, data);
  } else {
    nnacl_direct_grad_weights(call, forward, data);
  }
}

// The dims of all three operations are the fields of NnaclConv2d.
static bool sweep_argument(Call *call, const Arguments *args, Sweep *forward) {
  NnaclConv2d p;
  memcpy(&p, args->dims, sizeof p);
  return nnacl_conv_sweep(call, &p, forward);
}

// Scalars 2 and 3 are the clamp of the source's norm, and buffers 5 and 6 its `saved` and its bias.
static void source_norm_argument(Call *call, const Arguments *args, Sweep *s, Affine *norm) {
  const float *saved = optional_input(call, &args->buffers[5], 3 * s->source_c);
  if (!saved || !require(call, !is_depthwise(s) || s->source_c == s->dest_c)) return;
  *norm = (Affine){saved,
                   saved + s->source_c,
                   input(call, &args->buffers[6], s->source_c),
                   {(float)args->scalars[2], (float)args->scalars[3]}};
  s->source_norm = norm;
}

// low, high; x, w, bias?, addend?, y, the source's norm?, y's moments?
void nnacl_op_conv_forward(Call *call, const Arguments *args) {
  Sweep s;
  if (!sweep_argument(call, args, &s)) return;
  const Buffer *b = args->buffers;
  Affine norm;
  source_norm_argument(call, args, &s, &norm);
  size_t length = dest_length(&s, s.batch);
  Epilogue epilogue = {optional_input(call, &b[2], s.dest_c), optional_input(call, &b[3], length),
                       clamp_argument(args)};
  nnacl_conv_forward(
      call, &s,
      (SweepData){input(call, &b[0], source_length(&s, s.batch)),
                  input(call, &b[1], weights_length(&s)), output(call, &b[4], length), epilogue,
                  optional_output(call, &b[7], 3 * s.dest_c)});
}

// dy, w, addend?, dx
void nnacl_op_conv_grad_input(Call *call, const Arguments *args) {
  Sweep s;
  if (!sweep_argument(call, args, &s)) return;
  const Buffer *b = args->buffers;
  size_t length = source_length(&s, s.batch);
  Epilogue epilogue = {NULL, optional_input(call, &b[2], length), NO_CLAMP};
  nnacl_conv_grad_input(call, &s,
                        (SweepData){input(call, &b[0], dest_length(&s, s.batch)),
                                    input(call, &b[1], weights_length(&s)),
                                    output(call, &b[3], length), epilogue, NULL});
}

// dy, x, dw; optionally the source's norm
void nnacl_op_conv_grad_weights(Call *call, const Arguments *args) {
  Sweep s;
  if (!sweep_argument(call, args, &s)) return;
  const Buffer *b = args->buffers;
  Affine norm;
  source_norm_argument(call, args, &s, &norm);
  nnacl_conv_grad_weights(call, &s,
                          (WeightsGradData){input(call, &b[0], dest_length(&s, s.batch)),
                                            input(call, &b[1], source_length(&s, s.batch)),
                                            output(call, &b[2], weights_length(&s))});
}

static bool every_pixel_has_taps(const Axis *axis) {
  return axis->spacing == 1 && axis->taps >= axis->stride;
}

// For depthwise and 1x1 convolutions. Scalars 0 and 1 are the clamp of the norm after it.
// dy, x, w, addend?, dx, the source's norm?, that norm's sums?, dw;
// optionally the next norm's input, `saved`, bias and line
void nnacl_op_conv_backward(Call *call, const Arguments *args) {
  Sweep s;
  if (!sweep_argument(call, args, &s)) return;
  const Buffer *b = args->buffers;
  const size_t x_length = source_length(&s, s.batch), y_length = dest_length(&s, s.batch);
  Affine norm;
  source_norm_argument(call, args, &s, &norm);
  BackwardData data = {input(call, &b[0], y_length),
                       input(call, &b[1], x_length),
                       input(call, &b[2], weights_length(&s)),
                       optional_input(call, &b[3], x_length),
                       output(call, &b[4], x_length),
                       output(call, &b[8], weights_length(&s)),
                       optional_output(call, &b[7], 2 * s.source_c),
                       NULL};
  NormGrad dy_norm;
  if (b[9].data) {
    const float *saved = input(call, &b[10], 3 * s.dest_c),
                *line = input(call, &b[12], 2 * s.dest_c);
    if (call->status != NNACL_OK) return;
    dy_norm =
        (NormGrad){{saved, saved + s.dest_c, input(call, &b[11], s.dest_c), clamp_argument(args)},
                   line,
                   line + s.dest_c,
                   input(call, &b[9], y_length)};
    data.dy_norm = &dy_norm;
  }
  const bool pointwise = s.groups == 1 && is_pointwise(&s.h) && is_pointwise(&s.w);
  const bool depthwise = s.groups == s.source_c && s.groups == s.dest_c &&
                         every_pixel_has_taps(&s.h) && every_pixel_has_taps(&s.w);
  if (!require(call, (pointwise || depthwise) && s.batch > 0 && !s.source_norm == !data.norm_sums))
    return;
  (pointwise ? nnacl_pointwise_backward : nnacl_depthwise_backward)(call, &s, data);
}
