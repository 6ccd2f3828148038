// A 1x1 convolution's whole backward pass, in one trip over its pixels. Each block of x and dy
// serves both products from the cache, and the next is fetched while they run.
#include "conv/conv.h"
#include "copy/kernels.h"
#include "sweep/blockwise.h"
#include "sweep/patch.h"

enum {
  BLOCK_FLOATS = 12288,  // of x and dy together
  FEWEST_PIXELS = 48,
  MOST_PIXELS = 192,
  CHUNK_PIXELS = 128,  // at least, or adding the chunks would cost too much
};
static const double WORTH_TRANSPOSING = 1.15;

typedef struct {
  const Kernels *kernels;
  Sweep forward, backward;
  Blocking blocking;
  const float *packed_weights;
  bool transposes;  // dw is summed in the workspace, with x's channels across the lanes
  size_t x_at, dy_at, dw_at, packed_at, steps_at, a_rows_at, c_rows_at;
} PointwiseBackward;

static const size_t *table(float *workspace, size_t at, size_t stride, size_t count) {
  strided_offsets(0, stride, count, (size_t *)(workspace + at));
  return (size_t *)(workspace + at);
}

static float *dw_of(const PointwiseBackward *job, const BackwardTask *task) {
  return task->data.dw + task->x.first * job->forward.dest_c + task->dy.first;
}

static void add_to_dw(const PointwiseBackward *job, const BackwardTask *task, const Block *block,
                      Patch dy, Product product, float *workspace) {
  const Sweep *s = &job->forward;
  const Patch x = nnacl_patch(job->kernels, s, block, task->data.x, task->x, workspace + job->x_at);
  const Patch a = job->transposes ? dy : x, b = job->transposes ? x : dy;
  product.rows = job->transposes ? task->dy.count : task->x.count;
  product.columns = job->transposes ? task->x.count : task->dy.count;
  product.a = a.data, product.depth = block->pixels;
  if (serves_unpacked(job->kernels, &b, product.columns)) {
    product.b = b.data, product.b_down = b.pixel;
  } else {
    float *packed = workspace + job->packed_at;
    job->kernels->matmul->pack(
        &(Packing){b.data, packed, b.pixel, 0, block->pixels, block->pixels, product.columns});
    product.b = packed;
  }
  product.c = job->transposes ? workspace + job->dw_at : dw_of(job, task);
  product.a_rows = table(workspace, job->a_rows_at, 1, product.rows);
  product.a_steps = table(workspace, job->steps_at, a.pixel, product.depth);
  product.c_rows =
      table(workspace, job->c_rows_at, job->transposes ? product.columns : s->dest_c, product.rows);
  product.epilogue = (Epilogue){NULL, task->adds ? product.c : NULL, NO_CLAMP};
  job->kernels->matmul->multiply(&product);
}

static void store_transposed_dw(const void *context, const BackwardTask *task, float *workspace) {
  const PointwiseBackward *job = context;
  const ptrdiff_t rows = (ptrdiff_t)task->x.count;
  job->kernels->copy->transpose(&(MatrixCopy){workspace + job->dw_at, dw_of(job, task), rows,
                                              (ptrdiff_t)task->dy.count, 1, rows,
                                              (ptrdiff_t)job->forward.dest_c, 1});
}

static void store_dx(const PointwiseBackward *job, const BackwardTask *task, const Block *block,
                     Patch dy, Product product, float *workspace) {
  const Sweep *s = &job->forward;
  const size_t at = block->columns.first * s->source_c + task->x.first;
  product.rows = block->pixels, product.depth = s->dest_c, product.columns = task->x.count;
  product.a = dy.data, product.b = job->packed_weights + task->x.first * s->dest_c;
  product.c = task->data.dx + at;
  product.pairs_steps = may_pair_steps(s->dest_c, s->dest_c, s->source_c);
  product.a_rows = table(workspace, job->a_rows_at, dy.pixel, product.rows);
  product.a_steps = table(workspace, job->steps_at, 1, product.depth);
  product.c_rows = table(workspace, job->c_rows_at, s->source_c, product.rows);
  product.epilogue = epilogue_at((Epilogue){NULL, task->data.addend, NO_CLAMP}, 0, at);
  job->kernels->matmul->multiply(&product);
  nnacl_take_norm_sums(job->kernels, s, task, block->columns);
}

static void run_block(const void *context, const BackwardTask *task, size_t index,
                      float *workspace) {
  const PointwiseBackward *job = context;
  const Sweep *s = &job->forward, *back = &job->backward;
  const BackwardData *data = &task->data;
  const Blocking *blocking = &job->blocking;
  const Block block = nnacl_nth_block(blocking, index);
  const Patch dy =
      nnacl_patch(job->kernels, back, &block, data->dy, task->dy, workspace + job->dy_at);
  Product for_dw = {0}, for_dx = {0};
  if (data->dx && data->dw && task->x.count == s->source_c) {
    for_dw.upcoming[0] = nnacl_upcoming_dest(back, blocking, index, data->dx);
    for_dw.upcoming[1] = nnacl_upcoming_dest(s, blocking, index + 1, data->dy);
    for_dx.upcoming[0] = nnacl_upcoming_dest(back, blocking, index + 1, data->x);
    if (data->dy_norm)
      for_dx.upcoming[1] = nnacl_upcoming_dest(s, blocking, index + 1, data->dy_norm->x);
  }
  if (data->dw) add_to_dw(job, task, &block, dy, for_dw, workspace);
  if (data->dx) store_dx(job, task, &block, dy, for_dx, workspace);
}

// Of the FMA's peak, with this many columns. A tile of one vector waits for its loads.
static double share_of_peak(size_t columns, size_t lanes) {
  return (double)columns / (double)round_up(columns, lanes) * (columns <= lanes ? 0.75 : 1);
}

void nnacl_pointwise_backward(Call *call, const Sweep *s, BackwardData data) {
  const size_t in = s->source_c, out = s->dest_c, panel = call->kernels->panel;
  PointwiseBackward job = {
      .kernels = call->kernels, .forward = *s, .backward = sweep_phase(s, 0, 0)};
  job.backward.source_norm_grad = data.dy_norm;
  job.blocking =
      nnacl_round_blocking(s, size_clamp(BLOCK_FLOATS / (in + out), FEWEST_PIXELS, MOST_PIXELS));
  job.packed_weights = nnacl_packed_weights(call, &job.backward, data.weights, out);
  const size_t pixels = job.blocking.pixels, blocks = job.blocking.blocks;
  const size_t longest = size_max(pixels, size_max(in, out));
  size_t workspace = 0;
  job.x_at = workspace_floats(&workspace, nnacl_patch_floats(s, &job.blocking, in));
  job.dy_at = workspace_floats(&workspace, nnacl_patch_floats(&job.backward, &job.blocking, out));
  const size_t lanes = call->kernels->lanes;
  job.transposes = share_of_peak(in, lanes) > WORTH_TRANSPOSING * share_of_peak(out, lanes);
  job.dw_at = workspace_floats(&workspace, job.transposes ? weights_length(s) : 0);
  job.packed_at =
      workspace_floats(&workspace, size_mul(pixels, round_up(job.transposes ? in : out, lanes)));
  job.a_rows_at = workspace_table(&workspace, longest);
  job.c_rows_at = workspace_table(&workspace, longest);
  job.steps_at = workspace_table(&workspace, longest);
  const double reading = (double)pixels / 2;
  // Each task that shares a block gathers all its dy, and none of them can fetch ahead.
  const double gathering = 3 * reading;
  const Blockwise pass = {.run_block = run_block,
                          .store_dw = job.transposes ? store_transposed_dw : NULL,
                          .context = &job,
                          .groups = 1,
                          .blocks = blocks,
                          .chunks = nnacl_pixel_chunks(1, blocks, sweep_pixels(s) / CHUNK_PIXELS),
                          .workspace = workspace,
                          .x = {in, in, panel, reading},
                          .dy = {out, out, panel, gathering},
                          .product_cycles = reading / (double)lanes,
                          .dx_cycles = reading};
  nnacl_blockwise_backward(call, s, &pass, data);
}
