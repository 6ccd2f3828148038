#pragma once

#include <stddef.h>

#define EACH_CELL(X) \
  X(LSTM)            \
  X(GRU)
#define CELL_MEMBER(name) CELL_##name,
typedef enum { EACH_CELL(CELL_MEMBER) CELL_COUNT } Cell;
#define Cell_FIELD CHOICE_FIELD(EACH_CELL)

// An LSTM's are input, forget, candidate and output; a GRU's are reset, update and candidate.
static inline size_t gate_count(Cell cell) { return cell == CELL_LSTM ? 4 : 3; }

// One step of one row. Arrays of gates hold `units` values for one gate after another.
typedef struct {
  size_t units;
  const float *projected, *recurrent;  // the gates' terms from the input and from the state
  float *hidden, *memory;              // the state, which is updated; a GRU has no memory
  // For the gradient, or NULL. `inner` is an LSTM's memory before the step, or the recurrent term
  // of a GRU's candidate.
  float *gates, *inner;
} CellStep;

typedef struct {
  size_t units;
  const float *gates, *inner, *previous;
  const float *dy;  // or NULL
  // The state's gradient, which is updated, but for what passes through the recurrent weights.
  float *dhidden, *dmemory;
  float *dprojected;  // may be `gates`
  float *drecurrent;
} CellGradStep;

struct recurrent_kernels {
  void (*step[CELL_COUNT])(const CellStep *);
  void (*step_grad[CELL_COUNT])(const CellGradStep *);
};
