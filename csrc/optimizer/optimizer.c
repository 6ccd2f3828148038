// Updates of one parameter array. Each setting is a buffer of one double, since it may change
// between steps. The calls for all of a model's arrays run as one job.
#include "net/operations.h"
#include "optimizer/kernels.h"

typedef struct {
  const Kernels *kernels;
  size_t length;
  const float *g;
  float *w, *m, *v;
  union {
    SgdStep sgd;
    AdamStep adam;
  };
} Update;

// Zero until the operation runs.
static double setting(Call *call, Doubles stored) {
  require(call, stored.length == 1);
  return running(call) ? *stored.data : 0;
}

static void sgd_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Update *u = context;
  Span s = strip_span(u->length, begin, end);
  u->kernels->optimizer->sgd(&u->sgd, u->w + s.first, u->g + s.first, u->m ? u->m + s.first : NULL,
                             s.count);
}

#define SGD(X)             \
  X(size_t, length)        \
  X(Doubles, lr)           \
  X(Doubles, momentum)     \
  X(Doubles, weight_decay) \
  X(Doubles, nesterov)     \
  X(FloatsOut, value)      \
  X(Floats, grad)          \
  X(OptionalFloatsOut, velocity)
OPERATION(sgd, SGD) {
  Update update = {.kernels = call->kernels,
                   .length = args->length,
                   .w = BUFFER(value, args->length),
                   .g = BUFFER(grad, args->length),
                   .m = BUFFER(velocity, args->length),
                   .sgd = {.lr = (float)setting(call, args->lr),
                           .momentum = (float)setting(call, args->momentum),
                           .weight_decay = (float)setting(call, args->weight_decay),
                           .nesterov = setting(call, args->nesterov) != 0}};
  PARALLEL_LATER(call, strip_job(sgd_strips, &update, update.length, 6), Update);
}

static void adam_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Update *u = context;
  Span s = strip_span(u->length, begin, end);
  u->kernels->optimizer->adam(&u->adam, u->w + s.first, u->g + s.first, u->m + s.first,
                              u->v + s.first, s.count);
}

// Counts `steps` up.
#define ADAM(X)               \
  X(size_t, length)           \
  X(Doubles, lr)              \
  X(Doubles, beta1)           \
  X(Doubles, beta2)           \
  X(Doubles, eps)             \
  X(Doubles, weight_decay)    \
  X(Doubles, decoupled_decay) \
  X(FloatsOut, value)         \
  X(Floats, grad)             \
  X(FloatsOut, mean)          \
  X(FloatsOut, square)        \
  X(CountsOut, steps)
OPERATION(adam, ADAM) {
  const double lr = setting(call, args->lr), beta1 = setting(call, args->beta1),
               beta2 = setting(call, args->beta2), eps = setting(call, args->eps),
               weight_decay = setting(call, args->weight_decay),
               decoupled_decay = setting(call, args->decoupled_decay);
  Update update = {.kernels = call->kernels,
                   .length = args->length,
                   .w = BUFFER(value, args->length),
                   .g = BUFFER(grad, args->length),
                   .m = BUFFER(mean, args->length),
                   .v = BUFFER(square, args->length)};
  uint64_t *count = BUFFER(steps, 1);
  if (!running(call)) return;
  const double steps = (double)++*count;
  update.adam = (AdamStep){.step_size = (float)(lr / (1 - pow(beta1, steps))),
                           .rate1 = (float)(1 - beta1),
                           .rate2 = (float)(1 - beta2),
                           .correction2 = (float)(1 / sqrt(1 - pow(beta2, steps))),
                           .eps = (float)eps,
                           .weight_decay = (float)weight_decay,
                           .shrink = (float)(1 - lr * decoupled_decay)};
  PARALLEL_LATER(call, strip_job(adam_strips, &update, update.length, 12), Update);
}

typedef struct {
  const Kernels *kernels;
  size_t length;
  float a, b;
  const float *x;
  float *y;
} Blend;

static void blend_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Blend *job = context;
  Span s = strip_span(job->length, begin, end);
  job->kernels->optimizer->blend(job->a, job->x + s.first, job->b, job->y + s.first, s.count);
}

// y = a * x + b * y
#define BLEND(X)    \
  X(size_t, length) \
  X(Doubles, a)     \
  X(Doubles, b)     \
  X(Floats, x)      \
  X(FloatsOut, y)
OPERATION(blend, BLEND) {
  Blend job = {.kernels = call->kernels,
               .length = args->length,
               .a = (float)setting(call, args->a),
               .b = (float)setting(call, args->b),
               .x = BUFFER(x, args->length),
               .y = BUFFER(y, args->length)};
  PARALLEL_LATER(call, strip_job(blend_strips, &job, job.length, 4), Blend);
}

typedef struct {
  const Kernels *kernels;
  size_t length, piece;
  const float *x;
  double *sums;
} Squares;

static void square_pieces(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Squares *job = context;
  for (size_t piece = begin; piece < end; piece++) {
    Span s = nth_piece(job->length, job->piece, piece);
    job->sums[piece] = job->kernels->optimizer->sum_squares(job->x + s.first, s.count);
  }
}

// A sum for each piece of x.
#define SUM_SQUARES(X) \
  X(size_t, length)    \
  X(size_t, piece)     \
  X(Floats, x)         \
  X(DoublesOut, sums)
OPERATION(sum_squares, SUM_SQUARES) {
  if (!require(call, args->piece > 0 && args->piece <= SIZE_LIMIT)) return;
  const size_t pieces = divide_up(args->length, args->piece);
  Squares job = {call->kernels, args->length, args->piece, BUFFER(x, args->length),
                 BUFFER(sums, pieces)};
  const size_t cycles = 20 + size_min(args->piece, args->length) / 2;
  PARALLEL_LATER(call, ((Job){square_pieces, &job, pieces, cycles, 0}), Squares);
}

#define ADD_UP(X)   \
  X(size_t, length) \
  X(Doubles, terms) \
  X(DoublesOut, total)
OPERATION(add_up, ADD_UP) {
  const double *terms = BUFFER(terms, args->length);
  double *total = BUFFER(total, 1), sum = 0;
  if (!running(call)) return;
  for (size_t i = 0; i < args->length; i++) sum += terms[i];
  *total = sum;
}

// `squares` is the sum over all gradients, and `limit` bounds their norm.
#define CLIP(X)       \
  X(size_t, length)   \
  X(FloatsOut, grad)  \
  X(Doubles, squares) \
  X(Doubles, limit)
OPERATION(clip, CLIP) {
  float *grad = BUFFER(grad, args->length);
  const double factor = setting(call, args->limit) / (sqrt(setting(call, args->squares)) + 1e-6);
  Blend job = {call->kernels, args->length, (float)factor, 0, grad, grad};
  if (factor < 1) PARALLEL_LATER(call, strip_job(blend_strips, &job, job.length, 4), Blend);
}
