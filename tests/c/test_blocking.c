#include "harness.h"
#include "sweep/patch.h"

static Sweep over_images(size_t batch, size_t height, size_t width) {
  return (Sweep){.batch = batch,
                 .dest_c = 1,
                 .h = forward_axis(height, height, 1, 1, 1, 0),
                 .w = forward_axis(width, width, 1, 1, 1, 0)};
}

static void check_blocks(const Sweep *s, Blocking blocking) {
  size_t next = 0;
  for (size_t i = 0; i < blocking.blocks; i++) {
    const Block block = nnacl_nth_block(&blocking, i);
    CHECK(block.pixels > 0 && block_pixels(s, &block).first == next);
    CHECK(block.images.count <= blocking.images && block.rows.count <= blocking.rows &&
          block.columns.count <= blocking.columns);
    CHECK(block.rows.count == 1 || block.columns.count == s->w.count);
    CHECK(block.images.count == 1 || block.rows.count == s->h.count);
    next += block.pixels;
  }
  CHECK(next == sweep_pixels(s));
}

void test_blocks_take_the_pixels_in_order(void) {
  for (size_t trial = 0; trial < 3000; trial++) {
    const Sweep s = trial % 3
                        ? over_images(random_size(1, 40), random_size(1, 20), random_size(1, 30))
                        : over_images(random_size(1, 2), random_size(1, 2), random_size(1, 3000));
    const size_t wanted = random_size(24, 300);
    const Blocking plain = nnacl_blocking(&s, wanted), round = nnacl_round_blocking(&s, wanted);
    check_blocks(&s, plain);
    check_blocks(&s, round);
    CHECK(2 * round.blocks <= 3 * plain.blocks && 2 * plain.blocks <= 3 * round.blocks);
  }
}

void test_few_blocks_come_in_round_numbers(void) {
  for (size_t images = 1; images <= 64; images++) {
    const Sweep s = over_images(64, 3, 3);
    const size_t blocks = nnacl_round_blocking(&s, 9 * images).blocks;
    CHECK(64 % blocks == 0);
  }
}
