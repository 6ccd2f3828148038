#include "copy/copy.h"

#include <string.h>

#include "net/operations.h"

typedef struct {
  const float *source;
  float *destination;
  size_t length;
} Copy;

static void copy_strips(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Copy *job = context;
  Span s = strip_span(job->length, begin, end);
  if (job->source) {
    memcpy(job->destination + s.first, job->source + s.first, s.count * sizeof(float));
  } else {
    memset(job->destination + s.first, 0, s.count * sizeof(float));
  }
}

void nnacl_copy(Call *call, const float *source, float *destination, size_t length) {
  Copy job = {source, destination, length};
  if (source != destination) nnacl_parallel(call, strip_job(copy_strips, &job, length, 2));
}

// length; y
void nnacl_op_zero(Call *call, const Arguments *args) {
  nnacl_copy(call, NULL, output(call, &args->buffers[0], args->dims[0]), args->dims[0]);
}

// length; x, y
void nnacl_op_copy(Call *call, const Arguments *args) {
  size_t length = args->dims[0];
  nnacl_copy(call, input(call, &args->buffers[0], length), output(call, &args->buffers[1], length),
             length);
}

// Where a window lies in each of a stack of matrices.
typedef struct {
  size_t height, width, top, left;
} Frame;

typedef struct {
  const float *source;
  float *destination;
  size_t height, width;
  Frame from, to;
} WindowCopy;

static size_t frame_row(const Frame *frame, size_t matrix, size_t row) {
  return (matrix * frame->height + frame->top + row) * frame->width + frame->left;
}

static void copy_window_rows(const void *context, size_t begin, size_t end,
                             float *workspace UNUSED) {
  const WindowCopy *job = context;
  size_t matrix = begin / job->height, row = begin % job->height;
  for (size_t i = begin; i < end; i++) {
    memcpy(job->destination + frame_row(&job->to, matrix, row),
           job->source + frame_row(&job->from, matrix, row), job->width * sizeof(float));
    if (++row == job->height) row = 0, matrix++;
  }
}

static Frame frame_argument(Call *call, const size_t *dims, size_t height, size_t width) {
  Frame frame = {dims[0], dims[1], dims[2], dims[3]};
  require(call, size_add(frame.top, height) <= frame.height &&
                    size_add(frame.left, width) <= frame.width);
  return frame;
}

// matrices, height, width, the frame of x, the frame of y; x, y
void nnacl_op_copy_window(Call *call, const Arguments *args) {
  size_t matrices = args->dims[0], height = args->dims[1], width = args->dims[2];
  Frame from = frame_argument(call, args->dims + 3, height, width);
  Frame to = frame_argument(call, args->dims + 7, height, width);
  WindowCopy job = {input(call, &args->buffers[0], size_mul3(matrices, from.height, from.width)),
                    output(call, &args->buffers[1], size_mul3(matrices, to.height, to.width)),
                    height,
                    width,
                    from,
                    to};
  nnacl_parallel(call, (Job){copy_window_rows, &job, matrices * height, 10 + width / 4, 0});
}
