// Every kernel, compiled against the SIMD header that was included before this one.
#pragma once

#include "kernels/activation.h"
#include "kernels/arithmetic.h"
#include "kernels/columns.h"
#include "kernels/depthwise.h"
#include "kernels/depthwise_backward.h"
#include "kernels/loss.h"
#include "kernels/moments.h"
#include "kernels/multiply.h"
#include "kernels/optimizer.h"
#include "kernels/pooling.h"
#include "kernels/rows.h"
#include "kernels/winograd.h"

#define KERNEL_TABLE(isa_name)                     \
  {.name = isa_name,                               \
   .lanes = LANES,                                 \
   .panel = PANEL,                                 \
   .activate = activate,                           \
   .activate_grad = activate_grad,                 \
   .sloped = sloped,                               \
   .multiply = multiply,                           \
   .pack = pack,                                   \
   .pack_transposed = pack_transposed,             \
   .winograd_weights = winograd_weights,           \
   .winograd_input = winograd_input,               \
   .winograd_output = winograd_output,             \
   .winograd_output_grad = winograd_output_grad,   \
   .winograd_weights_grad = winograd_weights_grad, \
   .depthwise = depthwise,                         \
   .depthwise_taps_grad = depthwise_taps_grad,     \
   .depthwise_backward = depthwise_backward,       \
   .max_pool = max_pool,                           \
   .max_pool_grad = max_pool_grad,                 \
   .average_pool = average_pool,                   \
   .average_pool_grad = average_pool_grad,         \
   .sum_columns = sum_columns,                     \
   .mask_and_sum = mask_and_sum,                   \
   .take_moments = take_moments,                   \
   .merge_moments = merge_moments,                 \
   .normalize = normalize,                         \
   .normalize_grad = normalize_grad,               \
   .layer_norm = layer_norm,                       \
   .layer_norm_grad = layer_norm_grad,             \
   .softmax = softmax,                             \
   .softmax_grad = softmax_grad,                   \
   .cross_entropy = cross_entropy,                 \
   .pointwise_loss = pointwise_loss,               \
   .binary = binary,                               \
   .dropout = dropout,                             \
   .sgd = sgd,                                     \
   .adam = adam,                                   \
   .blend = blend,                                 \
   .sum_squares = sum_squares}
