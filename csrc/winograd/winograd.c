// 3x3 convolution at stride 1 by Winograd's algorithm; kernels/winograd.h has the arithmetic. A
// thread takes a few tiles through transform, sixteen products and back while they are in cache.
#include "conv/patch.h"
#include "winograd/kernels.h"

enum {
  PLANES = 16,
  FEWEST_CHANNELS = 8,
  BLOCK_TILES = 48,
  TILE_MULTIPLE = 6,
  WEIGHT_ROWS = 64,  // transformed at a time
  GRAD_CHANNELS = 64,

  GRAD_BLOCK_TILES = 64,
  GRAD_CHUNK_TILES = 128,
};

static size_t tile_count(const Sweep *s) {
  return s->batch * divide_up(s->h.count, 2) * divide_up(s->w.count, 2);
}

static bool is_dense_triple(const Axis *axis) {
  return axis->taps == 3 && axis->stride == 1 && axis->spacing == 1 && axis->dest_step == 1;
}

// Counts products for each pair of channels; the transforms add a quarter, and a fixed cost.
bool nnacl_winograd_pays(const Sweep *s) {
  return s->groups == 1 && !s->source_norm && is_dense_triple(&s->h) && is_dense_triple(&s->w) &&
         size_min(s->source_c, s->dest_c) >= FEWEST_CHANNELS &&
         20 * tile_count(s) + 300 < 9 * sweep_pixels(s);
}

static TileGrid source_grid(const Sweep *s) {
  return (TileGrid){
      s->h.source, s->w.source, s->source_c, divide_up(s->h.count, 2), divide_up(s->w.count, 2),
      s->h.origin, s->w.origin};
}

static TileGrid dest_grid(const Sweep *s) {
  return (TileGrid){
      s->h.count, s->w.count, s->dest_c, divide_up(s->h.count, 2), divide_up(s->w.count, 2), 0, 0};
}

// Roughly the pixels that tiles [first, first + count) are the first to reach, of those that exist.
static Upcoming upcoming_pixels(const TileGrid *grid, size_t images, const float *data,
                                size_t first, size_t count) {
  size_t ends[2], per_image = grid->tiles_h * grid->tiles_w;
  for (size_t i = 0; i < 2; i++) {
    size_t tile = size_min(first + i * count, images * per_image),
           row = tile % per_image / grid->tiles_w;
    size_t pixel = (2 * row + (grid->top < 0)) * grid->width + 4 * (tile % grid->tiles_w);
    size_t image = grid->height * grid->width;
    ends[i] =
        size_min(tile / per_image * image + size_min(pixel, image) + grid->width, images * image) *
        grid->pixel_stride;
  }
  return (Upcoming){data + ends[0], ends[1] > ends[0] ? ends[1] - ends[0] : 0};
}

// An odd number of cache lines, so that the sixteen planes fall into different cache sets.
static size_t plane_floats(size_t rows, size_t row_floats) {
  return round_up(size_mul(rows, row_floats), 32) | 16;
}

typedef struct {
  const Kernels *kernels;
  Sweep sweep;
  SweepData data;
  float *u;
  size_t u_plane, v_plane, m_plane, block_tiles;
  size_t v_at, m_at, v_rows_at, m_rows_at, steps_at;
} Winograd;

// A task is some rows of one panel.
static void transform_weights(const void *context, size_t begin, size_t end, float *taps) {
  const Winograd *job = context;
  const Sweep *s = &job->sweep;
  size_t row_pieces = divide_up(s->source_c, WEIGHT_ROWS);
  for (size_t task = begin; task < end; task++) {
    Span columns = nth_piece(s->dest_c, job->kernels->panel, task / row_pieces);
    Span rows = nth_piece(s->source_c, WEIGHT_ROWS, task % row_pieces);
    size_t width = round_up(columns.count, job->kernels->lanes), length = rows.count * width;
    for (size_t tap = 0; tap < 9; tap++) {
      Span steps = {tap * s->source_c + rows.first, rows.count};
      nnacl_pack_weights(job->kernels, s, job->data.weights, 0, steps, columns,
                         taps + tap * length);
    }
    job->kernels->winograd->winograd_weights(
        taps, length, job->u + columns.first * s->source_c + rows.first * width, job->u_plane);
  }
}

static void convolve_blocks(const void *context, size_t begin, size_t end, float *workspace) {
  const Winograd *job = context;
  const Sweep *s = &job->sweep;
  const TileGrid source = source_grid(s), dest = dest_grid(s);
  float *v = workspace + job->v_at, *m = workspace + job->m_at;
  size_t *v_rows = (size_t *)(workspace + job->v_rows_at),
         *m_rows = (size_t *)(workspace + job->m_rows_at);
  size_t *steps = (size_t *)(workspace + job->steps_at),
         columns = round_up(s->dest_c, job->kernels->lanes);
  strided_offsets(0, round_up(s->source_c, job->kernels->lanes), job->block_tiles, v_rows);
  strided_offsets(0, columns, job->block_tiles, m_rows);
  strided_offsets(0, 1, s->source_c, steps);
  for (size_t block = begin; block < end; block++) {
    Span tiles = nth_piece(tile_count(s), job->block_tiles, block);
    job->kernels->winograd->winograd_input(
        &source, (TileBlock){tiles.first, tiles.count, s->source_c, job->v_plane}, job->data.source,
        v);
    Upcoming next = upcoming_pixels(&source, s->batch, job->data.source, tiles.first + tiles.count,
                                    tiles.count);
    Upcoming results = upcoming_pixels(&dest, s->batch, job->data.dest, tiles.first, tiles.count);
    for (size_t p = 0; p < PLANES; p++) {
      job->kernels->matmul->multiply(
          &(Product){v + p * job->v_plane,
                     job->u + p * job->u_plane,
                     m + p * job->m_plane,
                     v_rows,
                     steps,
                     m_rows,
                     tiles.count,
                     s->source_c,
                     columns,
                     {NULL, NULL, NO_CLAMP},
                     {upcoming_share(next, PLANES, p), upcoming_share(results, PLANES, p)}});
    }
    job->kernels->winograd->winograd_output(
        &dest, (TileBlock){tiles.first, tiles.count, s->dest_c, job->m_plane}, m, job->data.dest,
        job->data.epilogue);
  }
}

void nnacl_winograd(Call *call, const Sweep *s, SweepData data) {
  size_t panel = call->kernels->panel, tiles = tile_count(s), workspace = 0;
  size_t in = round_up(s->source_c, call->kernels->lanes),
         out = round_up(s->dest_c, call->kernels->lanes);
  size_t blocks = round_up(divide_up(tiles, BLOCK_TILES), 4);
  Winograd job = {.kernels = call->kernels,
                  .sweep = *s,
                  .data = data,
                  .u_plane = plane_floats(s->source_c, out),
                  .block_tiles = round_up(divide_up(tiles, blocks), TILE_MULTIPLE)};
  job.u = nnacl_scratch(call, size_mul(PLANES, job.u_plane));
  size_t rows = size_min(s->source_c, WEIGHT_ROWS);
  nnacl_parallel(call, (Job){transform_weights, &job,
                             divide_up(s->dest_c, panel) * divide_up(s->source_c, WEIGHT_ROWS),
                             6 * rows * panel, 9 * rows * panel});

  job.v_plane = plane_floats(job.block_tiles, in);
  job.m_plane = plane_floats(job.block_tiles, out);
  job.v_at = workspace_floats(&workspace, size_mul(PLANES, job.v_plane));
  job.m_at = workspace_floats(&workspace, size_mul(PLANES, job.m_plane));
  job.v_rows_at = workspace_table(&workspace, job.block_tiles);
  job.m_rows_at = workspace_table(&workspace, job.block_tiles);
  job.steps_at = workspace_table(&workspace, s->source_c);
  nnacl_parallel(call, (Job){convolve_blocks, &job, divide_up(tiles, job.block_tiles),
                             size_mul3(job.block_tiles, in, out), workspace});
}

typedef struct {
  const Kernels *kernels;
  Sweep sweep;
  WeightsGradData data;
  size_t in_piece, out_piece, in_pieces, out_pieces, chunks;
  size_t u_plane, v_plane, m_plane;
  size_t u_at, v_at, m_at, v_rows_at, u_rows_at, steps_at;
} WinogradWeights;

static void sum_tile(const WinogradWeights *job, size_t chunk, Span in, Span out,
                     float *workspace) {
  const Kernels *kernels = job->kernels;
  const Sweep *s = &job->sweep;
  const TileGrid source = source_grid(s), dest = dest_grid(s);
  float *du = workspace + job->u_at, *v = workspace + job->v_at, *dm = workspace + job->m_at;
  size_t *v_rows = (size_t *)(workspace + job->v_rows_at),
         *u_rows = (size_t *)(workspace + job->u_rows_at);
  size_t *steps = (size_t *)(workspace + job->steps_at),
         columns = round_up(out.count, kernels->lanes);
  strided_offsets(0, 1, in.count, v_rows);
  strided_offsets(0, columns, in.count, u_rows);
  strided_offsets(0, round_up(in.count, kernels->lanes), GRAD_BLOCK_TILES, steps);

  Span tiles = nth_share(tile_count(s), job->chunks, chunk);
  size_t block_tiles = even_piece(tiles.count, GRAD_BLOCK_TILES, 1);
  for (size_t done = 0; done < tiles.count; done += block_tiles) {
    size_t first = tiles.first + done, count = size_min(block_tiles, tiles.count - done);
    kernels->winograd->winograd_input(&source, (TileBlock){first, count, in.count, job->v_plane},
                                      job->data.x + in.first, v);
    kernels->winograd->winograd_output_grad(
        &dest, (TileBlock){first, count, out.count, job->m_plane}, job->data.dy + out.first, dm);
    Upcoming next_x = upcoming_pixels(&source, s->batch, job->data.x, first + count,
                                      job->in_pieces == 1 ? count : 0);
    Upcoming next_dy = upcoming_pixels(&dest, s->batch, job->data.dy, first + count,
                                       job->out_pieces == 1 ? count : 0);
    for (size_t p = 0; p < PLANES; p++) {
      float *sums = du + p * job->u_plane;
      kernels->matmul->multiply(
          &(Product){v + p * job->v_plane,
                     dm + p * job->m_plane,
                     sums,
                     v_rows,
                     steps,
                     u_rows,
                     in.count,
                     count,
                     columns,
                     {NULL, done ? sums : NULL, NO_CLAMP},
                     {upcoming_share(next_x, PLANES, p), upcoming_share(next_dy, PLANES, p)}});
    }
  }
  size_t tap_stride = s->source_c * s->dest_c;
  float *dw = job->data.dw + chunk * 9 * tap_stride + in.first * s->dest_c + out.first;
  for (size_t row = 0; row < in.count; row++) {
    kernels->winograd->winograd_weights_grad(du + row * columns, job->u_plane, out.count,
                                             dw + row * s->dest_c, tap_stride);
  }
}

static void sum_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const WinogradWeights *job = context;
  for (size_t task = begin; task < end; task++) {
    size_t rest = task / job->out_pieces;
    sum_tile(job, rest / job->in_pieces,
             nth_piece(job->sweep.source_c, job->in_piece, rest % job->in_pieces),
             nth_piece(job->sweep.dest_c, job->out_piece, task % job->out_pieces), workspace);
  }
}

void nnacl_winograd_grad_weights(Call *call, const Sweep *s, WeightsGradData data) {
  WinogradWeights job = {.kernels = call->kernels,
                         .sweep = *s,
                         .data = data,
                         .in_piece = even_piece(s->source_c, GRAD_CHANNELS, 16),
                         .out_piece = even_piece(s->dest_c, GRAD_CHANNELS, call->kernels->panel)};
  job.in_pieces = divide_up(s->source_c, job.in_piece);
  job.out_pieces = divide_up(s->dest_c, job.out_piece);
  job.chunks = nnacl_pixel_chunks(job.in_pieces * job.out_pieces, tile_count(s) / GRAD_CHUNK_TILES);
  job.data.dw = nnacl_chunk_gradients(call, s, job.chunks, data.dw);
  job.u_plane = plane_floats(job.in_piece, job.out_piece);
  job.v_plane = plane_floats(GRAD_BLOCK_TILES, job.in_piece);
  job.m_plane = plane_floats(GRAD_BLOCK_TILES, job.out_piece);
  size_t workspace = 0;
  job.u_at = workspace_floats(&workspace, PLANES * job.u_plane);
  job.v_at = workspace_floats(&workspace, PLANES * job.v_plane);
  job.m_at = workspace_floats(&workspace, PLANES * job.m_plane);
  job.v_rows_at = workspace_table(&workspace, job.in_piece);
  job.u_rows_at = workspace_table(&workspace, job.in_piece);
  job.steps_at = workspace_table(&workspace, GRAD_BLOCK_TILES);
  size_t cycles = size_mul3(tile_count(s) / job.chunks, job.in_piece, job.out_piece);
  nnacl_parallel(
      call, (Job){sum_tasks, &job, job.chunks * job.in_pieces * job.out_pieces, cycles, workspace});
  nnacl_add_chunk_gradients(call, s, job.chunks, job.data.dw, data.dw);
}
