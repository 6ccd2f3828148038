// The calls of nnacl.h on an open model: they check a batch, hand it to the driver, and answer.
#include "runtime/model.h"

#include <math.h>

#include "copy/copy.h"

static const Field PORT = {"a port", Words_FIELD}, FILLED_PORT = {"a port", WordsOut_FIELD},
                   DIVISOR = {"a divisor", OptionalFloatsOut_FIELD};

static int null_argument(void) { return nnacl_fail(NNACL_NULL_PTR, "an argument is NULL"); }

static void explain_shape(const NnaclArray *array, const PortRule *rule) {
  nnacl_explain("(");
  for (size_t axis = 0; axis < array->ndim; axis++)
    nnacl_explain("%s%s%zu", axis ? ", " : "", rule && rule->free_size[axis] ? "1 to " : "",
                  array->shape[axis]);
  nnacl_explain(")");
}

static int wrong_shape(const char *name, const NnaclArray *wanted, const PortRule *rule,
                       const NnaclArray *given) {
  nnacl_fail(NNACL_PARAM_INVALID, "%s must have shape ", name);
  explain_shape(wanted, rule);
  nnacl_explain(", not ");
  if (given->ndim <= MAX_RANK) explain_shape(given, NULL);
  if (given->ndim > MAX_RANK) nnacl_explain("%zu axes", given->ndim);
  return NNACL_PARAM_INVALID;
}

// The first axis to name a free size sets it. Whether the others agree is seen when they are
// copied.
static int find_free_sizes(const Tensors *ports, const NnaclArray *arrays, double *free) {
  for (size_t i = 0; i < ports->count; i++) {
    const NnaclArray *largest = &ports->tensors[i].array, *given = &arrays[i];
    const PortRule *rule = &ports->rules[i];
    bool fits = given->ndim == largest->ndim;
    for (size_t axis = 0; fits && axis < given->ndim; axis++) {
      const size_t size = given->shape[axis], number = rule->free_size[axis];
      if (number == 0) continue;
      fits = size >= 1 && size <= largest->shape[axis];
      if (free[number - 1] == 0) free[number - 1] = (double)size;
    }
    if (!fits) return wrong_shape(ports->tensors[i].name, largest, rule, given);
  }
  return NNACL_OK;
}

// A port in a variant is a region and a list of sizes. Gives its number of elements too.
static int read_port(Reader *ports, const Routine *routine, const Field *field, NnaclArray *port,
                     size_t *length) {
  Buffer region;
  TRY(nnacl_read_region(ports, &routine->program, field, &region));
  *port = (NnaclArray){.data = region.data, .ndim = read_below(ports, MAX_RANK + 1)};
  *length = 1;
  for (size_t axis = 0; axis < port->ndim; axis++) {
    TRY(nnacl_read_size(ports, &routine->frame, field->name, &port->shape[axis]));
    *length = size_mul(*length, port->shape[axis]);
  }
  return expect(ports, *length == region.length) ? NNACL_OK : nnacl_damaged_file();
}

static int bad_value(const char *name, const TargetRule *rule, Targets given, size_t at,
                     size_t rows) {
  nnacl_fail(NNACL_PARAM_INVALID, "%s in row %zu must be ", name,
             at / divide_up(given.count, rows));
  if (rule->kind == TARGET_LABELS) {
    nnacl_explain("from 0 to %zu", rule->classes - 1);
    if (rule->ignores) nnacl_explain(", or %lld", (long long)rule->ignore_index);
    nnacl_explain(", not %d", (int)((const int32_t *)given.data)[at]);
  } else {
    nnacl_explain("between 0 and 1%s",
                  rule->kind == TARGET_PROBABILITIES ? ", with a sum of 1" : "");
  }
  return NNACL_PARAM_INVALID;
}

// In a variant, an input or a target is a port, its number of classes, and a region for the divisor
// of its mean.
static int feed(const NnaclModel *model, const Routine *routine, Reader *ports, const char *name,
                TargetRule rule, const NnaclArray *given, double *terms) {
  NnaclArray port;
  Buffer divisor;
  size_t length, classes;
  TRY(read_port(ports, routine, &FILLED_PORT, &port, &length));
  TRY(nnacl_read_size(ports, &routine->frame, "classes", &classes));
  TRY(nnacl_read_region(ports, &routine->program, &DIVISOR, &divisor));
  if (!expect(ports, classes > 0 && (!rule.class_weights || classes == rule.classes)))
    return nnacl_damaged_file();
  rule.classes = classes;
  if (given->ndim != port.ndim || memcmp(given->shape, port.shape, port.ndim * sizeof(size_t)))
    return wrong_shape(name, &port, NULL, given);
  if (!given->data) return nnacl_fail(NNACL_NULL_PTR, "the data of %s is NULL", name);
  if ((uintptr_t)given->data % WORD_BYTES)
    return nnacl_fail(NNACL_PARAM_INVALID, "the data of %s must be aligned to 4 bytes", name);
  if ((uintptr_t)given->data - (uintptr_t)model->arena.data < model->arena.bytes)
    return nnacl_fail(NNACL_PARAM_INVALID, "%s is an output of this model; copy it first", name);
  const Targets values = {given->data, length, false};
  const size_t fault = nnacl_first_bad_target(&rule, values);
  if (fault < length) return bad_value(name, &rule, values, fault, port.ndim ? port.shape[0] : 1);
  nnacl_copy_targets(&rule, values, port.data);
  *terms = nnacl_target_terms(&rule, port.data, length);
  if (divisor.length) *(float *)divisor.data = (float)*terms;
  return NNACL_OK;
}

// Leaves `ports` at the outputs. Gives the batch's weight among batches.
static int take_batch(NnaclModel *model, Purpose purpose, const NnaclArray *inputs,
                      const NnaclArray *targets, Reader *ports, double *weight) {
  const Tensors *sides[] = {&model->inputs, &model->targets};
  const NnaclArray *given[] = {inputs, targets};
  const size_t side_count = purpose == PREDICTING ? 1 : 2;
  double free[MOST_FREE_SIZES] = {0};
  for (size_t side = 0; side < side_count; side++) {
    if (!given[side] && sides[side]->count > 0) return null_argument();
    TRY(find_free_sizes(sides[side], given[side], free));
  }
  Routine *routine = &model->routines[purpose];
  TRY(nnacl_choose_variant(model, routine, free));
  *ports = routine->ports;
  *weight = model->trainer.averages ? free[0] : 1;
  for (size_t side = 0; side < side_count; side++) {
    for (size_t i = 0; i < sides[side]->count; i++) {
      double terms = 0;
      TRY(feed(model, routine, ports, sides[side]->tensors[i].name, sides[side]->rules[i].rule,
               &given[side][i], &terms));
      if (side == 1 && model->terms_per_row > 0) *weight = terms / model->terms_per_row;
    }
  }
  return NNACL_OK;
}

int nnacl_step(NnaclModel *model, const NnaclArray *inputs, const NnaclArray *targets,
               float *loss) {
  if (!model) return null_argument();
  Reader ports;
  double weight;
  TRY(take_batch(model, STEPPING, inputs, targets, &ports, &weight));
  Trainer *trainer = &model->trainer;
  trainer->lr_factor = nnacl_schedule_factor(&model->schedule, (double)trainer->progress.updates);
  const int status = nnacl_take_step(trainer, &model->host, &model->routines[STEPPING].program,
                                     model->loss, weight);
  if (loss && (status == NNACL_OK || status == NNACL_NOT_FINITE)) *loss = *model->loss;
  return status;
}

int nnacl_evaluate(NnaclModel *model, const NnaclArray *inputs, const NnaclArray *targets,
                   float *loss) {
  if (!model || !loss) return null_argument();
  Reader ports;
  double weight;
  TRY(take_batch(model, EVALUATING, inputs, targets, &ports, &weight));
  TRY(nnacl_run(&model->routines[EVALUATING].program, &model->host, NULL));
  *loss = *model->loss;
  return NNACL_OK;
}

int nnacl_predict(NnaclModel *model, const NnaclArray *inputs, NnaclArray *outputs) {
  if (!model || !outputs) return null_argument();
  Routine *routine = &model->routines[PREDICTING];
  Reader ports;
  double weight;
  size_t length;
  TRY(take_batch(model, PREDICTING, inputs, NULL, &ports, &weight));
  TRY(nnacl_run(&routine->program, &model->host, NULL));
  for (size_t i = 0; i < model->outputs.count; i++)
    TRY(read_port(&ports, routine, &PORT, &outputs[i], &length));
  return NNACL_OK;
}

int nnacl_set_lr(NnaclModel *model, float lr) {
  if (!model) return null_argument();
  if (!(lr >= 0 && isfinite(lr)))
    return nnacl_fail(NNACL_PARAM_INVALID, "lr must be finite and at least 0, not %g", lr);
  model->trainer.lr = lr;
  return NNACL_OK;
}

unsigned long long nnacl_steps(const NnaclModel *model) {
  return model ? model->trainer.progress.steps : 0;
}

static const NnaclTensor *listed(const Tensors *list, size_t *count) {
  if (count) *count = list ? list->count : 0;
  return list ? list->tensors : NULL;
}

const NnaclTensor *nnacl_inputs(const NnaclModel *model, size_t *count) {
  return listed(model ? &model->inputs : NULL, count);
}

const NnaclTensor *nnacl_targets(const NnaclModel *model, size_t *count) {
  return listed(model ? &model->targets : NULL, count);
}

const NnaclTensor *nnacl_outputs(const NnaclModel *model, size_t *count) {
  return listed(model ? &model->outputs : NULL, count);
}

const NnaclTensor *nnacl_weights(const NnaclModel *model, size_t *count) {
  return listed(model ? &model->weights : NULL, count);
}

const NnaclTensor *nnacl_weight(const NnaclModel *model, const char *name) {
  if (!model || !name) return null_argument(), NULL;
  for (size_t i = 0; i < model->weights.count; i++)
    if (strcmp(model->weights.tensors[i].name, name) == 0) return &model->weights.tensors[i];
  return nnacl_fail(NNACL_PARAM_INVALID, "the model has no weight %s", name), NULL;
}

const char *nnacl_metadata(const NnaclModel *model) { return model ? model->metadata : NULL; }
