#include "resize/kernels.h"

#include "simd/vector.h"

INLINE void mix_place(const size_t count, const float *weights, const float *restrict x,
                      float *restrict y, size_t length) {
  EACH_VECTOR(i, n, length, {
    vec sum = count ? vec_load_n(x + i, n) * weights[0] : vec_zero();
    for (size_t k = 1; k < count; k++)
      sum = vec_fma(vec_load_n(x + k * length + i, n), vec_splat(weights[k]), sum);
    vec_store_n(y + i, sum, n);
  });
}

static void mix(const Mixture *mixtures, size_t places, const float *x, float *y, size_t length) {
  for (size_t place = 0; place < places; place++, y += length) {
    const Mixture m = mixtures[place];
    const float *first = x + m.first * length;
    if (m.count == 1) {
      mix_place(1, m.weights, first, y, length);
    } else if (m.count == 2) {
      mix_place(2, m.weights, first, y, length);
    } else {
      mix_place(m.count, m.weights, first, y, length);
    }
  }
}

DEFINE_KERNELS(resize) = {mix};
