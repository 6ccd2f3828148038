// Groups too narrow to fill a vector are joined, with zeros for the weights between them. That
// costs no more vector products, and Winograd's algorithm then saves most of those.
#include <string.h>

#include "conv/conv.h"
#include "copy/copy.h"
#include "winograd/winograd.h"

Sweep nnacl_joined_groups(const Kernels *kernels, const Sweep *s) {
  const size_t widest = size_max(s->source_c, s->dest_c) / s->groups;
  Sweep joined = *s;
  for (size_t count = kernels->lanes / widest; count > 1 && !is_depthwise(s); count--) {
    if (s->groups % count != 0) continue;
    joined.groups = s->groups / count;
    return nnacl_winograd_pays(kernels, &joined) ? joined : *s;
  }
  return *s;
}

// Copies each group's weights to their place among the joined ones, or back.
static void move_weights(const Sweep *s, const Sweep *joined, const float *from, float *to,
                         bool back) {
  const size_t ins = s->source_c / s->groups, outs = s->dest_c / s->groups,
               count = s->groups / joined->groups;
  for (size_t row = 0; row < s->h.taps * s->w.taps * ins; row++) {
    for (size_t member = 0; member < count; member++) {
      const size_t joined_row = (row / ins * count + member) * ins + row % ins;
      for (size_t column = member * outs; column < s->dest_c; column += count * outs) {
        const size_t own = row * s->dest_c + column, wide = joined_row * s->dest_c + column;
        memcpy(to + (back ? own : wide), from + (back ? wide : own), outs * sizeof(float));
      }
    }
  }
}

const float *nnacl_joined_weights(Call *call, const Sweep *s, const Sweep *joined,
                                  const float *weights) {
  if (joined->groups == s->groups) return weights;
  float *wide = nnacl_scratch(call, weights_length(joined));
  nnacl_copy(call, NULL, wide, weights_length(joined));
  if (running(call)) move_weights(s, joined, weights, wide, false);
  return wide;
}

void nnacl_joined_grad_weights(Call *call, const Sweep *s, const Sweep *joined,
                               WeightsGradData data) {
  float *wide = nnacl_scratch(call, weights_length(joined));
  nnacl_winograd_backward(call, joined, (BackwardData){.dy = data.dy, .x = data.x, .dw = wide});
  if (running(call)) move_weights(s, joined, wide, data.dw, true);
}
