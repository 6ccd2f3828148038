// Every operation that a program can hold. Each one's definition lists its dims, its scalars and
// its buffers, in that order; "?" marks a buffer that may be absent.
#pragma once

#include "base/call.h"

#define EACH_OPERATION(X) \
  X(activation)           \
  X(activation_grad)      \
  X(sloped)               \
  X(slope_grad)           \
  X(conv_forward)         \
  X(conv_grad_input)      \
  X(conv_grad_weights)    \
  X(conv_backward)        \
  X(max_pool)             \
  X(max_pool_grad)        \
  X(average_pool)         \
  X(average_pool_grad)    \
  X(normalize)            \
  X(normalize_grad)       \
  X(layer_norm)           \
  X(layer_norm_grad)      \
  X(softmax)              \
  X(softmax_grad)         \
  X(binary)               \
  X(dropout)              \
  X(sum)                  \
  X(zero)                 \
  X(copy)                 \
  X(copy_window)          \
  X(cross_entropy)        \
  X(pointwise_loss)       \
  X(sgd)                  \
  X(adam)                 \
  X(blend)                \
  X(sum_squares)          \
  X(clip)                 \
  X(stop_unless_finite)   \
  X(stop_unless_within)   \
  X(copy_pair_if_finite)

#define DECLARE_OPERATION(name) Operation nnacl_op_##name;
EACH_OPERATION(DECLARE_OPERATION)
