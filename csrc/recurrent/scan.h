// A pass through the steps of a batch of sequences, each step a product and a cell for each row.
#pragma once

#include "recurrent/kernels.h"
#include "recurrent/step_product.h"

enum { MOST_ARRAYS = 5 };

#define SCAN(X)               \
  X(Cell, cell)               \
  X(size_t, batch)            \
  X(size_t, length)           \
  X(size_t, units)            \
  X(Flag, reverse)            \
  X(Flag, every_step)         \
  X(OptionalFlag, with_state) \
  X(OptionalIntegers, mask)   \
  X(Floats, weight)

typedef struct {
  SCAN(DECLARE_ARGUMENT)
} ScanSettings;

// An array with `width` floats for each step of each row, and then for `extra` more.
typedef struct {
  const float *data;
  size_t width, extra;
} Steps;

typedef struct Scan Scan;
struct Scan {
  ScanSettings is;
  size_t width, state_length, gate_length, y_length;
  size_t parts;                    // of the state: an LSTM's has its memory too
  size_t final_parts;              // that follow the steps in each row of y
  bool backward, reaches_initial;  // the latter if the first state needs its gradient
  void (*do_cell)(const Scan *, size_t row, size_t step);
  StepProduct product;
  // In scratch, with a row for each of the batch's: the state and the gates' recurrent terms, or
  // the gradients of those.
  float *hidden, *memory, *terms;
  size_t state_down, terms_down;
  const void *arguments;
  Steps arrays[MOST_ARRAYS];  // that the cells go through; some may be absent
  size_t tasks, turn;
};

static inline bool is_real(const Scan *scan, size_t row, size_t step) {
  return !scan->is.mask.data || scan->is.mask.data[row * scan->is.length + step];
}

// Going forward, a step's product comes before its cells; going backward, after them.
void nnacl_run_scan(Call *call, Scan *scan);
