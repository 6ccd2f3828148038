// A model of the C library: what opening reads from a file, for the driver to run.
// docs/file-format.md describes the file, and nnacl_py/_training/exporting/ writes it.
#pragma once

#include "runtime/step.h"
#include "runtime/targets.h"
#include "system/files.h"

enum { MOST_FREE_SIZES = 32, MOST_VARIANTS = 1024 };

// The start of the file's first tensor. The program follows, and then zeros to a multiple of 64.
typedef struct {
  char magic[8];
  uint64_t version, program_bytes, checksum;
} Seal;

Seal nnacl_seal(const void *program, size_t bytes);
bool nnacl_runs_version(uint64_t version);

// One lasting array, or several that overlap.
typedef struct {
  Array array;
  const uint8_t *source;  // its first values; the rest are zeros
  size_t source_bytes;
  bool is_saved;  // back to where the source lies in the file
} Block;

// What a port asks beyond its tensor's type and largest shape.
typedef struct {
  size_t free_size[MAX_RANK];  // for each axis: 1 + the free size that it sets, or 0
  TargetRule rule;
} PortRule;

typedef struct {
  NnaclTensor *tensors;
  PortRule *rules;  // weights have none
  size_t count;
} Tensors;

typedef enum { PREDICTING, EVALUATING, STEPPING, PURPOSES } Purpose;

// One purpose's programs. Each variant serves the sizes for which its assumptions hold, and one at
// a time is bound.
typedef struct {
  Reader variants;
  size_t variant_count;
  size_t most_values, most_places, most_arrays, arena_bytes;
  size_t *places;
  Array *arrays;
  Frame frame;
  Program program;
  bool is_chosen;
  Reader ports;  // of the chosen variant
} Routine;

// The file's tensor of that name. Doubles hold the counts exactly.
typedef struct {
  double steps, updates, pending_steps, pending_rows, lr;
} SavedProgress;

enum { TRAINER_PROGRAMS = 7 };

struct NnaclModel {
  const uint8_t *file;
  size_t file_bytes;
  MappedFile mapping;  // it has no data if the bytes are the user's, or have been copied
  struct Allocation *allocations;
  NnaclMemory memory;

  const char *metadata;
  Block *blocks;
  size_t block_count;
  Tensors weights, inputs, targets, outputs;
  Routine routines[PURPOSES];
  Array arena;
  Host host;

  Trainer trainer;
  Program programs[TRAINER_PROGRAMS];
  Frame no_frame;
  Schedule schedule;
  SavedProgress *progress;
  const float *loss;
  double terms_per_row;  // a batch weighs its first target's terms over this or, for 0, its rows
};

int nnacl_damaged_file(void);

// Reads the list of a program's arrays into `arrays`, which has room for `room`, and then its code.
bool nnacl_read_program(Reader *reader, const NnaclModel *model, Array *arrays, size_t room,
                        Program *program);

// Binds the variant for these free sizes, unless it is bound for them already.
int nnacl_choose_variant(const NnaclModel *model, Routine *routine, const double *free);

// The most that any of a model's programs asks for.
typedef struct {
  size_t scratch_bytes, workspace;
} Needs;

static inline void add_needs(Needs *needs, const Program *bound) {
  needs->scratch_bytes = size_max(needs->scratch_bytes, bound->scratch_bytes);
  needs->workspace = size_max(needs->workspace, bound->workspace);
}

// Binds each variant for the sizes that it names, and so checks it.
int nnacl_check_variants(NnaclModel *model, Routine *routine, Needs *needs);
