#include "recurrent/step_product.h"

enum { BLOCK_DEPTH = 128 };

typedef struct {
  Span steps, columns;
  float *packed;
} Block;

static size_t depth_blocks(const StepProduct *p) { return divide_up(p->depth, BLOCK_DEPTH); }

static Block block_at(const StepProduct *p, size_t down, size_t across) {
  const Span steps = nth_piece(p->depth, BLOCK_DEPTH, down);
  const Span columns = nth_piece(p->columns, STEP_BLOCK_COLUMNS, across);
  const size_t at = columns.first * p->depth + packed_length(steps.first, columns.count);
  return (Block){steps, columns, p->packed + at};
}

static void pack_blocks(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const StepProduct *p = context;
  for (size_t i = begin; i < end; i++) {
    const Block block = block_at(p, i % depth_blocks(p), i / depth_blocks(p));
    nnacl_pack_block(p->kernels, p->b, block.steps, block.columns, 0, block.steps.count,
                     block.packed);
  }
}

void nnacl_pack_step_weights(Call *call, StepProduct *p) {
  p->packed = nnacl_scratch(call, packed_length(p->depth, p->columns));
  const size_t blocks = size_mul(depth_blocks(p), column_blocks(p));
  const size_t cycles = size_min(p->depth, BLOCK_DEPTH) * STEP_BLOCK_COLUMNS / 2;
  nnacl_parallel(call, (Job){pack_blocks, p, blocks, cycles, 0});
}

static void multiply_block(const StepProduct *p, Span rows, Block block, Runs upcoming) {
  const size_t depth = block.steps.count, columns = block.columns.count;
  const size_t panel = p->kernels->panel, whole = columns / panel * panel;
  const size_t at = rows.first * p->y_down + block.columns.first;
  const Epilogue all = block.steps.first == 0 ? (Epilogue){p->bias, p->addend, NO_CLAMP}
                                              : (Epilogue){NULL, p->y, NO_CLAMP};
  p->kernels->gemm->float32.multiply(&(BlockProduct){
      .a = {p->a.data + rows.first * p->a.down + block.steps.first, p->a.down, 1},
      .strips_apart = STRIP_ROWS * p->a.down,
      .b = {block.packed, panel, panel * depth},
      .b_rest = {block.packed + whole * depth, round_up(columns - whole, p->kernels->lanes), 0},
      .y = p->y + at,
      .y_down = p->y_down,
      .rows = rows.count,
      .depth = depth,
      .columns = columns,
      .epilogue = epilogue_at(all, block.columns.first, at),
      .upcoming = {upcoming}});
}

// Each array gets blocks in proportion to its size, and they share out its rows.
static Runs fetched_by_block(const Runs *upcoming, size_t block, size_t blocks) {
  size_t total = 0;
  for (const Runs *array = upcoming; array->data; array++) total += array->length;
  for (size_t first = 0, so_far = 0; upcoming->data; upcoming++) {
    so_far += upcoming->length;
    const size_t end = (blocks * so_far + total / 2) / total;
    if (block < end) {
      const Span rows = nth_share(upcoming->count, end - first, block - first);
      if (rows.count == 0) break;
      return (Runs){upcoming->data + rows.first * upcoming->apart, rows.count, upcoming->length,
                    upcoming->apart};
    }
    first = end;
  }
  return (Runs){0};
}

void nnacl_multiply_step(const StepProduct *p, Span rows, Span blocks, const Runs *upcoming) {
  const size_t deep = depth_blocks(p), count = blocks.count * deep;
  for (size_t i = 0; i < count; i++) {
    multiply_block(p, rows, block_at(p, i % deep, blocks.first + i / deep),
                   fetched_by_block(upcoming, i, count));
  }
}
