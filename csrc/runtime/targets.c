#include "runtime/targets.h"

#include <math.h>

#include "copy/copy.h"

static const double ROW_SUM_TOLERANCE = 0.02;  // for rounded probabilities, or those in 16 bits

static int64_t label_at(Targets given, size_t i) {
  return given.is_wide ? ((const int64_t *)given.data)[i] : ((const int32_t *)given.data)[i];
}

static bool is_ignored(const TargetRule *rule, int64_t label) {
  return rule->ignores && label == rule->ignore_index;
}

size_t nnacl_first_bad_target(const TargetRule *rule, Targets given) {
  const float *values = given.data;
  if (rule->kind == TARGET_NUMBERS) return given.count;
  for (size_t i = 0; i < given.count; i++) {
    if (rule->kind != TARGET_LABELS) {
      if (!(values[i] >= 0 && values[i] <= 1)) return i;
    } else if ((uint64_t)label_at(given, i) >= size_min(rule->classes, INT32_MAX)) {
      if (!is_ignored(rule, label_at(given, i))) return i;
    }
  }
  if (rule->kind != TARGET_PROBABILITIES) return given.count;
  for (size_t row = 0; row < given.count / rule->classes; row++) {
    double sum = 0;
    for (size_t i = 0; i < rule->classes; i++) sum += values[row * rule->classes + i];
    if (fabs(sum - 1) > ROW_SUM_TOLERANCE) return row * rule->classes;
  }
  return given.count;
}

void nnacl_copy_targets(const TargetRule *rule, Targets given, void *copy) {
  int32_t *labels = copy;
  if (rule->kind != TARGET_LABELS) nnacl_copy_now(given.data, copy, given.count);
  for (size_t i = 0; rule->kind == TARGET_LABELS && i < given.count; i++) {
    const int64_t label = label_at(given, i);
    labels[i] = is_ignored(rule, label) ? IGNORED_LABEL : (int32_t)label;
  }
}

double nnacl_target_terms(const TargetRule *rule, const void *copy, size_t count) {
  if (rule->kind == TARGET_PROBABILITIES) return (double)(count / rule->classes);
  if (rule->kind != TARGET_LABELS) return (double)count;
  const int32_t *labels = copy;
  double terms = 0;
  for (size_t i = 0; i < count; i++)
    if ((size_t)labels[i] < rule->classes)
      terms += rule->class_weights ? rule->class_weights[labels[i]] : 1;
  return terms;
}
