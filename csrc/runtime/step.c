#include "runtime/step.h"

#include <math.h>

// Leaves a little room below float32's largest value.
static const double LARGEST_NORM = 1e38;

// Of a step's gradients, so that neither their sums nor the optimizer's state overflow.
static double largest_norm(const Trainer *trainer, double weight) {
  const bool is_clipped = trainer->clip_norm > 0 && trainer->clip_norm <= trainer->largest_norm;
  const double largest = is_clipped ? LARGEST_NORM : fmin(trainer->largest_norm, LARGEST_NORM);
  if (trainer->steps_per_update <= 1) return largest;
  return fmin(largest, LARGEST_NORM / fmax(weight, 1)) / (double)trainer->steps_per_update;
}

static int blend(Trainer *trainer, Host *host, Program *program, double source, double target) {
  trainer->dials->source_factor = source;
  trainer->dials->target_factor = target;
  return nnacl_run(program, host, NULL);
}

// Makes the gradients those of all the pending batches together.
static int release(Trainer *trainer, Host *host, double weights) {
  TRY(blend(trainer, host, trainer->release, trainer->averages && weights ? 1 / weights : 1, 0));
  return trainer->clip_norm > 0 ? nnacl_run(trainer->measure, host, NULL) : NNACL_OK;
}

// From gradients that have been measured.
static int update(Trainer *trainer, Host *host) {
  trainer->dials->clip_norm = trainer->clip_norm;
  if (trainer->clip_norm > 0) TRY(nnacl_run(trainer->clip, host, NULL));
  const double *factors = trainer->rates + trainer->groups;
  for (size_t i = 0; i < trainer->groups; i++)
    trainer->rates[i] = trainer->lr * trainer->lr_factor * factors[i];
  TRY(nnacl_run(trainer->update, host, NULL));
  Progress *progress = &trainer->progress;
  *progress = (Progress){.steps = progress->steps, .updates = progress->updates + 1};
  return NNACL_OK;
}

int nnacl_update(Trainer *trainer, Host *host) {
  const Progress *progress = &trainer->progress;
  TRY(progress->pending_steps ? release(trainer, host, progress->pending_rows)
                              : nnacl_run(trainer->measure, host, NULL));
  return update(trainer, host);
}

static int attempt(Trainer *trainer, Host *host, Program *gradients, const float *loss,
                   double weight) {
  if (trainer->counter) trainer->counter->step++;
  TRY(nnacl_run(gradients, host, NULL));
  if (gradients && !isfinite(*loss))
    return nnacl_fail(NNACL_NOT_FINITE, "the loss is %g, so the step was skipped", *loss);
  TRY(nnacl_run(trainer->measure, host, NULL));
  const double limit = largest_norm(trainer, weight);
  if (!(trainer->dials->squares <= limit * limit))
    return nnacl_fail(NNACL_NOT_FINITE,
                      "the gradients overflow or are NaN, so the step was skipped");

  Progress *progress = &trainer->progress;
  const bool accumulates = trainer->steps_per_update > 1 || progress->pending_steps > 0;
  if (accumulates)
    TRY(blend(trainer, host, trainer->accumulate, weight, progress->pending_steps > 0));
  if (next_step_updates(trainer)) {
    if (accumulates) TRY(release(trainer, host, progress->pending_rows + weight));
    TRY(update(trainer, host));
  } else {
    progress->pending_steps++;
    progress->pending_rows += weight;
  }
  progress->steps++;
  return NNACL_OK;
}

int nnacl_take_step(Trainer *trainer, Host *host, Program *gradients, const float *loss,
                    double weight) {
  TRY(nnacl_run(trainer->backup, host, NULL));
  const int status = attempt(trainer, host, gradients, loss, weight);
  if (status != NNACL_OK) TRY(nnacl_run(trainer->restore, host, NULL));
  return status;
}

double nnacl_schedule_factor(const Schedule *schedule, double updates) {
  const double warmup = schedule->warmup, floor = schedule->floor;
  if (schedule->cosine_steps > 0 && updates >= warmup) {
    const double progress = fmin((updates - warmup) / (schedule->cosine_steps - warmup), 1);
    return floor + (1 - floor) * (1 + cos(M_PI * progress)) / 2;
  }
  double passed = 0;
  for (size_t i = 0; i < schedule->milestone_count; i++)
    passed += updates >= schedule->milestones[i];
  return fmin((updates + 1) / fmax(warmup, 1), 1) * pow(schedule->factor, passed);
}
