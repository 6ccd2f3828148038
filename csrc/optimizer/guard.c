// Checks that keep NaN and infinity out of a model's lasting state.
#include <string.h>

#include "net/operations.h"
#include "optimizer/kernels.h"

static bool all_finite(const Call *call, const float *x, size_t length) {
  return isfinite(call->kernels->optimizer->sum_squares(x, length));
}

// length; x
void nnacl_op_stop_unless_finite(Call *call, const Arguments *args) {
  const float *x = input(call, &args->buffers[0], args->dims[0]);
  if (running(call) && !all_finite(call, x, args->dims[0])) call->status = CALL_STOPPED;
}

// value, limit (doubles), passed (an int32)
void nnacl_op_stop_unless_within(Call *call, const Arguments *args) {
  const float *value = input(call, &args->buffers[0], FLOATS_PER_DOUBLE),
              *limit = input(call, &args->buffers[1], FLOATS_PER_DOUBLE);
  float *stored = output(call, &args->buffers[2], 1);
  if (!running(call)) return;
  int32_t passed = stored_double(value) <= stored_double(limit);
  memcpy(stored, &passed, sizeof passed);
  if (!passed) call->status = CALL_STOPPED;
}

// length; two arrays, and their destinations. Copies both or neither.
void nnacl_op_copy_pair_if_finite(Call *call, const Arguments *args) {
  const size_t length = args->dims[0];
  const Buffer *b = args->buffers;
  const float *from[] = {input(call, &b[0], length), input(call, &b[1], length)};
  float *to[] = {output(call, &b[2], length), output(call, &b[3], length)};
  if (!running(call) || !all_finite(call, from[0], length) || !all_finite(call, from[1], length))
    return;
  for (size_t i = 0; i < 2; i++) memcpy(to[i], from[i], length * sizeof(float));
}
