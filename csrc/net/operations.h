// Every operation that a program can hold. Each one's definition lists its arguments. Exported
// programs name them by their place, so a new one goes last.
#pragma once

#include "base/call.h"

#define EACH_OPERATION(X)    \
  X(activation)              \
  X(activation_grad)         \
  X(gated)                   \
  X(gated_grad)              \
  X(sloped)                  \
  X(slope_grad)              \
  X(conv_forward)            \
  X(conv_grad_input)         \
  X(conv_grad_weights)       \
  X(conv_backward)           \
  X(conv_has_joint_backward) \
  X(conv_reads_norm)         \
  X(matmul)                  \
  X(pack_matrix)             \
  X(compact_matmul)          \
  X(few_rows_matmul)         \
  X(widen)                   \
  X(max_pool)                \
  X(max_pool_grad)           \
  X(average_pool)            \
  X(average_pool_grad)       \
  X(resize)                  \
  X(resize_grad)             \
  X(recurrent)               \
  X(recurrent_grad)          \
  X(norm_moments)            \
  X(norm_statistics)         \
  X(normalize)               \
  X(norm_grad_sums)          \
  X(norm_grad_terms)         \
  X(norm_activation)         \
  X(norm_activation_grad)    \
  X(normalize_grad)          \
  X(layer_norm)              \
  X(layer_norm_grad)         \
  X(softmax)                 \
  X(softmax_grad)            \
  X(attention)               \
  X(attention_grad)          \
  X(cached_attention)        \
  X(rope)                    \
  X(binary)                  \
  X(integer_binary)          \
  X(compare)                 \
  X(select)                  \
  X(to_floats)               \
  X(to_integers)             \
  X(fill)                    \
  X(copy)                    \
  X(reduce)                  \
  X(cumulative_sum)          \
  X(top_k)                   \
  X(gather)                  \
  X(scatter)                 \
  X(take)                    \
  X(take_grad)               \
  X(dropout)                 \
  X(packed_dropout)          \
  X(random_normal)           \
  X(random_uniform)          \
  X(cross_entropy)           \
  X(head_cross_entropy)      \
  X(pointwise_loss)          \
  X(sgd)                     \
  X(adam)                    \
  X(blend)                   \
  X(sum_squares)             \
  X(add_up)                  \
  X(clip)                    \
  X(quantise_matrix)

#define DECLARE_OPERATION(name) const Operation *nnacl_op_##name(void);
EACH_OPERATION(DECLARE_OPERATION)
