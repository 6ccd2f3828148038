#pragma once

#include <stddef.h>

// Memory that will be needed next.
typedef struct {
  const float *data;
  size_t length;
} Upcoming;

static inline Upcoming upcoming_share(Upcoming all, size_t shares, size_t index) {
  size_t each = all.length / shares;
  return each ? (Upcoming){all.data + index * each, each} : (Upcoming){0};
}
