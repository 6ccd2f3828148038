// The direct weight gradient: the forward product with its two offset tables exchanged. Taps and
// input channels are the rows, and pixels the depth.
#include "conv/patch.h"

enum {
  BLOCK_FLOATS = 8192,  // of x and dy together
  FEWEST_PIXELS = 192,
  MOST_PIXELS = 384,
  CHUNK_PIXELS = 256,   // at least, or adding the chunks would cost too much
  TILE_FLOATS = 65536,  // of dw, which stays in the second-level cache while the pixels go by
  MOST_COLUMNS = 256,
  FEWEST_COLUMNS = 64,
  FEWEST_ROWS = 96,
  ROW_MULTIPLE = 24,
};

typedef struct {
  const Kernels *kernels;
  Sweep sweep;
  WeightsGradData data;
  Blocking blocking;
  size_t rows, columns;  // of one group
  size_t row_piece, column_piece, group_piece;
  size_t row_pieces, column_pieces, group_pieces, chunks;
  size_t patch_at, packed_at, a_rows_at, c_rows_at, a_steps_at;
} DirectWeights;

static void sum_tile(const DirectWeights *job, size_t chunk, Span groups, Span rows, Span columns,
                     float *workspace) {
  const Sweep *s = &job->sweep;
  size_t channels = s->source_c / s->groups;
  size_t *a_rows = (size_t *)(workspace + job->a_rows_at),
         *c_rows = (size_t *)(workspace + job->c_rows_at);
  size_t *a_steps = (size_t *)(workspace + job->a_steps_at);
  float *packed = workspace + job->packed_at, *dw = job->data.dw + chunk * job->rows * s->dest_c;
  strided_offsets(rows.first * s->dest_c, s->dest_c, rows.count, c_rows);
  Span blocks = nth_share(job->blocking.blocks, job->chunks, chunk);
  for (size_t i = 0; i < blocks.count; i++) {
    Block block = nnacl_nth_block(s, &job->blocking, blocks.first + i);
    Patch patch = nnacl_patch(job->kernels, s, &block, job->data.x,
                              (Span){groups.first * channels, groups.count * channels},
                              workspace + job->patch_at);
    nnacl_tap_offsets(s, &patch, rows, a_rows);
    nnacl_window_offsets(s, &block, &patch, a_steps);
    const float *dy = job->data.dy + block_dest_offset(s, &block);
    Upcoming next_x = {0}, next_dy = {0};
    if (i + 1 < blocks.count && job->group_pieces == 1) {
      if (2 * rows.count > channels)
        next_x = nnacl_upcoming_source(s, &job->blocking, blocks.first + i + 1, job->data.x);
      if (job->column_pieces == 1)
        next_dy = nnacl_upcoming_dest(s, &job->blocking, blocks.first + i + 1, job->data.dy);
    }
    for (size_t g = 0; g < groups.count; g++) {
      size_t channel = (groups.first + g) * job->columns + columns.first;
      job->kernels->matmul->pack(&(Packing){dy + channel, packed, s->dest_c, 0, block.pixels,
                                            block.pixels, columns.count});
      Epilogue add_to_earlier = {NULL, i > 0 ? dw + channel : NULL, NO_CLAMP};
      job->kernels->matmul->multiply(&(Product){
          patch.data + g * channels,
          packed,
          dw + channel,
          a_rows,
          a_steps,
          c_rows,
          rows.count,
          block.pixels,
          columns.count,
          add_to_earlier,
          {upcoming_share(next_x, groups.count, g), upcoming_share(next_dy, groups.count, g)}});
    }
  }
}

static void sum_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const DirectWeights *job = context;
  for (size_t task = begin; task < end; task++) {
    size_t row = task / job->column_pieces, group = row / job->row_pieces;
    sum_tile(job, group / job->group_pieces,
             nth_piece(job->sweep.groups, job->group_piece, group % job->group_pieces),
             nth_piece(job->rows, job->row_piece, row % job->row_pieces),
             nth_piece(job->columns, job->column_piece, task % job->column_pieces), workspace);
  }
}

static void cut_into_tasks(DirectWeights *job, size_t tasks) {
  const Sweep *s = &job->sweep;
  job->blocking = nnacl_blocking(
      s, size_clamp(BLOCK_FLOATS / (s->source_c + s->dest_c), FEWEST_PIXELS, MOST_PIXELS));
  job->column_piece = even_piece(job->columns, MOST_COLUMNS, job->kernels->panel);
  job->column_pieces = divide_up(job->columns, job->column_piece);
  job->group_piece = even_piece(s->groups, divide_up(TILE_FLOATS, job->rows * job->columns), 1);
  job->group_pieces = divide_up(s->groups, job->group_piece);
  size_t tiles = job->group_pieces * job->column_pieces;
  size_t row_pieces = divide_up(job->rows, TILE_FLOATS / job->column_piece);
  job->chunks = nnacl_pixel_chunks(tiles * row_pieces,
                                   size_min(job->blocking.blocks, sweep_pixels(s) / CHUNK_PIXELS));
  // Each piece of the rows packs dy again, so more tasks come from the columns first.
  size_t splits = divide_up(tasks, tiles * row_pieces * job->chunks);
  job->column_piece =
      size_min(job->column_piece,
               round_up(size_max(job->column_piece / splits, FEWEST_COLUMNS), job->kernels->panel));
  job->column_pieces = divide_up(job->columns, job->column_piece);
  tiles = job->group_pieces * job->column_pieces;
  row_pieces = size_clamp(divide_up(tasks, tiles * job->chunks), row_pieces,
                          divide_up(job->rows, FEWEST_ROWS));
  job->row_piece = size_min(job->rows, round_up(divide_up(job->rows, row_pieces), ROW_MULTIPLE));
  job->row_pieces = divide_up(job->rows, job->row_piece);
}

void nnacl_direct_grad_weights(Call *call, const Sweep *s, WeightsGradData data) {
  DirectWeights job = {.kernels = call->kernels,
                       .sweep = *s,
                       .data = data,
                       .rows = sweep_depth(s),
                       .columns = s->dest_c / s->groups};
  cut_into_tasks(&job, wanted_tasks(call));
  job.data.dw = nnacl_chunk_gradients(call, s, job.chunks, data.dw);
  size_t workspace = 0;
  job.patch_at = workspace_floats(
      &workspace,
      nnacl_patch_floats(s, &job.blocking, job.group_piece * (s->source_c / s->groups)));
  job.packed_at = workspace_floats(&workspace, job.blocking.pixels * job.column_piece);
  job.a_rows_at = workspace_table(&workspace, job.row_piece);
  job.c_rows_at = workspace_table(&workspace, job.row_piece);
  job.a_steps_at = workspace_table(&workspace, job.blocking.pixels);
  size_t cycles = size_mul4(sweep_pixels(s) / job.chunks + 8, job.row_piece + 4, job.column_piece,
                            job.group_piece) /
                  16;
  nnacl_parallel(call, (Job){sum_tasks, &job,
                             job.chunks * job.group_pieces * job.row_pieces * job.column_pieces,
                             cycles, workspace});
  nnacl_add_chunk_gradients(call, s, job.chunks, job.data.dw, data.dw);
}
