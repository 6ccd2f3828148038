#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/elementary.h"
#include "harness.h"

static bool is_near(float found, double exact) {
  return found == (float)exact || (isnan(found) && isnan(exact)) ||
         fabs(found - exact) <= fabs(exact) * 0x1p-23 + 0x1p-149;
}

static uint32_t with_bits(uint32_t hash, float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return isnan(value) ? hash : hash * 31 + bits;
}

// The hashes are those of glibc's logf and expf.
void test_log_and_exp_repeat_on_every_system(void) {
  uint32_t logs = 0, exps = 0;
  for (uint32_t i = 0; i < 1 << 14; i++) {
    const uint32_t bits = i % 8 ? i * 0x9e3779b9u : i << 18;  // with zeros and infinities
    float x;
    memcpy(&x, &bits, sizeof x);
    const float moderate = (float)i / 83 - 105;
    CHECK(is_near(nnacl_logf(x), log(x)) && is_near(nnacl_expf(x), exp(x)));
    CHECK(is_near(nnacl_expf(moderate), exp(moderate)));
    logs = with_bits(logs, nnacl_logf(x)), exps = with_bits(exps, nnacl_expf(moderate));
  }
  CHECK(logs == 0x6656433cu && exps == 0x2ed056f6u);
}
