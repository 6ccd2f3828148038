#include "sweep/blockwise.h"

#include <math.h>
#include <string.h>

enum { WANTED_SECTIONS = 64, BLOCK_CYCLES = 500 };

// Each chunk has a dw of its own, and each of a chunk's sections has norm sums of its own.
typedef struct {
  const Sweep *forward;
  const Blockwise *pass;
  BackwardData data;
  size_t sections;  // in a chunk
  Split split;
} Tasks;

static void run_section(const Tasks *job, BackwardTask *task, size_t section, float *workspace) {
  const Blockwise *pass = job->pass;
  const Span chunk = nth_mixed_share(pass->blocks, pass->chunks, section / job->sections);
  const Span blocks = nth_share(chunk.count, job->sections, section % job->sections);
  const size_t channels = job->forward->source_c;
  if (job->data.norm_sums) {
    task->data.norm_sums = job->data.norm_sums + section * 2 * channels;
    for (size_t row = 0; row < 2; row++)
      memset(task->data.norm_sums + row * channels + task->x.first, 0,
             task->x.count * sizeof(float));
  }
  for (size_t i = 0; i < blocks.count; i++, task->adds = true)
    pass->run_block(pass->context, task, chunk.first + blocks.first + i, workspace);
}

static void run_tasks(const void *context, size_t begin, size_t end, float *workspace) {
  const Tasks *job = context;
  const Blockwise *pass = job->pass;
  for (size_t index = begin; index < end; index++) {
    const Part part = nth_part(&job->split, index);
    const size_t group = part.grid % pass->groups, place = part.grid / pass->groups;
    BackwardTask task = {group, part.rows, part.columns, job->data, false};
    task.x.first += group * pass->x.length, task.dy.first += group * pass->dy.length;
    if (!task.data.dw) {
      run_section(job, &task, place, workspace);
      continue;
    }
    task.data.dw += place * weights_length(job->forward);
    for (size_t i = 0; i < job->sections; i++)
      run_section(job, &task, place * job->sections + i, workspace);
    if (pass->store_dw) pass->store_dw(pass->context, &task, workspace);
  }
}

static Split split_for(size_t threads, const Tasks *job, bool has_dx, bool has_dw) {
  const Blockwise *pass = job->pass;
  const size_t places = pass->chunks * (has_dw ? 1 : job->sections);
  const double blocks = (double)divide_up(pass->blocks, places);
  Work work = {places * pass->groups, pass->x, pass->dy,
               blocks * pass->product_cycles * (has_dx + has_dw), blocks * BLOCK_CYCLES};
  work.rows.cycles = blocks * (has_dw * pass->x.cycles + has_dx * pass->dx_cycles);
  work.columns.cycles *= blocks;
  if (has_dx) work.columns.unit = work.columns.most;
  return nnacl_split_among(threads, work);
}

typedef struct {
  Tasks dx, dw;
} Apart;

// The two kinds alternate evenly, so that a thread that runs out finds either kind nearby.
static void run_either(const void *context, size_t begin, size_t end, float *workspace) {
  const Apart *job = context;
  const size_t dxs = job->dx.split.tasks, all = dxs + job->dw.split.tasks;
  for (size_t i = begin; i < end; i++) {
    const size_t done = divide_up(i * dxs, all);
    const bool is_dx = divide_up((i + 1) * dxs, all) > done;
    const size_t task = is_dx ? done : i - done;
    run_tasks(is_dx ? &job->dx : &job->dw, task, task + 1, workspace);
  }
}

// dx needs all of dy's channels and dw all of a chunk's pixels, so a task of both is large. Apart,
// they read everything twice, but there are more of them, and each fills the other's gaps.
static bool runs_apart(Call *call, const Tasks *both) {
  const size_t half = call_threads(call) / 2;
  if (!both->data.dx || both->pass->dy.length == 1 || both->split.tasks < 2 || half == 0)
    return false;
  Apart job = {*both, *both};
  job.dx.split = split_for(half, both, true, false);
  job.dw.split = split_for(half, both, false, true);
  if (fmax(job.dx.split.cycles, job.dw.split.cycles) >= both->split.cycles) return false;
  job.dw.data.dx = job.dw.data.norm_sums = job.dx.data.dw = NULL;
  const size_t cycles = size_max(job.dx.split.task_cycles, job.dw.split.task_cycles);
  nnacl_parallel(call, (Job){run_either, &job, job.dx.split.tasks + job.dw.split.tasks, cycles,
                             both->pass->workspace});
  return true;
}

void nnacl_blockwise_backward(Call *call, const Sweep *forward, const Blockwise *pass,
                              BackwardData data) {
  Tasks job = {.forward = forward, .pass = pass, .data = data};
  job.sections = size_clamp(WANTED_SECTIONS / pass->chunks, 1, pass->blocks / pass->chunks);
  job.data.dw = nnacl_chunk_gradients(call, forward, pass->chunks, data.dw);
  Partials sums = {NULL, pass->chunks * job.sections, 2 * forward->source_c, data.norm_sums};
  // Taking them is what applies the norm's clamp to dx, so they are taken even if nobody wants
  // them.
  if (forward->source_norm && data.dx)
    sums.data = job.data.norm_sums = nnacl_scratch(call, size_mul(sums.rows, sums.columns));
  job.split = split_for(call_threads(call), &job, data.dx, true);
  if (!runs_apart(call, &job))
    nnacl_parallel(call, split_job(run_tasks, &job, &job.split, pass->workspace));
  nnacl_add_chunk_gradients(call, forward, pass->chunks, job.data.dw, data.dw,
                            data.norm_sums ? sums : NO_PARTIALS);
}

void nnacl_take_norm_sums(const Kernels *kernels, const Sweep *forward, const BackwardTask *task,
                          Span pixels) {
  if (!task->data.norm_sums) return;
  const size_t c = task->x.first, at = pixels.first * forward->source_c + c;
  const Affine norm = affine_from(forward->source_norm, c);
  kernels->norm->mask_and_sum(&norm, task->data.x + at, task->data.dx + at,
                              (Extent){pixels.count, task->x.count, forward->source_c},
                              task->data.norm_sums + c);
}
