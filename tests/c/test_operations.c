// Every operation of a program, with its buffers and scratch against guard pages. Values are
// compared with the portable kernels' on one thread; the Python tests hold those to float64.
#include <stdlib.h>

#include "base/thread_count.h"
#include "cases.h"
#include "net/operations.h"

#define POINTWISE                                                                              \
  " batch=r in_h=1 in_w=1 in_c=c out_c=c kernel_h=1 kernel_w=1 stride_h=1 stride_w=1 groups=1" \
  " dilation_h=1 dilation_w=1 pad_top=0 pad_bottom=0 pad_left=0 pad_right=0 "
#define SQUARE_3 POINTWISE "kernel_h=3 kernel_w=3 pad_top=1 pad_bottom=1 pad_left=1 pad_right=1 "
#define SQUARE_5 POINTWISE "kernel_h=5 kernel_w=5 pad_top=2 pad_bottom=2 pad_left=2 pad_right=2 "
#define POOLED " in_h=3 in_w=5 halves_h=1 halves_w=1 "
#define DILATED                                                                               \
  " in_h=6 in_w=7 in_c=2 x=84*r dilation_h=4 dilation_w=9 pad_top=4 pad_bottom=4 pad_left=9 " \
  "pad_right=9 "
#define SOURCE_NORM " norm_clamp=0,6 norm_saved=3*c norm_bias=c "
// Channels enough for Winograd, with a norm on either side.
#define BETWEEN_NORMS                                                                    \
  " batch=1 in_h=r in_w=5 in_c=c+16 out_c=17 x=5*r*c+80*r dy=85*r dx=5*r*c+80*r:rounded" \
  " norm_clamp=0,6 norm_saved=3*c+48 norm_bias=c+16"                                     \
  " next_clamp=-9,9 next_x=85*r next_saved=51 next_bias=17 next_line=34 "
#define POOL                                                                           \
  " batch=r channels=c in_h=3 in_w=4 out_h=2 out_w=3 window_h=3 window_w=2 stride_h=2" \
  " stride_w=2 pad_top=1 pad_bottom=1 pad_left=1 pad_right=1 "
#define RESIZED " batch=r channels=c in_h=3 in_w=7 out_h=5 out_w=2 bilinear=f align_corners=0 "
#define SCAN(cell) " cell=" cell " batch=r length=2 units=c reverse=f "
#define BATCH_NORM " samples=1 rows=2*r channels=c groups=c "
#define GROUP_NORM " samples=2 rows=r channels=c groups=1 "
#define EMPTY_NORM " samples=1 rows=0 channels=c groups=c "
#define COPIED " x=r*c:loose y=r*c:loose "
#define STREAM " position=1 seed=1:2 step=1:1 first_row=1:f "
#define DRAWS STREAM "rows=r columns=c y=r*c "
// Two heads that share their keys, in two sequences.
#define GROUPED_HEADS                                                                 \
  STREAM                                                                              \
  "batch=2 queries=r keys=7 heads=2 kv_heads=1 size=c value_size=3 causal=f packed=0" \
  " tokens=0 scale=0.01 dropout=0.25 mask=14:<2 q=4*r*c k=14*c v=42 y=12*r log_totals=8*r "
#define PACKED_HEAD                                                                         \
  STREAM                                                                                    \
  "batch=1 queries=c+90 keys=c+90 heads=1 kv_heads=1 size=2 value_size=c causal=f packed=1" \
  " tokens=c+90 scale=0.01 dropout=0 mask=c+90:1 q=2*c+180 k=2*c+180 v=c*c+90*c y=c*c+90*c "
#define HEAD                                                                             \
  " rows=r classes=c width=3 transposed=f smoothing=0 scale=1 x=3*r weight=3*c value=1 " \
  " chunk_rows=4 logits=4*c:0 "

// cases.h has the notation.
static const char *const CASES[] = {
    "activation kind=any length=r*c alpha=2 beta=-1 x=r*c y=r*c:partial",
    "activation kind=any length=r*c alpha=2 beta=-1 x=r*c:positive y=r*c",
    "activation_grad kind=any length=r*c alpha=2 beta=-1 dy=r*c x=r*c dx=r*c:partial",
    "activation_grad kind=any length=r*c alpha=2 beta=-1 dy=r*c x=r*c:positive dx=r*c",
    "gated kind=silu length=r*c alpha=0 beta=0 gate=r*c x=r*c y=r*c",
    "gated_grad kind=gelu length=r*c alpha=0 beta=0 gate=r*c x=r*c dy=r*c dgate=r*c dx=r*c",
    "gated kind=elu length=r*c alpha=2 beta=0 gate=r*c x=r*c y=r*c",
    "gated_grad kind=softplus length=r*c alpha=0 beta=0 gate=r*c x=r*c dy=r*c dgate=r*c",
    "gated_grad kind=gelu_tanh length=r*c alpha=0 beta=0 gate=r*c x=r*c dy=r*c dx=r*c",
    "sloped rows=r channels=c values=r*c x=r*c slopes=c y=r*c",
    "slope_grad rows=r channels=c dy=r*c x=r*c dslopes=c",

    "conv_forward" POINTWISE "clamp=0,6 x=r*c weight=c*c bias=c addend=r*c y=r*c moments=3*c",
    "conv_forward" POINTWISE
    "in_w=3 kernel_w=3 stride_w=2 pad_left=1 pad_right=1 groups=c" SOURCE_NORM
    "clamp=-99,99 x=3*r*c weight=3*c y=2*r*c moments=3*c",
    "conv_forward" SQUARE_3 "in_h=2 in_w=3 groups=c" SOURCE_NORM
    "clamp=-99,99 x=6*r*c weight=9*c bias=c addend=6*r*c y=6*r*c",
    "conv_forward" SQUARE_3 "in_h=4 in_w=3 stride_h=2 stride_w=3 groups=c" SOURCE_NORM
    "x=12*r*c weight=9*c y=2*r*c moments=3*c:rounded",
    "conv_grad_weights" POINTWISE "out_c=1" SOURCE_NORM "dy=r x=r*c dweight=c",
    "conv_grad_input" POINTWISE "groups=c dy=r*c weight=c addend=r*c dx=r*c",
    "conv_backward" POINTWISE "out_c=3 dy=3*r x=r*c weight=3*c dx=r*c dweight=3*c" SOURCE_NORM
    "norm_sums=2*c next_clamp=-9,9 next_x=3*r next_saved=9 next_bias=3 next_line=6",
    "conv_backward" POINTWISE "out_c=3 dy=3*r x=r*c weight=3*c dx=r*c dweight=3*c" SOURCE_NORM,
    "conv_backward" SQUARE_3
    "in_h=2 in_w=3 stride_h=2 stride_w=2 groups=c dy=2*r*c x=6*r*c"
    " weight=9*c dx=6*r*c dweight=9*c" SOURCE_NORM
    "norm_sums=2*c next_clamp=-9,9 next_x=2*r*c next_saved=3*c next_bias=c next_line=2*c",
    "conv_backward" POINTWISE
    "in_w=4 kernel_w=4 groups=c dy=r*c x=4*r*c weight=4*c addend=4*r*c"
    " dx=4*r*c dweight=4*c",
    "conv_backward" SQUARE_3 BETWEEN_NORMS
    "weight=153*c+2448 dweight=153*c+2448:rounded norm_sums=2*c+32:rounded",
    "conv_backward" SQUARE_5 BETWEEN_NORMS
    "weight=425*c+6800 dweight=425*c+6800:rounded addend=5*r*c+80*r",
    "conv_forward" SQUARE_3 POOLED "in_c=2 x=30*r weight=18*c bias=c clamp=0,6 y=2*r*c",
    "conv_forward" SQUARE_3 POOLED "in_c=2 x=30*r:0 weight=18*c y=2*r*c winners=2*r*c",
    "conv_grad_weights" SQUARE_3 POOLED
    "in_c=2 x=30*r dy=2*r*c winners=2*r*c:<5 dweight=18*c:rounded",
    "conv_backward" SQUARE_3 POOLED
    "in_c=16 out_c=c+8 x=240*r weight=144*c+1152 dy=2*r*c+16*r winners=2*r*c+16*r:<5"
    " dx=240*r:rounded dweight=144*c+1152:rounded",
    "conv_forward" SQUARE_3 DILATED "out_c=c weight=18*c y=42*r*c moments=3*c",
    "conv_grad_weights" SQUARE_3 DILATED "out_c=c dy=42*r*c dweight=18*c:rounded",
    "conv_has_joint_backward" POINTWISE,
    "conv_reads_norm" POINTWISE "groups=c",

    "max_pool" POOL "clamp=0,2 x=12*r*c y=6*r*c winners=6*r*c",
    "max_pool" POOL "x=12*r*c y=6*r*c",
    "max_pool_grad" POOL "dy=6*r*c winners=6*r*c:<7 dx=12*r*c",
    "average_pool" POOL "count_padding=f x=12*r*c y=6*r*c",
    "average_pool_grad" POOL "count_padding=f dy=6*r*c dx=12*r*c",

    "resize" RESIZED "x=21*r*c y=10*r*c",
    "resize" RESIZED "in_h=1 out_w=1 bilinear=1 align_corners=1 x=7*r*c y=5*r*c",
    "resize_grad" RESIZED "dy=10*r*c dx=21*r*c",
    "resize_grad" RESIZED "bilinear=1 align_corners=1 dy=10*r*c dx=21*r*c",

    "recurrent" SCAN("lstm") "every_step=1 mask=2*r:<2 weight=4*c*c projected=8*r*c y=2*r*c"
    " gates=8*r*c inner=2*r*c previous=2*r*c",
    "recurrent" SCAN("gru") "every_step=0 weight=3*c*c bias=3*c projected=6*r*c y=r*c",
    "recurrent_grad" SCAN("lstm") "every_step=0 weight=4*c*c dy=r*c gates=8*r*c:0.5 inner=2*r*c"
    " previous=2*r*c dprojected=8*r*c",
    "recurrent_grad" SCAN("gru") "every_step=1 mask=2*r:<2 weight=3*c*c dy=2*r*c gates=6*r*c:0.5"
    " inner=2*r*c previous=2*r*c dprojected=6*r*c drecurrent=6*r*c",
    "recurrent" SCAN("lstm") "every_step=1 with_state=1 weight=4*c*c initial=2*r*c projected=8*r*c"
    " y=4*r*c",
    "recurrent_grad" SCAN("gru") "every_step=1 with_state=1 mask=2*r:<2 weight=3*c*c dy=3*r*c"
    " gates=6*r*c:0.5 inner=2*r*c previous=2*r*c dprojected=6*r*c dinitial=r*c",
    // The threads share each step of this one.
    "recurrent" SCAN("gru") "batch=1 units=290 every_step=0 weight=252300:0.01 projected=1740 y=290",

    "norm_moments" BATCH_NORM "x=2*r*c moments=3*c",
    "norm_moments" GROUP_NORM "x=2*r*c moments=6*c",
    "norm_statistics" BATCH_NORM
    "eps=1 momentum=0.1 moments=3*c:positive weight=c saved=3*c"
    " running_mean=c:updated running_var=c:positive",
    "norm_statistics" BATCH_NORM
    "eps=1 momentum=0.1 weight=c saved=3*c"
    " running_mean=c:updated running_var=c:positive",
    "norm_statistics" GROUP_NORM "eps=1 momentum=0 moments=6*c:positive weight=c saved=6*c",
    "normalize" BATCH_NORM "clamp=0,6 x=2*r*c saved=3*c bias=c addend=2*r*c y=2*r*c",
    "normalize" GROUP_NORM "x=2*r*c saved=6*c bias=c y=2*r*c",
    "norm_grad_sums" BATCH_NORM "clamp=0,6 x=2*r*c saved=3*c bias=c dy=2*r*c sums=2*c",
    "norm_grad_sums" GROUP_NORM "x=2*r*c saved=6*c bias=c dy=2*r*c sums=4*c",
    "norm_grad_sums" EMPTY_NORM "x=0 saved=3*c bias=c dy=0 sums=2*c",
    "norm_grad_terms" BATCH_NORM "sums=2*c saved=3*c weight=c dbias=c",
    "norm_grad_terms" GROUP_NORM "sums=4*c saved=6*c weight=c dweight=c line=4*c",
    "norm_grad_terms" EMPTY_NORM "sums=2*c saved=3*c weight=c dweight=c dbias=c line=2*c",
    "norm_activation" BATCH_NORM "kind=silu alpha=0 beta=0 x=2*r*c saved=3*c bias=c y=2*r*c",
    "norm_activation_grad" GROUP_NORM
    "kind=gelu alpha=0 beta=0 x=2*r*c saved=6*c bias=c dy=2*r*c dnormalized=2*r*c sums=4*c",
    "norm_activation_grad" EMPTY_NORM
    "kind=silu alpha=0 beta=0 x=0 saved=3*c bias=c dy=0 dnormalized=0 sums=2*c",
    "normalize_grad" BATCH_NORM "clamp=0,6 x=2*r*c saved=3*c bias=c line=2*c dy=2*r*c dx=2*r*c",
    "normalize_grad" GROUP_NORM "x=2*r*c saved=6*c bias=c line=4*c dy=2*r*c dx=2*r*c",

    "layer_norm rows=r columns=c eps=1 x=r*c weight=c bias=c y=r*c normal=r*c inverses=r",
    "layer_norm rows=r columns=c eps=1 x=r*c weight=c bias=c y=r*c",
    "layer_norm_grad rows=r columns=c dy=r*c weight=c normal=r*c inverses=r dx=r*c dweight=c",
    "layer_norm_grad rows=r columns=c dy=r*c weight=c normal=r*c inverses=r dbias=c",
    "layer_norm rows=r columns=c eps=1 rms=1 x=r*c weight=c y=r*c normal=r*c inverses=r",
    "layer_norm_grad rows=r columns=c rms=1 dy=r*c weight=c normal=r*c inverses=r addend=r*c"
    " dx=r*c",
    "softmax rows=r columns=c logarithm=f x=r*c y=r*c",
    "softmax_grad rows=r columns=c logarithm=f dy=r*c y=r*c dx=r*c",

    "attention" GROUPED_HEADS,
    "attention" PACKED_HEAD,
    "attention" PACKED_HEAD "precision=rounded y=c*c+90*c:rounded",
    "attention" PACKED_HEAD "precision=shorts y=c*c+90*c:rounded",
    "attention_grad" GROUPED_HEADS "dy=12*r dq=4*r*c:rounded dk=14*c:rounded dv=42:rounded",
    "attention_grad" GROUPED_HEADS
    "precision=shorts dy=12*r dq=4*r*c:rounded dk=14*c:rounded dv=42:rounded",
    "attention_grad" PACKED_HEAD "log_totals=2*c+180 dy=c*c+90*c dv=c*c+90*c:rounded",
    "attention" GROUPED_HEADS "window=2 bias_by_row=1 bias=14*r",
    "attention" PACKED_HEAD "window=c",
    "attention_grad" GROUPED_HEADS
    "window=2 bias_by_head=1 bias=14*r dy=12*r dk=14*c:rounded dbias=14*r:rounded",
    "attention_grad" PACKED_HEAD "window=c log_totals=2*c+180 dy=c*c+90*c dv=c*c+90*c:rounded",
    "cached_attention slots=1 capacity=128 tokens=r queries=c heads=4 kv_heads=2 size=3"
    " value_size=5 window=70*f scale=0.125 bias_by_head=0 places=r:<128 query_places=c:<128"
    " q=12*c k=6*r v=10*r kept_keys=768:updated kept_values=4096:updated y=20*c:rounded",
    "cached_attention slots=2 capacity=64 tokens=r queries=r heads=2 kv_heads=1 size=c"
    " value_size=16 window=0 scale=0.01 bias_by_head=1 places=r:<128 query_places=r:<128"
    " q=2*r*c k=r*c v=16*r mask=r:<2 bias=128*r kept_mask=128:0 kept_keys=128*c:updated"
    " kept_values=2048:updated y=32*r:rounded",
    "rope rows=r length=3 heads=1 size=2*c theta=100 inverse=0 turns=6*c x=2*r*c y=2*r*c",
    "rope rows=r length=3 heads=2 size=2*c theta=100 inverse=f x=4*r*c y=4*r*c",
    "rope rows=r length=3 heads=1 size=2*c theta=1 frequencies=c inverse=f x=2*r*c y=2*r*c",
    "rope rows=r length=300 heads=1 size=2*c theta=100 inverse=f places=r x=2*r*c y=2*r*c",

    "matmul batch=2 rows=r depth=3 columns=c a_strides=3*r,3,1 b_strides=0,c,1"
    " clamp=0,6 a=6*r:loose b=3*c:loose bias=c addend=2*r*c y=2*r*c",
    "matmul batch= rows=r+12 depth=5 columns=c+64 a_strides=1,r+12 b_strides=1,5"
    " a=5*r+60:loose b=5*c+320:loose y=r*c+64*r+12*c+768",
    "matmul batch= rows=c depth=r columns=16 a_strides=1,c b_strides=16,1"
    " a=r*c:loose b=16*r:loose y=16*c",
    "matmul batch=2 rows=r depth=c columns=3 a_strides=c,2*c,1 b_strides=c,1,2*c"
    " a=2*r*c:loose b=6*c:loose y=6*r",
    "matmul batch= rows=3 depth=1024+r columns=c a_strides=1,3 b_strides=c,1"
    " clamp=-99,99 a=3072+3*r:loose b=1024*c+r*c:loose bias=c addend=3*c y=3*c",
    "matmul batch= rows=r depth=0 columns=c a_strides=0,1 b_strides=c,1"
    " a=0:loose b=0:loose bias=c y=r*c",
    // The packed layout differs between instruction sets, so these fill it with one number.
    "matmul batch= rows=r depth=c columns=77 a_strides=c,1 b_strides=77,1"
    " a=r*c:loose b=77*c:loose packed=80*c:2 packed_is_current=1:1 y=77*r",
    "matmul batch= rows=r depth=c columns=70 a_strides=c,1 b_strides=1,c precision=rounded"
    " a=r*c:loose b=70*c:loose y=70*r",
    "matmul batch= rows=c depth=r columns=3 a_strides=1,c b_strides=3,1 precision=rounded"
    " a=r*c:loose b=3*r:loose y=3*c",
    "matmul batch= rows=r depth=c columns=70 a_strides=c,1 b_strides=1,c precision=shorts"
    " a=r*c:loose b=70*c:loose y=70*r",
    "matmul batch= rows=c depth=r columns=c+64 a_strides=1,c b_strides=c+64,1 precision=shorts"
    " a=r*c:loose b=r*c+64*r:loose y=c*c+64*c",
    "matmul batch= rows=100 depth=c+64 columns=80 a_strides=c+64,1 b_strides=80,1 precision=int16"
    " a=100*c+6400:loose b=80*c+5120:loose y=8000",
    "compact_matmul rows=r depth=4 columns=c transposed=f words=c scales=c scales_by_row=f"
    " a=4*r bias=c addend=r*c y=r*c",
    "compact_matmul rows=r depth=c columns=70 transposed=f words=35*c:1065369472 a=r*c y=70*r",
    "few_rows_matmul rows=r depth=12 columns=c transposed=f words=3*c scales=c scales_by_row=f"
    " a=12*r bias=c addend=r*c y=r*c",
    "few_rows_matmul rows=r depth=c columns=70 transposed=f words=35*c:1065369472 a=r*c y=70*r",
    "few_rows_matmul rows=r depth=300 columns=c transposed=f clamp=0,6 a=300*r b=300*c y=r*c",
    "widen rows=4 columns=c count=r indices=r:<4 words=c scales=4 scales_by_row=1 y=r*c",
    "widen rows=2 columns=c count=2 words=c:1065369472 y=2*c",
    "matmul batch= rows=r+64 depth=c+127 columns=2 a_strides=c+127,1 b_strides=2,1 bias=2"
    " a=r*c+127*r+64*c+8128:loose b=2*c+254:loose addend=2*r+128 y=2*r+128:rounded",
    "matmul batch= rows=r+64 depth=c+127 columns=2 a_strides=c+127,1 b_strides=1,c+127"
    " a=r*c+127*r+64*c+8128:loose b=2*c+254:loose y=2*r+128:rounded",
    "quantise_matrix depth=33 columns=70 b_strides=70,1 precision=shorts b=2310:loose"
" packed=4608:own",
    "pack_matrix depth=r columns=64 b_strides=64,1 b=64*r:1:loose packed=64*r",
    "pack_matrix depth=c columns=69 b_strides=1,c b=69*c:0:loose packed=80*c",

    "binary kind=any shape=r,c a_shape=r,c b_shape=1,c clamp=-9,9 a=r*c b=c:positive y=r*c",
    "binary kind=any shape=r,c a_shape=r,1 b_shape=r,c clamp=-9,9 a=r b=r*c:positive y=r*c",
    "binary kind=any shape=r+16,c a_shape=r+16,1 b_shape=c a=r+16 b=c:positive y=r*c+16*c",
    "binary kind=any shape= a_shape= b_shape= a=1 b=1:2 y=1",
    "binary kind=any shape=r,0 a_shape=r,1 b_shape=0 a=r b=0 y=0",
    "integer_binary kind=any shape=r,c a_shape=r,c b_shape=1,c a=r*c b=c y=r*c",
    "compare kind=any integers=0 shape=r,c a_shape=r,1 b_shape=r,c a=r b=r*c y=r*c",
    "compare kind=any integers=1 shape=c a_shape=c b_shape= a=c:integers b=1:integers y=c",
    "select shape=r,c condition_shape=r,c a_shape=1,c b_shape=1,1 condition=r*c:<2 a=c b=1 y=r*c",
    "to_floats length=r*c x=r*c y=r*c",
    "to_integers length=r*c x=r*c y=r*c",
    "fill length=r*c start=1 step=0.5 integers=0 y=r*c",
    "fill length=r*c start=-7 step=3*f integers=1 y=r*c:integers",
    "copy shape=r,c x_offset=c+4 x_strides=c+2,1 y_offset=0 y_strides=c,1 x=r*c+2*r+c+2:loose"
    " y=r*c:loose",
    "copy shape=r,c x_offset=c-1 x_strides=c,-1 y_offset=0 y_strides=c,1" COPIED,
    "copy shape=r,c x_offset=0 x_strides=c,1 y_offset=r*c-1 y_strides=-1,-r" COPIED,
    "copy shape=r,c x_offset=0 x_strides=1,r y_offset=0 y_strides=c,1" COPIED,
    "copy shape=r,c x_offset=0 x_strides=c,1 y_offset=0 y_strides=1,r" COPIED,
    "copy shape=r,c x_offset=0 x_strides=1,0 y_offset=0 y_strides=c,1 x=r:loose y=r*c:loose",
    "copy shape=c x_offset=0 x_strides=2 y_offset=0 y_strides=1 x=2*c-1:loose y=c:loose",
    "reduce kind=any integers=0 samples=2 rows=r columns=c x=2*r*c y=2*c",
    "reduce kind=any integers=1 samples=2 rows=r columns=c x=2*r*c:integers y=2*c:integers",
    "reduce kind=any integers=0 samples=r rows=c columns=1 x=r*c y=r",
    "reduce kind=any integers=0 samples=1 rows=r*c columns=1 x=r*c y=1",
    "reduce kind=sum integers=0 samples=r rows=0 columns=c x=0 y=r*c",
    "cumulative_sum integers=0 reverse=f samples=2 rows=r columns=c x=2*r*c y=2*r*c",
    "cumulative_sum integers=1 reverse=f samples=r rows=c columns=1 x=r*c:integers y=r*c:integers",
    "top_k integers=0 largest=f rows=r columns=c+2 count=3 x=r*c+2*r places=3*r",
    "top_k integers=1 largest=f rows=r columns=c count=c x=r*c:integers places=r*c",
    "gather outer=2 size=3 count=r inner=c by_table=1 by_column=1 indices=2*r*c:<3 x=6*c y=2*r*c",
    "gather outer=2 size=4 count=r inner=c by_table=f by_column=0 indices=r+f*r x=8*c y=2*r*c",
    "scatter outer=2 size=3 count=r inner=c by_table=0 by_column=1 adds=f integers=0"
    " indices=r*c:<3 x=6*c values=2*r*c y=6*c",
    "scatter outer=2 size=4 count=r inner=c by_table=1 by_column=0 adds=f integers=1"
    " indices=2*r x=8*c:integers values=2*r*c:integers y=8*c:integers",
    "take outer=2 size=3 count=r inner=c indices=r:<3 x=6*c y=2*r*c",
    "take outer=r size=4 count=c inner=1 indices=c x=4*r y=r*c",
    "take_grad outer=2 size=3 count=r inner=c indices=r:<3 dy=2*r*c dx=6*c",
    "take_grad outer=r size=4 count=c inner=1 indices=c dy=r*c dx=4*r",
    "take_grad outer=2 size=3 count=r inner=c indices=r:<3 dy=2*r*c addend=6*c dx=6*c",
    "dropout" DRAWS "rate=0.5 x=r*c",
    "packed_dropout" DRAWS "rate=0.5 x=r*c length=3 places=r",
    "random_normal" DRAWS,
    "random_uniform" DRAWS,

    "cross_entropy rows=r classes=c smoothing=0.1 scale=1 prediction=r*c labels=r:<c value=1"
    " gradient=r*c",
    "cross_entropy rows=r classes=c smoothing=0 scale=1 prediction=r*c probabilities=r*c:positive"
    " value=1 gradient=r*c",
    "cross_entropy rows=r classes=c smoothing=0 scale=1 prediction=r*c labels=r value=1"
    " gradient=r*c divisor=1:3 class_weights=c:positive correct=1 terms=r",
    "head_cross_entropy" HEAD "labels=r:<c bias=c dx=3*r dweight=3*c dbias=c correct=1",
    "head_cross_entropy" HEAD "labels=r dx=3*r dweight=3*c",
    "head_cross_entropy" HEAD "labels=r:<c factors=r terms=r dx=3*r dweight=3*c",
    "head_cross_entropy" HEAD "labels=r terms=r",
    "pointwise_loss kind=logistic length=r*c delta=1 scale=1 prediction=r*c target=r*c value=1"
    " gradient=r*c positive_weights=r*c",
    "pointwise_loss kind=any length=r*c delta=1 scale=1 prediction=r*c target=r*c value=1"
    " gradient=r*c",

    "sgd length=r*c lr=1:0.1 momentum=1:0.5 weight_decay=1:0.9 nesterov=1:f value=r*c:updated"
    " grad=r*c velocity=r*c:updated",
    "adam length=r*c lr=1:0.1 beta1=1:0.5 beta2=1:0.9 eps=1:1 weight_decay=1:0.1"
    " decoupled_decay=1:0.1 value=r*c:updated grad=r*c mean=r*c:updated square=r*c:positive"
    " steps=1:2",
    "blend length=r*c a=1 b=1 x=r*c y=r*c:updated",
    "sum_squares length=r*c piece=c x=r*c sums=r",
    "sum_squares length=r*c piece=1000000 x=r*c sums=1",
    "add_up length=r terms=r:0.0625 total=1",
    "clip length=r*c grad=r*c:updated squares=1:0.0625 limit=1:0.1",
};
enum { CASE_COUNT = sizeof CASES / sizeof *CASES };

#define CHECK_CASE(condition, text) check_that(condition, text, __FILE__, __LINE__)

static bool agree(const Buffer *found, const Buffer *expected, Role role, bool is_written) {
  if (!is_written)
    return memcmp(found->data, expected->data, found->length * element_bytes(role.element)) == 0;
  if (role.own) return true;
  const double tolerance = role.element == FLOAT32 ? 2e-3 : role.element == FLOAT64 ? 1e-12 : 0;
  double largest = 0;
  for (size_t i = 0; role.rounded && i < expected->length; i++)
    largest = fmax(largest, fabs(element_at(expected, role.element, i)));
  for (size_t i = 0; i < expected->length; i++) {
    const double a = element_at(found, role.element, i), b = element_at(expected, role.element, i);
    if (role.partial && isnan(a) && isnan(b)) continue;
    if (!(a == b || fabs(a - b) <= tolerance * (1 + fabs(b)) + 1e-5 * largest)) return false;
  }
  return true;
}

static bool runs(const Case *c, Placement placement) {
  size_t bytes;
  return nnacl_plan_instruction(&c->instruction, &bytes) == NNACL_OK &&
         nnacl_run_program(&c->instruction, 1, guarded_bytes(bytes, placement), bytes, NULL)
                 .status == NNACL_OK;
}

static bool refuses_length(const Case *c, Buffer *buffer, size_t length) {
  size_t bytes, right = buffer->length;
  buffer->length = length;
  const int status = nnacl_plan_instruction(&c->instruction, &bytes);
  buffer->length = right;
  return status == NNACL_PARAM_INVALID;
}

static void check_case(const char *text, Letters letters, Placement placement) {
  const Case tested = read_case(text, letters, placement), portable = copy_case(&tested);
  const char *isa = nnacl_isa();
  nnacl_set_num_threads(3);
  CHECK_CASE(runs(&tested, placement), text);
  nnacl_cap_isa("portable");
  nnacl_set_num_threads(1);
  CHECK_CASE(runs(&portable, placement), text);
  nnacl_cap_isa(isa);
  for (size_t i = 0; i < tested.instruction.operation->field_count; i++) {
    Buffer *buffer = case_buffer(&tested, i);
    if (!buffer) continue;
    const bool is_written = tested.instruction.operation->fields[i].written;
    CHECK_CASE(agree(buffer, case_buffer(&portable, i), tested.roles[i], is_written), text);
    CHECK_CASE(buffer->length == 0 || refuses_length(&tested, buffer, buffer->length - 1), text);
    CHECK_CASE(tested.roles[i].loose || refuses_length(&tested, buffer, buffer->length + 1), text);
  }
  release_guarded();
}

static void check_all(size_t rows, size_t columns, Placement placement) {
  const Letters letters = {rows, columns, random_size(0, 1)};
  nnacl_assume_even_cores(columns % 2 ? 1 : SIZE_MAX);
  for (size_t i = 0; i < CASE_COUNT; i++) check_case(CASES[i], letters, placement);
}

// SECOND_CPU is for an emulator that looks for instructions which its CPU lacks, in kernels that
// another run tests in full. Each width then gets one placement.
void test_operations_stay_in_bounds(void) {
  const bool is_second = getenv("SECOND_CPU");
  for (size_t columns = 1; columns <= 35; columns++) {
    for (Placement placement = 0; placement < PLACEMENTS; placement++) {
      if (!is_second || placement == columns % PLACEMENTS)
        check_all(random_size(1, 9), columns, placement);
    }
  }
  check_all(is_second ? 100 : 700, 69, AT_END);
}

static bool has_case(const char *name_and_space) {
  for (size_t i = 0; i < CASE_COUNT; i++) {
    if (strncmp(CASES[i], name_and_space, strlen(name_and_space)) == 0) return true;
  }
  return false;
}

void test_every_operation_has_a_case(void) {
#define CHECK_LISTED(name) CHECK_CASE(has_case(#name " "), #name " has no case");
  EACH_OPERATION(CHECK_LISTED)
}
