// Convolution as operations of a program.
#include "net/operations.h"

#include "conv/conv.h"
#include "depthwise/depthwise.h"
#include "norm/layout.h"
#include "sweep/pooled.h"
#include "winograd/winograd.h"

#define CONV(X)         \
  X(size_t, batch)      \
  X(size_t, in_h)       \
  X(size_t, in_w)       \
  X(size_t, in_c)       \
  X(size_t, out_c)      \
  X(size_t, kernel_h)   \
  X(size_t, kernel_w)   \
  X(size_t, stride_h)   \
  X(size_t, stride_w)   \
  X(size_t, dilation_h) \
  X(size_t, dilation_w) \
  X(size_t, pad_top)    \
  X(size_t, pad_bottom) \
  X(size_t, pad_left)   \
  X(size_t, pad_right)  \
  X(size_t, groups)

// A batch norm that is applied to x as it is read.
#define SOURCE_NORM(X)          \
  X(Clamp, norm_clamp)          \
  X(OptionalFloats, norm_saved) \
  X(OptionalFloats, norm_bias)

typedef struct {
  SOURCE_NORM(DECLARE_ARGUMENT)
} SourceNorm;

static bool reads_norm(const Sweep *s) { return !is_depthwise(s) || s->source_c == s->dest_c; }

// The sweep will point to `norm`.
static bool add_source_norm(Call *call, const SourceNorm *args, Sweep *s, Affine *norm) {
  const float *saved = BUFFER(norm_saved, NORM_SAVED_ROWS * s->source_c),
              *bias = BUFFER(norm_bias, s->source_c);
  if (!require(call, saved ? bias && reads_norm(s) : !bias)) return false;
  if (saved) {
    *norm = saved_affine(saved, s->source_c, bias, args->norm_clamp);
    s->source_norm = norm;
  }
  return true;
}

// A max pool after the convolution. y and dy are then the pool's.
#define POOL(X)             \
  X(OptionalFlag, halves_h) \
  X(OptionalFlag, halves_w)

typedef struct {
  POOL(DECLARE_ARGUMENT)
} Halving;

// The sweep will point to `pool`. Returns the length of y.
static size_t add_pool(Call *call, Halving halving, Sweep *s, Pooled *pool) {
  if (!halving.halves_h && !halving.halves_w) return dest_length(s, s->batch);
  require(call, s->groups == 1 && s->h.taps * s->w.taps > 1);
  *pool = (Pooled){1 + halving.halves_h,
                   1 + halving.halves_w,
                   s->h.count,
                   s->w.count,
                   s->dest_c,
                   NO_CLAMP,
                   NULL};
  s->dest_pool = pool;
  return pooled_length(pool, s->batch);
}

// The moments are y's, for a batch norm after it.
#define CONV_FORWARD(X)           \
  CONV(X)                         \
  SOURCE_NORM(X)                  \
  POOL(X)                         \
  X(Clamp, clamp)                 \
  X(Floats, x)                    \
  X(Floats, weight)               \
  X(OptionalFloats, bias)         \
  X(OptionalFloats, addend)       \
  X(FloatsOut, y)                 \
  X(OptionalIntegersOut, winners) \
  X(OptionalFloatsOut, moments)
OPERATION(conv_forward, CONV_FORWARD) {
  Sweep s;
  Affine norm;
  if (!nnacl_conv_sweep(call, &GATHER(NnaclConv2d, CONV), &s) ||
      !add_source_norm(call, &GATHER(SourceNorm, SOURCE_NORM), &s, &norm))
    return;
  Pooled pool;
  const size_t length = add_pool(call, GATHER(Halving, POOL), &s, &pool);
  SweepData data = {.source = BUFFER(x, source_length(&s, s.batch)),
                    .weights = BUFFER(weight, weights_length(&s)),
                    .dest = BUFFER(y, length),
                    .epilogue = {BUFFER(bias, s.dest_c), BUFFER(addend, length), args->clamp},
                    .moments = BUFFER(moments, NORM_MOMENT_ROWS * s.dest_c)};
  pool.winners = (float *)BUFFER(winners, length);
  if (s.dest_pool) pool.clamp = args->clamp, data.epilogue.clamp = NO_CLAMP;
  if (require(call, s.dest_pool ? !data.epilogue.addend && !data.moments : !pool.winners))
    nnacl_conv_forward(call, &s, data);
}

#define CONV_GRAD_INPUT(X)  \
  CONV(X)                   \
  X(Floats, dy)             \
  X(Floats, weight)         \
  X(OptionalFloats, addend) \
  X(FloatsOut, dx)
OPERATION(conv_grad_input, CONV_GRAD_INPUT) {
  Sweep s;
  if (!nnacl_conv_sweep(call, &GATHER(NnaclConv2d, CONV), &s)) return;
  const size_t length = source_length(&s, s.batch);
  SweepData data = {.source = BUFFER(dy, dest_length(&s, s.batch)),
                    .weights = BUFFER(weight, weights_length(&s)),
                    .dest = BUFFER(dx, length),
                    .epilogue = {NULL, BUFFER(addend, length), NO_CLAMP}};
  nnacl_conv_grad_input(call, &s, data);
}

#define CONV_GRAD_WEIGHTS(X)   \
  CONV(X)                      \
  SOURCE_NORM(X)               \
  POOL(X)                      \
  X(Floats, dy)                \
  X(OptionalIntegers, winners) \
  X(Floats, x)                 \
  X(FloatsOut, dweight)
OPERATION(conv_grad_weights, CONV_GRAD_WEIGHTS) {
  Sweep s;
  Affine norm;
  if (!nnacl_conv_sweep(call, &GATHER(NnaclConv2d, CONV), &s) ||
      !add_source_norm(call, &GATHER(SourceNorm, SOURCE_NORM), &s, &norm))
    return;
  Pooled pool;
  const size_t length = add_pool(call, GATHER(Halving, POOL), &s, &pool);
  pool.winners = (float *)BUFFER(winners, length);
  WeightsGradData data = {.dy = BUFFER(dy, length),
                          .x = BUFFER(x, source_length(&s, s.batch)),
                          .dw = BUFFER(dweight, weights_length(&s))};
  if (require(call, !s.dest_pool == !pool.winners)) nnacl_conv_grad_weights(call, &s, data);
}

static bool every_pixel_has_taps(const Axis *axis) {
  return axis->spacing == 1 && axis->taps >= axis->stride;
}

typedef void JointBackward(Call *call, const Sweep *forward, BackwardData data);

// NULL where no algorithm gives both gradients at once.
static JointBackward *joint_backward(const Sweep *s) {
  if (s->batch == 0) return NULL;
  if (s->groups == 1 && is_pointwise(&s->h) && is_pointwise(&s->w)) return nnacl_pointwise_backward;
  if (s->groups == 1 && nnacl_winograd_fits(s)) return nnacl_winograd_backward;
  const bool depthwise = s->groups == s->source_c && s->groups == s->dest_c &&
                         every_pixel_has_taps(&s->h) && every_pixel_has_taps(&s->w);
  return depthwise ? nnacl_depthwise_backward : NULL;
}

// With the four `next` buffers, dy is the gradient of the output of a batch norm after this. With a
// source norm, dx is that of the source norm's output, and is zero outside its clamp.
#define CONV_BACKWARD(X)        \
  CONV(X)                       \
  SOURCE_NORM(X)                \
  POOL(X)                       \
  X(Clamp, next_clamp)          \
  X(Floats, dy)                 \
  X(OptionalIntegers, winners)  \
  X(Floats, x)                  \
  X(Floats, weight)             \
  X(OptionalFloats, addend)     \
  X(OptionalFloats, next_x)     \
  X(OptionalFloats, next_saved) \
  X(OptionalFloats, next_bias)  \
  X(OptionalFloats, next_line)  \
  X(FloatsOut, dx)              \
  X(FloatsOut, dweight)         \
  X(OptionalFloatsOut, norm_sums)
OPERATION(conv_backward, CONV_BACKWARD) {
  Sweep s;
  Affine norm;
  if (!nnacl_conv_sweep(call, &GATHER(NnaclConv2d, CONV), &s) ||
      !add_source_norm(call, &GATHER(SourceNorm, SOURCE_NORM), &s, &norm))
    return;
  Pooled pool;
  const size_t x_length = source_length(&s, s.batch),
               y_length = add_pool(call, GATHER(Halving, POOL), &s, &pool);
  pool.winners = (float *)BUFFER(winners, y_length);
  BackwardData data = {.dy = BUFFER(dy, y_length),
                       .x = BUFFER(x, x_length),
                       .weights = BUFFER(weight, weights_length(&s)),
                       .addend = BUFFER(addend, x_length),
                       .dx = BUFFER(dx, x_length),
                       .dw = BUFFER(dweight, weights_length(&s)),
                       .norm_sums = BUFFER(norm_sums, NORM_SUM_ROWS * s.source_c)};
  const float *y = BUFFER(next_x, y_length), *bias = BUFFER(next_bias, s.dest_c),
              *saved = BUFFER(next_saved, NORM_SAVED_ROWS * s.dest_c),
              *line = BUFFER(next_line, NORM_LINE_ROWS * s.dest_c);
  JointBackward *backward = joint_backward(&s);
  require(call, y ? saved && bias && line : !saved && !bias && !line);
  require(call, s.dest_pool ? pool.winners && !y : !pool.winners);
  if (!require(call, backward && (s.source_norm || !data.norm_sums))) return;
  NormGrad next;
  if (y) {
    next =
        (NormGrad){saved_affine(saved, s.dest_c, bias, args->next_clamp), line, line + s.dest_c, y};
    data.dy_norm = &next;
  }
  backward(call, &s, data);
}

// The last two do no work. Whether they are valid answers a question about a shape.

// Whether conv_backward runs, with the algorithm that the separate passes would choose.
OPERATION(conv_has_joint_backward, CONV) {
  Sweep s;
  if (!nnacl_conv_sweep(call, &GATHER(NnaclConv2d, CONV), &s)) return;
  JointBackward *backward = joint_backward(&s);
  require(call, backward);
  if (backward == nnacl_winograd_backward) require(call, nnacl_winograd_pays(call->kernels, &s));
  if (backward == nnacl_depthwise_backward) require(call, is_depthwise(&s));
}

// Whether conv_forward and conv_grad_weights accept a source norm.
OPERATION(conv_reads_norm, CONV) {
  Sweep s;
  if (nnacl_conv_sweep(call, &GATHER(NnaclConv2d, CONV), &s)) require(call, reads_norm(&s));
}
