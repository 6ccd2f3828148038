// Nearest and bilinear resizing. Along each axis, a place of the result mixes neighbouring places
// of the source. So does the gradient, with the table transposed, and no two threads write one row.
#include "net/operations.h"
#include "resize/kernels.h"

typedef struct {
  size_t source, result;
  bool bilinear, align_corners;
} Stretch;

typedef struct {
  Mixture *mixtures;
  float *weights;
} Table;

// PyTorch's, which rounds the ratio to a float. A whole factor repeats each place exactly.
static size_t nearest_place(Stretch s, size_t place) {
  if (s.result % s.source == 0) return place / (s.result / s.source);
  return size_min((size_t)((float)place * ((float)s.source / (float)s.result)), s.source - 1);
}

static double position_of(Stretch s, size_t place) {
  if (!s.bilinear) return (double)nearest_place(s, place);
  if (s.align_corners)
    return (double)place * (double)(s.source - 1) / (double)size_max(s.result - 1, 1);
  const double centre = ((double)place + 0.5) * (double)s.source / (double)s.result - 0.5;
  return fmin(fmax(centre, 0), (double)(s.source - 1));
}

// A mixture of the forward pass has at most two terms.
static Table new_table(Call *call, Stretch s, size_t places) {
  const size_t floats = size_mul(places, sizeof(Mixture) / sizeof(float));
  Mixture *mixtures = (Mixture *)nnacl_scratch(call, floats);
  return (Table){mixtures, nnacl_scratch(call, size_mul(2, s.result))};
}

static const Mixture *forward_table(Call *call, Stretch s) {
  const Table table = new_table(call, s, s.result);
  for (size_t place = 0; running(call) && place < s.result; place++) {
    const double position = position_of(s, place);
    const size_t below = size_min((size_t)position, s.source - 1);
    float *weights = table.weights + 2 * place;
    weights[1] = (float)(position - (double)below);
    weights[0] = 1 - weights[1];
    const bool is_between = s.bilinear && below + 1 < s.source;
    table.mixtures[place] = (Mixture){below, 1 + is_between, weights};
  }
  return table.mixtures;
}

// Positions never fall, so the places that read one place of the source are neighbours.
static const Mixture *backward_table(Call *call, Stretch s) {
  const Mixture *forward = forward_table(call, s);
  Table table = new_table(call, s, s.source);
  for (size_t place = 0, first = 0; running(call) && place < s.source; place++) {
    while (first < s.result && forward[first].first + forward[first].count <= place) first++;
    size_t end = first;
    for (; end < s.result && forward[end].first <= place; end++)
      table.weights[end - first] = forward[end].weights[place - forward[end].first];
    table.mixtures[place] = (Mixture){end > first ? first : 0, end - first, table.weights};
    table.weights += end - first;
  }
  return table.mixtures;
}

typedef struct {
  const Kernels *kernels;
  size_t channels, from_h, from_w, to_h, to_w;
  const Mixture *down, *across;
  const float *from;
  float *to;
} Resizing;

static void resize_rows(const void *context, size_t begin, size_t end, float *workspace) {
  const Resizing *job = context;
  const size_t from_row = job->from_w * job->channels, to_row = job->to_w * job->channels;
  for (size_t line = begin; line < end; line++) {
    const float *image = job->from + line / job->to_h * job->from_h * from_row;
    job->kernels->resize->mix(job->down + line % job->to_h, 1, image, workspace, from_row);
    job->kernels->resize->mix(job->across, job->to_w, workspace, job->to + line * to_row,
                              job->channels);
  }
}

#define RESIZING(X)   \
  X(size_t, batch)    \
  X(size_t, channels) \
  X(size_t, in_h)     \
  X(size_t, in_w)     \
  X(size_t, out_h)    \
  X(size_t, out_w)    \
  X(Flag, bilinear)   \
  X(Flag, align_corners)

typedef struct {
  RESIZING(DECLARE_ARGUMENT)
} ResizeSettings;

static void resize_images(Call *call, ResizeSettings s, bool backward, Floats from, FloatsOut to) {
  Resizing job =
      backward ? (Resizing){.from_h = s.out_h, .from_w = s.out_w, .to_h = s.in_h, .to_w = s.in_w}
               : (Resizing){.from_h = s.in_h, .from_w = s.in_w, .to_h = s.out_h, .to_w = s.out_w};
  require(call, s.in_h && s.in_w && s.out_h && s.out_w &&
                    from.length == size_mul4(s.batch, job.from_h, job.from_w, s.channels) &&
                    to.length == size_mul4(s.batch, job.to_h, job.to_w, s.channels));
  if (call->status != NNACL_OK || to.length == 0) return;
  const Mixture *(*const table)(Call *, Stretch) = backward ? backward_table : forward_table;
  job.down = table(call, (Stretch){s.in_h, s.out_h, s.bilinear, s.align_corners});
  job.across = table(call, (Stretch){s.in_w, s.out_w, s.bilinear, s.align_corners});
  job.kernels = call->kernels, job.channels = s.channels, job.from = from.data, job.to = to.data;
  const size_t rows = s.batch * job.to_h;
  const size_t cycles = (from.length + to.length) / rows / 4 + 4 * job.to_w;
  nnacl_parallel(call, (Job){resize_rows, &job, rows, cycles, job.from_w * s.channels});
}

#define RESIZE(X) \
  RESIZING(X)     \
  X(Floats, x)    \
  X(FloatsOut, y)
OPERATION(resize, RESIZE) {
  resize_images(call, GATHER(ResizeSettings, RESIZING), false, args->x, args->y);
}

#define RESIZE_GRAD(X) \
  RESIZING(X)          \
  X(Floats, dy)        \
  X(FloatsOut, dx)
OPERATION(resize_grad, RESIZE_GRAD) {
  resize_images(call, GATHER(ResizeSettings, RESIZING), true, args->dy, args->dx);
}
