// What a built-in loss asks of its targets, and what they weigh.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Fractions lie between 0 and 1. Probabilities do too, and each row of them adds up to 1.
#define EACH_TARGET_KIND(X) \
  X(NUMBERS)                \
  X(FRACTIONS)              \
  X(PROBABILITIES)          \
  X(LABELS)
#define TARGET_MEMBER(name) TARGET_##name,
typedef enum { EACH_TARGET_KIND(TARGET_MEMBER) TARGET_KINDS } TargetKind;
#define TARGET_WORD(name) #name " "
#define TARGET_WORDS EACH_TARGET_KIND(TARGET_WORD)

enum { IGNORED_LABEL = -1 };  // of a row that does not count, as the kernels take it

typedef struct {
  TargetKind kind;
  size_t classes;  // of labels and probabilities; at least 1
  bool ignores;
  int64_t ignore_index;
  const double *class_weights;  // may be NULL
} TargetRule;

// Labels are int64 if they are wide, and else int32. All other targets are float32.
typedef struct {
  const void *data;
  size_t count;
  bool is_wide;
} Targets;

// The first element at fault, or the count. A row with a wrong sum is at fault from its start.
size_t nnacl_first_bad_target(const TargetRule *rule, Targets given);

// Writes checked targets as the kernels take them.
void nnacl_copy_targets(const TargetRule *rule, Targets given, void *copy);

// What a mean over such a copy divides by.
double nnacl_target_terms(const TargetRule *rule, const void *copy, size_t count);
