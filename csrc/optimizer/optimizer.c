// Updates of one parameter array. Settings are read from a buffer of doubles at each run, since
// they change between steps. The one dim of every operation here is the array's length.
#include <string.h>

#include "net/operations.h"
#include "optimizer/kernels.h"

enum { SQUARES_PIECE = 4096 };

typedef struct {
  const Kernels *kernels;
  size_t length;
  const float *g;
  float *w, *m, *v;
  SgdStep sgd;
  AdamStep adam;
} Update;

// The first three buffers are settings, w and g. Returns whether to go on.
static bool update_arguments(Call *call, const Arguments *args, Update *update, void *settings,
                             size_t bytes) {
  const float *stored = input(call, &args->buffers[0], bytes / sizeof(float));
  update->kernels = call->kernels;
  update->length = args->dims[0];
  update->w = output(call, &args->buffers[1], update->length);
  update->g = input(call, &args->buffers[2], update->length);
  if (running(call)) memcpy(settings, stored, bytes);
  return running(call);
}

static void sgd_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Update *u = context;
  Span s = strip_span(u->length, begin, end);
  u->kernels->optimizer->sgd(&u->sgd, u->w + s.first, u->g + s.first, u->m ? u->m + s.first : NULL,
                             s.count);
}

// settings, w, g, velocity?
void nnacl_op_sgd(Call *call, const Arguments *args) {
  struct {
    double lr, momentum, weight_decay, nesterov;
  } s;
  Update update = {.m = optional_output(call, &args->buffers[3], args->dims[0])};
  if (!update_arguments(call, args, &update, &s, sizeof s)) return;
  update.sgd = (SgdStep){(float)s.lr, (float)s.momentum, (float)s.weight_decay, s.nesterov != 0};
  nnacl_parallel(call, strip_job(sgd_strips, &update, update.length, 6));
}

static void adam_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Update *u = context;
  Span s = strip_span(u->length, begin, end);
  u->kernels->optimizer->adam(&u->adam, u->w + s.first, u->g + s.first, u->m + s.first,
                              u->v + s.first, s.count);
}

// settings, w, g, m, v, steps (an int64, which this counts up)
void nnacl_op_adam(Call *call, const Arguments *args) {
  struct {
    double lr, beta1, beta2, eps, weight_decay, decoupled_decay;
  } s;
  uint64_t steps;
  Update update = {.m = output(call, &args->buffers[3], args->dims[0]),
                   .v = output(call, &args->buffers[4], args->dims[0])};
  float *stored_steps = output(call, &args->buffers[5], sizeof steps / sizeof(float));
  if (!update_arguments(call, args, &update, &s, sizeof s)) return;
  memcpy(&steps, stored_steps, sizeof steps);
  steps++;
  memcpy(stored_steps, &steps, sizeof steps);
  update.adam = (AdamStep){.step_size = (float)(s.lr / (1 - pow(s.beta1, (double)steps))),
                           .rate1 = (float)(1 - s.beta1),
                           .rate2 = (float)(1 - s.beta2),
                           .correction2 = (float)(1 / sqrt(1 - pow(s.beta2, (double)steps))),
                           .eps = (float)s.eps,
                           .weight_decay = (float)s.weight_decay,
                           .shrink = (float)(1 - s.lr * s.decoupled_decay)};
  nnacl_parallel(call, strip_job(adam_strips, &update, update.length, 12));
}

typedef struct {
  const Kernels *kernels;
  size_t length;
  const float *x, *factors;
  float *y;
} Blend;

static void blend_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Blend *job = context;
  Span s = strip_span(job->length, begin, end);
  job->kernels->optimizer->blend(job->factors[0], job->x + s.first, job->factors[1],
                                 job->y + s.first, s.count);
}

// x, (a, b), y: y = a * x + b * y
void nnacl_op_blend(Call *call, const Arguments *args) {
  size_t length = args->dims[0];
  Blend job = {call->kernels, length, input(call, &args->buffers[0], length),
               input(call, &args->buffers[1], 2), output(call, &args->buffers[2], length)};
  nnacl_parallel(call, strip_job(blend_strips, &job, length, 4));
}

typedef struct {
  const Kernels *kernels;
  size_t length;
  const float *x;
  double *sums;
} Squares;

static void square_pieces(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Squares *job = context;
  for (size_t piece = begin; piece < end; piece++) {
    Span s = nth_piece(job->length, SQUARES_PIECE, piece);
    job->sums[piece] = job->kernels->optimizer->sum_squares(job->x + s.first, s.count);
  }
}

// x, total (a double, which this adds to)
void nnacl_op_sum_squares(Call *call, const Arguments *args) {
  size_t length = args->dims[0], pieces = divide_up(length, SQUARES_PIECE);
  float *stored = output(call, &args->buffers[1], FLOATS_PER_DOUBLE);
  Squares job = {call->kernels, length, input(call, &args->buffers[0], length),
                 (double *)nnacl_scratch(call, pieces * FLOATS_PER_DOUBLE)};
  nnacl_parallel(call, (Job){square_pieces, &job, pieces, SQUARES_PIECE / 2, 0});
  if (!running(call)) return;
  double total = stored_double(stored);
  for (size_t piece = 0; piece < pieces; piece++) total += job.sums[piece];
  memcpy(stored, &total, sizeof total);
}

// g, the sum of all gradients' squares, the limit on their norm (doubles)
void nnacl_op_clip(Call *call, const Arguments *args) {
  size_t length = args->dims[0];
  float *g = output(call, &args->buffers[0], length);
  const float *squares = input(call, &args->buffers[1], FLOATS_PER_DOUBLE),
              *limit = input(call, &args->buffers[2], FLOATS_PER_DOUBLE);
  if (!running(call)) return;
  double factor = stored_double(limit) / (sqrt(stored_double(squares)) + 1e-6);
  Blend job = {call->kernels, length, g, (float[]){(float)factor, 0}, g};
  if (factor < 1) nnacl_parallel(call, strip_job(blend_strips, &job, length, 4));
}
