// The input gradient for few input channels, which would leave most lanes empty. The kernel's
// columns join the channels: the weights are read as a one-column kernel over kernel_w * channels,
// whose gradient is a strip of pixels for each column of dy. Adding up the strips gives dx.
#include <string.h>

#include "conv/conv.h"
#include "winograd/winograd.h"

typedef struct {
  Sweep forward;
  const float *strips, *addend;
  float *dx;
} Overlap;

bool nnacl_has_few_channels(const Call *call, const Sweep *s) {
  return s->groups == 1 && s->w.taps > 1 && s->source_c < call->kernels->lanes &&
         s->dest_c > s->source_c && !nnacl_winograd_pays(call->kernels, s);
}

static void add_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Overlap *job = context;
  const Axis *w = &job->forward.w;
  const size_t channels = job->forward.source_c, strip = w->taps * channels,
               length = w->source * channels;
  for (size_t row = begin; row < end; row++) {
    float *dx = job->dx + row * length;
    if (job->addend) {
      memmove(dx, job->addend + row * length, length * sizeof(float));
    } else {
      memset(dx, 0, length * sizeof(float));
    }
    for (size_t tap = 0; tap < w->taps; tap++) {
      ptrdiff_t origin = w->origin + (ptrdiff_t)(tap * w->spacing);
      Span columns = span_inside(origin, w->stride, w->count, w->source);
      for (size_t c = 0; c < channels; c++) {
        const float *strips = job->strips + row * w->count * strip + tap * channels + c;
        for (size_t i = columns.first; i < columns.first + columns.count; i++) {
          dx[((size_t)origin + i * w->stride) * channels + c] += strips[i * strip];
        }
      }
    }
  }
}

void nnacl_few_channels_grad_input(Call *call, const Sweep *s, SweepData data) {
  Sweep column = *s;
  column.source_c *= s->w.taps;
  column.kernel_w = 1;
  column.w = forward_axis(s->w.count, s->w.count, 1, 1, 1, 0);
  size_t rows = s->batch * s->h.source, row_floats = size_mul(s->w.count, column.source_c);
  float *strips = nnacl_scratch(call, size_mul(rows, row_floats));
  if (call->peak > SIZE_LIMIT) return;
  nnacl_conv_grad_input(
      call, &column, (SweepData){data.source, data.weights, strips, {NULL, NULL, NO_CLAMP}, NULL});
  Overlap job = {*s, strips, data.epilogue.addend, data.dest};
  nnacl_parallel(call, (Job){add_strips, &job, rows, 2 * row_floats, 0});
}
