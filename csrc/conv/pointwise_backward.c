// A 1x1 convolution's whole backward pass, in one trip over its pixels. Each block of x and dy
// serves both products from the cache, and the next is fetched while they run.
#include <string.h>

#include "conv/patch.h"

enum {
  BLOCK_FLOATS = 12288,  // of x and dy together
  FEWEST_PIXELS = 48,
  MOST_PIXELS = 192,
  CHUNK_PIXELS = 128,  // at least, or adding the chunks would cost too much
};

typedef struct {
  const Kernels *kernels;
  Sweep forward, backward;
  BackwardData data;
  Blocking blocking;
  size_t chunks;
  float *packed_weights;
  size_t x_at, dy_at, packed_at, x_rows_at, dy_rows_at, steps_at;
} PointwiseBackward;

static void run_block(const PointwiseBackward *job, size_t index, BackwardData data,
                      float *workspace) {
  const Kernels *kernels = job->kernels;
  const Sweep *s = &job->forward, *back = &job->backward;
  const Blocking *blocking = &job->blocking;
  const Block block = nnacl_nth_block(s, blocking, index);
  const size_t in = s->source_c, out = s->dest_c, at = block.columns.first * in;
  const size_t *x_rows = (size_t *)(workspace + job->x_rows_at),
               *dy_rows = (size_t *)(workspace + job->dy_rows_at),
               *steps = (size_t *)(workspace + job->steps_at);
  float *packed = workspace + job->packed_at;
  Patch x = nnacl_patch(kernels, s, &block, data.x, (Span){0, in}, workspace + job->x_at);
  Patch dy = nnacl_patch(kernels, back, &block, data.dy, (Span){0, out}, workspace + job->dy_at);
  kernels->matmul->pack(&(Packing){dy.data, packed, out, 0, block.pixels, block.pixels, out});
  kernels->matmul->multiply(&(Product){x.data,
                                       packed,
                                       data.dw,
                                       steps,
                                       x_rows,
                                       dy_rows,
                                       in,
                                       block.pixels,
                                       out,
                                       {NULL, data.dw, NO_CLAMP},
                                       {nnacl_upcoming_dest(back, blocking, index, data.dx),
                                        nnacl_upcoming_dest(s, blocking, index + 1, data.dy)}});
  Upcoming norm_input = {0};
  if (data.dy_norm) norm_input = nnacl_upcoming_dest(s, blocking, index + 1, data.dy_norm->x);
  kernels->matmul->multiply(
      &(Product){dy.data,
                 job->packed_weights,
                 data.dx + at,
                 dy_rows,
                 steps,
                 x_rows,
                 block.pixels,
                 out,
                 in,
                 epilogue_at((Epilogue){NULL, data.addend, NO_CLAMP}, 0, at),
                 {nnacl_upcoming_dest(back, blocking, index + 1, data.x), norm_input}});
  if (data.norm_sums) {
    kernels->norm->mask_and_sum(s->source_norm, data.x + at, data.dx + at, block.pixels, in,
                                data.norm_sums);
  }
}

static void run_chunks(const void *context, size_t begin, size_t end, float *workspace) {
  const PointwiseBackward *job = context;
  const size_t in = job->forward.source_c, out = job->forward.dest_c, pixels = job->blocking.pixels;
  strided_offsets(0, in, pixels, (size_t *)(workspace + job->x_rows_at));
  strided_offsets(0, out, size_max(pixels, in), (size_t *)(workspace + job->dy_rows_at));
  strided_offsets(0, 1, size_max(in, out), (size_t *)(workspace + job->steps_at));
  for (size_t chunk = begin; chunk < end; chunk++) {
    BackwardData data = nnacl_backward_chunk(&job->forward, job->data, chunk);
    memset(data.dw, 0, weights_length(&job->forward) * sizeof(float));
    Span blocks = nth_share(job->blocking.blocks, job->chunks, chunk);
    for (size_t i = 0; i < blocks.count; i++) run_block(job, blocks.first + i, data, workspace);
  }
}

void nnacl_pointwise_backward(Call *call, const Sweep *s, BackwardData data) {
  const size_t in = s->source_c, out = s->dest_c;
  PointwiseBackward job = {
      .kernels = call->kernels, .forward = *s, .backward = sweep_phase(s, 0, 0)};
  job.backward.source_norm_grad = data.dy_norm;
  job.blocking =
      nnacl_blocking(s, size_clamp(BLOCK_FLOATS / (in + out), FEWEST_PIXELS, MOST_PIXELS));
  job.chunks = nnacl_pixel_chunks(1, size_min(job.blocking.blocks, sweep_pixels(s) / CHUNK_PIXELS));
  job.data = nnacl_backward_chunks(call, s, job.chunks, data);
  job.packed_weights = nnacl_scratch(call, size_mul(out, round_up(in, call->kernels->lanes)));
  if (running(call)) {
    nnacl_pack_weights(call->kernels, &job.backward, data.weights, 0, (Span){0, out}, (Span){0, in},
                       job.packed_weights);
  }
  size_t pixels = job.blocking.pixels, workspace = 0;
  job.x_at = workspace_floats(&workspace, nnacl_patch_floats(s, &job.blocking, in));
  job.dy_at = workspace_floats(&workspace, nnacl_patch_floats(&job.backward, &job.blocking, out));
  job.packed_at =
      workspace_floats(&workspace, size_mul(pixels, round_up(out, call->kernels->lanes)));
  job.x_rows_at = workspace_table(&workspace, pixels);
  job.dy_rows_at = workspace_table(&workspace, size_max(pixels, in));
  job.steps_at = workspace_table(&workspace, size_max(in, out));
  size_t cycles = size_mul3(sweep_pixels(s) / job.chunks, in + 8, out + 8) / 8;
  nnacl_parallel(call, (Job){run_chunks, &job, job.chunks, cycles, workspace});
  nnacl_add_backward_chunks(call, s, job.chunks, job.data, data);
}
