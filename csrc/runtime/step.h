// A training step, which is all or nothing: gradients, their checks, accumulation, clipping and the
// update.
#pragma once

#include "runtime/program.h"

// The settings that the programs on gradients read, and the sum that they write.
typedef struct {
  double source_factor, target_factor;  // of `accumulate` and `release`
  double squares, clip_norm;
} Dials;

typedef struct {
  uint64_t steps, updates;
  uint64_t pending_steps;  // accumulated since the last update
  double pending_rows;     // or, where tokens count, those batches' weights
} Progress;

// What random numbers are a hash of.
typedef struct {
  uint64_t seed, step, first_row;
} Counter;

// Any program may be NULL.
typedef struct {
  Program *backup, *restore;      // of what changes before the step's fate is known
  Program *measure, *clip;        // of all the gradients together
  Program *accumulate, *release;  // add the gradients to their sums; make the sums the gradients
  Program *update;
  Dials *dials;
  Counter *counter;  // may be NULL

  // The update reads a rate for each group of parameters. They are followed by the groups' factors.
  double *rates;
  size_t groups;
  double lr, lr_factor;

  uint64_t steps_per_update;
  double clip_norm;     // 0 for none
  double largest_norm;  // of gradients that the optimizer's state can take
  bool averages;        // whether the loss is a mean over the batches' weights, or a sum
  Progress progress;
} Trainer;

static inline bool next_step_updates(const Trainer *trainer) {
  return trainer->progress.pending_steps + 1 >= trainer->steps_per_update;
}

// `gradients` fills them and writes `loss`. With any status but NNACL_OK only they have changed.
int nnacl_take_step(Trainer *trainer, Host *host, Program *gradients, const float *loss,
                    double weight);

// Updates from the pending steps now or, if there are none, from the gradients as they stand.
int nnacl_update(Trainer *trainer, Host *host);

// All the built-in schedules: a warm-up, and then half a cosine or a factor at each milestone.
typedef struct {
  double warmup;
  double cosine_steps, floor;  // no cosine for 0 steps
  double factor;
  const double *milestones;
  size_t milestone_count;
} Schedule;

double nnacl_schedule_factor(const Schedule *schedule, double updates);
