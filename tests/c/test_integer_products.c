// Each instruction for integer products gives the bits of its portable twin. This also runs under
// emulation, where the Python tests do not.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cases.h"
#include "isa/isa.h"
#include "matmul/formats.h"
#include "nnacl.h"

static Case product(const char *way, size_t rows, size_t depth, size_t columns, size_t flips) {
  char text[300];
  snprintf(text, sizeof text,
           "matmul batch= rows=r depth=%zu columns=c a_strides=%zu,%zu b_strides=%zu,%zu"
           " precision=%s a=%zu*r:loose b=%zu*c:loose bias=c y=r*c",
           depth, flips & 1 ? 1 : depth, flips & 1 ? rows : 1, flips & 2 ? 1 : columns,
           flips & 2 ? depth : 1, way, depth, depth);
  return read_case(text, (Letters){rows, columns, 0}, AT_END);
}

static void run(const Case *c) {
  size_t bytes;
  CHECK(nnacl_plan_instruction(&c->instruction, &bytes) == NNACL_OK);
  CHECK(nnacl_run_program(&c->instruction, 1, guarded_bytes(bytes, AT_END), bytes, NULL).status ==
        NNACL_OK);
}

static void compare(const char *way, const char *twin_way, size_t flips) {
  const size_t rows = random_size(1, 30), columns = random_size(1, 90);
  const size_t depth = random_size(1, random_size(0, 3) ? 140 : 800);
  const Case tested = product(way, rows, depth, columns, flips);
  const Case twin = product(twin_way, rows, depth, columns, flips);
  const size_t fields = tested.instruction.operation->field_count;
  for (size_t i = 0; i < fields; i++) {
    const Buffer *buffer = case_buffer(&tested, i);
    if (buffer) memcpy(case_buffer(&twin, i)->data, buffer->data, buffer->length * sizeof(float));
  }
  const char *isa = nnacl_isa();
  run(&tested);
  nnacl_cap_isa("portable");
  run(&twin);
  nnacl_cap_isa(isa);
  CHECK(memcmp(case_buffer(&tested, fields - 1)->data, case_buffer(&twin, fields - 1)->data,
               rows * columns * sizeof(float)) == 0);
  release_guarded();
}

void test_integer_products_match_their_twins(void) {
  const struct {
    Precision precision;
    const char *name, *twin;
  } ways[] = {{PRECISION_SHORTS, "shorts", "shorts"},
              {PRECISION_VNNI, "vnni", "shorts"},
              {PRECISION_WIDENED, "widened", "widened"},
              {PRECISION_BYTES, "bytes", "widened"},
              {PRECISION_SQUARES, "squares", "widened"}};
  for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
    for (size_t round = 0; round < 40 && nnacl_speed_of(ways[i].precision) > 0; round++)
      compare(ways[i].name, ways[i].twin, round % 4);
  }
  if (getenv("EXPECTS_I8MM") && strcmp(nnacl_isa(), "neon") == 0)
    CHECK(nnacl_speed_of(PRECISION_BYTES) > 0 && nnacl_speed_of(PRECISION_SQUARES) > 0);
}
