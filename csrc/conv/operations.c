// Convolution as operations of a program.
#include "net/operations.h"

#include <string.h>

#include "conv/conv.h"

// The dims of all four operations are the fields of NnaclConv2d.
static bool sweep_argument(Call *call, const Arguments *args, Sweep *forward) {
  NnaclConv2d p;
  memcpy(&p, args->dims, sizeof p);
  return nnacl_conv_sweep(call, &p, forward);
}

bool nnacl_conv_uses_winograd(const size_t *dims) {
  Call call = nnacl_planning_call();
  NnaclConv2d p;
  Sweep s;
  memcpy(&p, dims, sizeof p);
  return nnacl_conv_sweep(&call, &p, &s) && nnacl_winograd_pays(call.kernels, &s);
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

// The moments are for a batch norm after it.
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
  const bool winograd = s.groups == 1 && nnacl_winograd_fits(&s);
  if (!require(call, (pointwise || depthwise || winograd) && s.batch > 0 &&
                         !s.source_norm == !data.norm_sums))
    return;
  (pointwise  ? nnacl_pointwise_backward
   : winograd ? nnacl_winograd_backward
              : nnacl_depthwise_backward)(call, &s, data);
}
