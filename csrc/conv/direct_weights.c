// The direct weight gradient: the forward product with its two offset tables exchanged. Taps and
// input channels are the rows, and pixels the depth.
#include "base/split.h"
#include "conv/conv.h"
#include "sweep/patch.h"

enum {
  BLOCK_FLOATS = 8192,  // of x and dy together
  FEWEST_PIXELS = 192,
  MOST_PIXELS = 384,
  CHUNK_PIXELS = 256,   // at least, or adding the chunks would cost too much
  TILE_FLOATS = 65536,  // of dw, which stays in the second-level cache while the pixels go by
  MOST_COLUMNS = 256,
  ROW_MULTIPLE = 12,
};

typedef struct {
  const Kernels *kernels;
  Sweep sweep, dy;  // the second reads dy, pixel by pixel
  WeightsGradData data;
  Blocking blocking;
  size_t rows, columns;  // of one group
  size_t group_piece, group_pieces, chunks;
  Split split;
  size_t patch_at, dy_at, packed_at, a_rows_at, c_rows_at, a_steps_at;
} DirectWeights;

// Where the block's pixels follow on, dy serves as it lies or is packed in one go; else row by row.
static void supply_dy(const DirectWeights *job, const Block *block, Span channels, float *workspace,
                      Product *product) {
  const Patch dy =
      nnacl_patch(job->kernels, &job->dy, block, job->data.dy, channels, workspace + job->dy_at);
  const Axis *h = &job->sweep.h, *w = &job->sweep.w;
  const size_t run =
      h->count == h->dest && w->count == w->dest ? block->pixels : block->columns.count;
  if (run == block->pixels && dy.pixel <= job->kernels->panel &&
      serves_unpacked(job->kernels, &dy, channels.count)) {
    product->b = dy.data, product->b_down = dy.pixel;
    return;
  }
  product->b = workspace + job->packed_at;
  for (size_t pixel = 0, line = 0; pixel < block->pixels; pixel += run, line++) {
    const float *first =
        dy.data + line / block->rows.count * dy.image + line % block->rows.count * dy.row;
    job->kernels->matmul->pack(&(Packing){first, workspace + job->packed_at, dy.pixel, pixel, run,
                                          block->pixels, channels.count});
  }
}

static void sum_tile(const DirectWeights *job, size_t chunk, Span groups, Span rows, Span columns,
                     float *workspace) {
  const Sweep *s = &job->sweep;
  size_t channels = s->source_c / s->groups;
  size_t *a_rows = (size_t *)(workspace + job->a_rows_at),
         *c_rows = (size_t *)(workspace + job->c_rows_at);
  size_t *a_steps = (size_t *)(workspace + job->a_steps_at);
  float *dw = job->data.dw + chunk * job->rows * s->dest_c;
  strided_offsets(rows.first * s->dest_c, s->dest_c, rows.count, c_rows);
  Span blocks = nth_mixed_share(job->blocking.blocks, job->chunks, chunk);
  for (size_t i = 0; i < blocks.count; i++) {
    Block block = nnacl_nth_block(&job->blocking, blocks.first + i);
    Patch patch = nnacl_patch(job->kernels, s, &block, job->data.x,
                              (Span){groups.first * channels, groups.count * channels},
                              workspace + job->patch_at);
    nnacl_tap_offsets(s, &patch, rows, a_rows);
    nnacl_window_offsets(s, &block, &patch, a_steps);
    Upcoming next_x = {0}, next_dy = {0};
    if (i + 1 < blocks.count && job->group_pieces == 1) {
      if (2 * rows.count > channels)
        next_x = nnacl_upcoming_source(s, &job->blocking, blocks.first + i + 1, job->data.x);
      if (job->split.columns.pieces == 1)
        next_dy = nnacl_upcoming_dest(s, &job->blocking, blocks.first + i + 1, job->data.dy);
    }
    for (size_t g = 0; g < groups.count; g++) {
      size_t channel = (groups.first + g) * job->columns + columns.first;
      Epilogue add_to_earlier = {NULL, i > 0 ? dw + channel : NULL, NO_CLAMP};
      Product product = {
          patch.data + g * channels,
          NULL,
          dw + channel,
          a_rows,
          a_steps,
          c_rows,
          rows.count,
          block.pixels,
          columns.count,
          add_to_earlier,
          {upcoming_share(next_x, groups.count, g), upcoming_share(next_dy, groups.count, g)},
          0,
          false};
      supply_dy(job, &block, (Span){channel, columns.count}, workspace, &product);
      job->kernels->matmul->multiply(&product);
    }
  }
}

static void sum_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const DirectWeights *job = context;
  for (size_t task = begin; task < end; task++) {
    const Part part = nth_part(&job->split, task);
    sum_tile(job, part.grid / job->group_pieces,
             nth_piece(job->sweep.groups, job->group_piece, part.grid % job->group_pieces),
             part.rows, part.columns, workspace);
  }
}

// The chunks settle the order of the sums, so they look at nothing but the shapes.
static Work cut_into_chunks(const Call *call, DirectWeights *job) {
  const Sweep *s = &job->sweep;
  const size_t panel = job->kernels->panel;
  job->blocking = nnacl_round_blocking(
      s, size_clamp(BLOCK_FLOATS / (s->source_c + s->dest_c), FEWEST_PIXELS, MOST_PIXELS));
  const size_t columns = even_piece(job->columns, MOST_COLUMNS, panel);
  const size_t rows = even_piece(job->rows, TILE_FLOATS / columns, ROW_MULTIPLE);
  job->group_piece = even_piece(s->groups, divide_up(TILE_FLOATS, job->rows * job->columns), 1);
  const size_t tiles = divide_up(s->groups, job->group_piece) * divide_up(job->columns, columns) *
                       divide_up(job->rows, rows);
  job->chunks = nnacl_pixel_chunks(tiles, job->blocking.blocks, sweep_pixels(s) / CHUNK_PIXELS);
  // Groups share nothing, so threads take those first.
  job->group_piece =
      size_min(job->group_piece, divide_up(s->groups, divide_up(call_threads(call), job->chunks)));
  job->group_pieces = divide_up(s->groups, job->group_piece);

  const double pixels = (double)(job->group_piece * (sweep_pixels(s) / job->chunks + 8));
  const double blocks = (double)job->blocking.blocks / (double)job->chunks;
  const size_t copied = nnacl_patch_floats(s, &job->blocking, s->source_c / job->group_pieces);
  return (Work){job->chunks * job->group_pieces,
                {job->rows, rows, ROW_MULTIPLE, pixels / 8},
                {job->columns, columns, panel, pixels / 3},
                pixels / 2 / (double)job->kernels->lanes,
                300 + 4 * pixels + blocks * (double)copied / 4};
}

static Axis over_results(const Axis *axis) {
  Axis results = forward_axis(axis->dest, axis->count, 1, 1, 1, 0);
  results.origin = (ptrdiff_t)axis->dest_first;
  return results;
}

static Sweep over_dy(const Sweep *s) {
  return (Sweep){.batch = s->batch,
                 .source_c = s->dest_c,
                 .h = over_results(&s->h),
                 .w = over_results(&s->w),
                 .source_pool = s->dest_pool};
}

void nnacl_direct_grad_weights(Call *call, const Sweep *s, WeightsGradData data) {
  DirectWeights job = {.kernels = call->kernels,
                       .sweep = *s,
                       .dy = over_dy(s),
                       .data = data,
                       .rows = sweep_depth(s),
                       .columns = s->dest_c / s->groups};
  const Work work = cut_into_chunks(call, &job);
  job.split = nnacl_split(call, work);
  job.data.dw = nnacl_chunk_gradients(call, s, job.chunks, data.dw);
  size_t workspace = 0;
  job.patch_at = workspace_floats(
      &workspace,
      nnacl_patch_floats(s, &job.blocking, job.group_piece * (s->source_c / s->groups)));
  job.dy_at =
      workspace_floats(&workspace, nnacl_patch_floats(&job.dy, &job.blocking, work.columns.most));
  job.packed_at = workspace_floats(&workspace, job.blocking.pixels * work.columns.most);
  job.a_rows_at = workspace_table(&workspace, work.rows.most);
  job.c_rows_at = workspace_table(&workspace, work.rows.most);
  job.a_steps_at = workspace_table(&workspace, job.blocking.pixels);
  nnacl_parallel(call, split_job(sum_tasks, &job, &job.split, workspace));
  nnacl_add_chunk_gradients(call, s, job.chunks, job.data.dw, data.dw, NO_PARTIALS);
}
