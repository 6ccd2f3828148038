// LSTM and GRU scans and their gradients, on the input's product for all steps.
#include "net/operations.h"
#include "recurrent/scan.h"

static Scan checked_scan(Call *call, ScanSettings is, const void *arguments) {
  Scan scan = {.is = is, .width = size_mul(gate_count(is.cell), is.units), .arguments = arguments};
  scan.state_length = size_mul3(is.batch, is.length, is.units);
  scan.gate_length = size_mul3(is.batch, is.length, scan.width);
  scan.parts = is.cell == CELL_LSTM ? 2 : 1;
  scan.final_parts = is.with_state ? scan.parts : 0;
  const size_t y_steps = is.every_step ? size_add(is.length, scan.final_parts) : 1;
  scan.y_length = size_mul3(is.batch, y_steps, is.units);
  require(call, is.every_step || !is.with_state);
  require(call, is.length > 0 && is.units > 0 && scan.gate_length < SIZE_LIMIT &&
                    is.weight.length == size_mul(is.units, scan.width) &&
                    (!is.mask.data || is.mask.length == is.batch * is.length));
  return scan;
}

// Rows have whole cache lines, and one more, so that those of a tile fall into different sets.
static void make_state(Call *call, Scan *scan) {
  scan->state_down = round_up(scan->is.units, 16) + 16;
  scan->terms_down = round_up(scan->width, 16) + 16;
  const size_t length = size_mul(scan->is.batch, scan->state_down);
  scan->hidden = nnacl_scratch(call, length);
  scan->memory = nnacl_scratch(call, length);
  scan->terms = nnacl_scratch(call, size_mul(scan->is.batch, scan->terms_down));
  if (!running(call)) return;
  memset(scan->hidden, 0, length * sizeof(float));
  memset(scan->memory, 0, length * sizeof(float));
}

static void copy_rows(float *to, size_t to_down, const float *from, size_t from_down, size_t rows,
                      size_t length) {
  for (size_t i = 0; i < rows; i++)
    memcpy(to + i * to_down, from + i * from_down, length * sizeof(float));
}

// A state outside the scan has rows that lie `steps` times `units` apart, with its parts in order.
static void load_state(const Scan *scan, const float *from, size_t steps) {
  const size_t units = scan->is.units;
  for (size_t part = 0; part < scan->parts; part++)
    copy_rows(part ? scan->memory : scan->hidden, scan->state_down, from + part * units,
              steps * units, scan->is.batch, units);
}

static void store_state(const Scan *scan, float *to, size_t steps) {
  const size_t units = scan->is.units;
  for (size_t part = 0; part < scan->parts; part++)
    copy_rows(to + part * units, steps * units, part ? scan->memory : scan->hidden,
              scan->state_down, scan->is.batch, units);
}

// Row `index` of an optional array.
static float *row_of(float *data, size_t index, size_t length) {
  return data ? data + index * length : NULL;
}

static void clear(float *row, size_t length) {
  if (row) memset(row, 0, length * sizeof(float));
}

static void keep(float *to, const float *from, size_t length) {
  if (to) memcpy(to, from, length * sizeof(float));
}

// The state starts at `initial` or zero, and stays as it is over masked steps, where the results
// are zeros. y has the hidden state after every step, or after the last; `with_state`, the parts of
// the final state follow each row's steps. The bias is added to the product with
// `weight`. `previous` has the state before each step, and kernels.h explains `gates` and `inner`.
#define RECURRENT(X)          \
  SCAN(X)                     \
  X(OptionalFloats, bias)     \
  X(OptionalFloats, initial)  \
  X(Floats, projected)        \
  X(FloatsOut, y)             \
  X(OptionalFloatsOut, gates) \
  X(OptionalFloatsOut, inner) \
  X(OptionalFloatsOut, previous)

static void forward_cell(const Scan *scan, size_t row, size_t step);

OPERATION(recurrent, RECURRENT) {
  Scan scan = checked_scan(call, GATHER(ScanSettings, SCAN), args);
  const size_t units = args->units;
  const float *bias = BUFFER(bias, scan.width);
  const float *initial = BUFFER(initial, size_mul3(args->batch, scan.parts, units));
  float *y = BUFFER(y, scan.y_length);
  scan.arrays[0] = (Steps){BUFFER(projected, scan.gate_length), scan.width, 0};
  scan.arrays[1] = (Steps){BUFFER(gates, scan.gate_length), scan.width, 0};
  scan.arrays[2] = (Steps){BUFFER(inner, scan.state_length), units, 0};
  scan.arrays[3] = (Steps){BUFFER(previous, scan.state_length), units, 0};
  scan.arrays[4] = (Steps){args->every_step ? y : NULL, units, scan.final_parts};
  if (call->status != NNACL_OK || args->batch == 0) return;
  make_state(call, &scan);
  scan.do_cell = forward_cell;
  scan.product = (StepProduct){.kernels = call->kernels,
                               .depth = units,
                               .columns = scan.width,
                               .a = {scan.hidden, scan.state_down, 1},
                               .b = {args->weight.data, scan.width, 1},
                               .bias = bias,
                               .y = scan.terms,
                               .y_down = scan.terms_down};
  nnacl_pack_step_weights(call, &scan.product);
  if (!running(call)) return;
  if (initial) load_state(&scan, initial, scan.parts);
  nnacl_run_scan(call, &scan);
  if (args->with_state) store_state(&scan, y + args->length * units, args->length + scan.parts);
  if (!args->every_step) copy_rows(y, units, scan.hidden, scan.state_down, args->batch, units);
}

static void forward_cell(const Scan *scan, size_t row, size_t step) {
  const recurrent_arguments *args = scan->arguments;
  const size_t units = args->units, at = row * args->length + step;
  const CellStep cell = {units,
                         args->projected.data + at * scan->width,
                         scan->terms + row * scan->terms_down,
                         scan->hidden + row * scan->state_down,
                         scan->memory + row * scan->state_down,
                         row_of(args->gates.data, at, scan->width),
                         row_of(args->inner.data, at, units)};
  float *y = args->every_step ? args->y.data + (at + row * scan->final_parts) * units : NULL;
  float *previous = row_of(args->previous.data, at, units);
  if (!is_real(scan, row, step)) {
    clear(y, units), clear(previous, units);
    clear(cell.gates, scan->width), clear(cell.inner, units);
    return;
  }
  keep(previous, cell.hidden, units);
  scan->product.kernels->recurrent->step[args->cell](&cell);
  keep(y, cell.hidden, units);
}

// `drecurrent` is the gradient of the product with `weight`, which for an LSTM is `dprojected`
// again.
#define RECURRENT_GRAD(X)          \
  SCAN(X)                          \
  X(Floats, dy)                    \
  X(Floats, gates)                 \
  X(Floats, inner)                 \
  X(Floats, previous)              \
  X(FloatsOut, dprojected)         \
  X(OptionalFloatsOut, drecurrent) \
  X(OptionalFloatsOut, dinitial)

static void backward_cell(const Scan *scan, size_t row, size_t step);

OPERATION(recurrent_grad, RECURRENT_GRAD) {
  Scan scan = checked_scan(call, GATHER(ScanSettings, SCAN), args);
  const size_t units = args->units;
  const float *dy = BUFFER(dy, scan.y_length);
  const float *previous = BUFFER(previous, scan.state_length);
  float *dinitial = BUFFER(dinitial, size_mul3(args->batch, scan.parts, units));
  (void)BUFFER(dprojected, scan.gate_length);  // mostly the gates' own memory
  scan.arrays[0] = (Steps){BUFFER(gates, scan.gate_length), scan.width, 0};
  scan.arrays[1] = (Steps){BUFFER(inner, scan.state_length), units, 0};
  scan.arrays[2] = (Steps){args->every_step ? dy : NULL, units, scan.final_parts};
  scan.arrays[3] = (Steps){args->cell == CELL_GRU ? previous : NULL, units, 0};
  scan.arrays[4] = (Steps){BUFFER(drecurrent, scan.gate_length), scan.width, 0};
  if (call->status != NNACL_OK || args->batch == 0) return;
  make_state(call, &scan);
  scan.backward = true;
  scan.reaches_initial = dinitial != NULL;
  scan.do_cell = backward_cell;
  scan.product = (StepProduct){.kernels = call->kernels,
                               .depth = scan.width,
                               .columns = units,
                               .a = {scan.terms, scan.terms_down, 1},
                               .b = {args->weight.data, 1, scan.width},
                               .addend = scan.hidden,
                               .y = scan.hidden,
                               .y_down = scan.state_down};
  nnacl_pack_step_weights(call, &scan.product);
  if (!running(call)) return;
  if (!args->every_step) copy_rows(scan.hidden, scan.state_down, dy, units, args->batch, units);
  if (args->with_state) load_state(&scan, dy + args->length * units, args->length + scan.parts);
  nnacl_run_scan(call, &scan);
  if (dinitial) store_state(&scan, dinitial, scan.parts);
}

static void backward_cell(const Scan *scan, size_t row, size_t step) {
  const recurrent_grad_arguments *args = scan->arguments;
  const size_t units = args->units, at = row * args->length + step;
  const CellGradStep cell = {
      units,
      args->gates.data + at * scan->width,
      args->inner.data + at * units,
      args->previous.data + at * units,
      args->every_step ? args->dy.data + (at + row * scan->final_parts) * units : NULL,
      scan->hidden + row * scan->state_down,
      scan->memory + row * scan->state_down,
      args->dprojected.data + at * scan->width,
      scan->terms + row * scan->terms_down};
  if (is_real(scan, row, step)) {
    scan->product.kernels->recurrent->step_grad[args->cell](&cell);
  } else {
    clear(cell.dprojected, scan->width), clear(cell.drecurrent, scan->width);
  }
  keep(row_of(args->drecurrent.data, at, scan->width), cell.drecurrent, scan->width);
}
