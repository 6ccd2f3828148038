// Checks that keep NaN and infinity out of a model's lasting state.
#include "net/operations.h"
#include "optimizer/kernels.h"

#define STOP_UNLESS_FINITE(X) \
  X(size_t, length)           \
  X(Floats, x)
OPERATION(stop_unless_finite, STOP_UNLESS_FINITE) {
  const float *x = BUFFER(x, args->length);
  if (running(call) && !isfinite(call->kernels->optimizer->sum_squares(x, args->length)))
    call->status = CALL_STOPPED;
}

#define STOP_UNLESS_WITHIN(X) \
  X(Doubles, value)           \
  X(Doubles, limit)           \
  X(IntegersOut, passed)
OPERATION(stop_unless_within, STOP_UNLESS_WITHIN) {
  const double *value = BUFFER(value, 1), *limit = BUFFER(limit, 1);
  int32_t *passed = BUFFER(passed, 1);
  if (!running(call)) return;
  *passed = *value <= *limit;
  if (!*passed) call->status = CALL_STOPPED;
}
