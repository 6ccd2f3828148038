// Dropout and noise.
#include "random/kernels.h"

#include "random/draws.h"
#include "simd/math.h"

static void dropout(uint64_t key, double rate, uint32_t first, const float *x, float *y,
                    size_t length) {
  const Dropper d = dropper(rate);
  EACH_VECTOR(i, n, length, {
    ivec kept = is_kept(d, draw(key, indices_from(first + (uint32_t)i)));
    vec_store_n(y + i, vec_keep(kept, vec_load_n(x + i, n) * d.scale), n);
  });
}

// 24 bits convert exactly, so no draw rounds up to 1.
static void uniform(uint64_t key, uint32_t first, float *y, size_t length) {
  EACH_VECTOR(i, n, length, {
    const uvec drawn = draw(key, indices_from(first + (uint32_t)i));
    vec_store_n(y + i, CONVERT(vec, (ivec)(drawn >> 8)) * 0x1p-24f, n);
  });
}

// For |x| <= pi / 2.
INLINE vec sine(vec x) {
  return x *
         VEC_POLYNOMIAL(x * x, -1.f / 39916800, 1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1);
}

// Box and Muller's method. Half a turn has the same sines as a whole one.
static void normal(uint64_t radius_key, uint64_t angle_key, uint32_t first, float *y,
                   size_t length) {
  EACH_VECTOR(i, n, length, {
    uvec index = indices_from(first + (uint32_t)i);
    vec share = (CONVERT(vec, (ivec)(draw(radius_key, index) >> 1)) + 0.5f) * 0x1p-31f;
    vec angle = CONVERT(vec, (ivec)draw(angle_key, index)) * (float)(M_PI * 0x1p-32);
    vec_store_n(y + i, vec_sqrt(-2 * vec_log(share)) * sine(angle), n);
  });
}

DEFINE_KERNELS(random) = {dropout, uniform, normal};
