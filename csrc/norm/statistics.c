// A norm's statistics, and what the gradients owe to them.
#include <string.h>

#include "net/operations.h"
#include "norm/formulas.h"
#include "norm/moments.h"
#include "norm/shape.h"
#include "norm/sum.h"
#include "optimizer/kernels.h"

enum { PILOT_ROWS = 16 };
static const double MOST_SHARE_OF_SHIFT = 0.9;  // in the squares about a pilot

// The mean of a few scattered rows. Moments about it need one pass over x, and do not cancel as
// moments about zero would where the mean is large.
static void take_pilots(const Kernels *kernels, const Norm *n, const float *x, float *pilots) {
  size_t rows = size_min(n->rows, PILOT_ROWS), step = rows > 1 ? (n->rows - 1) / (rows - 1) : 1;
  for (size_t sample = 0; sample < n->samples; sample++) {
    float *mean = pilots + sample * n->channels;
    ColumnTerms terms = {.x = x + sample * n->rows * n->channels,
                         .rows = rows,
                         .columns = n->channels,
                         .stride = step * n->channels};
    kernels->norm->sum_columns(&terms, mean, 0);
    kernels->optimizer->blend(1 / (float)rows, mean, 0, mean, n->channels);
  }
}

// An outlier among a pilot's rows puts it so far off that the squares about it lose the variance's
// digits. Returns whether that has happened, and then moves the pilots to the means.
static bool correct_pilots(const Norm *n, const float *sums, float *pilots) {
  bool far = false;
  for (size_t start = 0; start < n->entries; start += n->channels) {
    const float *sum = sums + 2 * start, *squares = sum + n->channels;
    for (size_t c = 0; c < n->channels; c++)
      far |= (double)sum[c] * sum[c] > MOST_SHARE_OF_SHIFT * (double)n->rows * squares[c];
  }
  for (size_t start = 0; far && start < n->entries; start += n->channels) {
    for (size_t c = 0; c < n->channels; c++)
      pilots[start + c] += sums[2 * start + c] / (float)n->rows;
  }
  return far;
}

void nnacl_take_moments(Call *call, Norm n, const float *x, float *pilots) {
  if (call->status != NNACL_OK || n.length == 0) return;
  float *sums = pilots + n.entries;
  if (running(call)) take_pilots(call->kernels, &n, x, pilots);
  const ColumnTerms terms = {
      .kind = SUM_MOMENTS, .x = x, .rows = n.rows, .columns = n.channels, .affine.mean = pilots};
  const size_t used = call->used;
  nnacl_sum_columns(call, terms, n.samples, sums);
  call->used = used;
  if (running(call) && correct_pilots(&n, sums, pilots))
    nnacl_sum_columns(call, terms, n.samples, sums);
}

#define NORM_MOMENTS(X) \
  NORM(X)               \
  X(Floats, x)          \
  X(FloatsOut, moments)
OPERATION(norm_moments, NORM_MOMENTS) {
  const Norm n = checked_norm(call, GATHER(Norm, NORM));
  const float *x = BUFFER(x, n.length);
  nnacl_take_moments(call, n, x, BUFFER(moments, NORM_MOMENT_ROWS * n.entries));
}

// Of the group that begins at channel `first` of the sample that begins at entry `start`.
static void group_statistics(const Norm *n, const float *moments, const float *weight, double eps,
                             size_t start, size_t first, float *saved) {
  const float *pilots = moments + start + first, *sums = moments + n->entries + 2 * start + first,
              *squares = sums + n->channels;
  double rows = (double)n->rows, share = 1 / (rows * (double)n->group), mean = 0, variance = 0;
  for (size_t c = 0; c < n->group; c++) mean += TOTAL_OF(pilots[c], sums[c], rows) * share;
  for (size_t c = 0; c < n->group; c++) {
    double shift = pilots[c] - mean;
    variance += SHIFTED_SQUARES(squares[c], sums[c], shift, rows) * share;
  }
  const float inverse_deviation = 1 / sqrtf((float)((variance < 0 ? 0 : variance) + eps));
  for (size_t c = first; c < first + n->group; c++) {
    saved[start + c] = (float)mean;
    saved[n->entries + start + c] = inverse_deviation * weight[c];
    saved[2 * n->entries + start + c] = inverse_deviation;
  }
}

// Without moments this uses the running statistics, and with them it updates those.
#define NORM_STATISTICS(X)           \
  NORM(X)                            \
  X(double, eps)                     \
  X(double, momentum)                \
  X(OptionalFloats, moments)         \
  X(Floats, weight)                  \
  X(OptionalFloatsOut, running_mean) \
  X(OptionalFloatsOut, running_var)  \
  X(FloatsOut, saved)
OPERATION(norm_statistics, NORM_STATISTICS) {
  const Norm n = checked_norm(call, GATHER(Norm, NORM));
  const float *moments = BUFFER(moments, NORM_MOMENT_ROWS * n.entries),
              *weight = BUFFER(weight, n.channels);
  float *running_mean = BUFFER(running_mean, n.channels),
        *running_var = BUFFER(running_var, n.channels),
        *saved = BUFFER(saved, NORM_SAVED_ROWS * n.entries);
  require(call, running_mean ? running_var && n.group == 1 && (!moments || n.samples <= 1)
                             : !running_var && moments);
  float *updated = moments && running_mean ? nnacl_scratch(call, 2 * n.channels) : NULL;
  if (!running(call) || n.length == 0) return;

  for (size_t start = 0; start < n.entries; start += n.channels) {
    if (n.group > 1) {
      for (size_t c = 0; c < n.channels; c += n.group)
        group_statistics(&n, moments, weight, args->eps, start, c, saved);
      continue;
    }
    const bool is_finite = call->kernels->norm->channel_statistics(
        &(ChannelStatistics){.channels = n.channels,
                             .apart = n.entries,
                             .rows = (double)n.rows,
                             .eps = args->eps,
                             .momentum = args->momentum,
                             .pilots = moments ? moments + start : NULL,
                             .sums = moments ? moments + n.entries + 2 * start : NULL,
                             .weight = weight,
                             .running_mean = running_mean,
                             .running_var = running_var,
                             .updated = updated,
                             .saved = saved + start});
    if (!updated || !is_finite) continue;  // one NaN in them would stay for ever
    memcpy(running_mean, updated, n.channels * sizeof(float));
    memcpy(running_var, updated + n.channels, n.channels * sizeof(float));
  }
}

#define NORM_GRAD_SUMS(X) \
  NORM(X)                 \
  X(Clamp, clamp)         \
  X(Floats, x)            \
  X(Floats, saved)        \
  X(Floats, bias)         \
  X(Floats, dy)           \
  X(FloatsOut, sums)
OPERATION(norm_grad_sums, NORM_GRAD_SUMS) {
  const Norm n = checked_norm(call, GATHER(Norm, NORM));
  const float *x = BUFFER(x, n.length), *dy = BUFFER(dy, n.length),
              *saved = BUFFER(saved, NORM_SAVED_ROWS * n.entries), *bias = BUFFER(bias, n.channels);
  float *sums = BUFFER(sums, NORM_SUM_ROWS * n.entries);
  if (call->status != NNACL_OK) return;
  const ColumnTerms terms = {SUM_NORM_GRAD,
                             x,
                             dy,
                             n.rows,
                             n.channels,
                             0,
                             saved_affine(saved, n.entries, bias, args->clamp)};
  nnacl_sum_columns(call, terms, n.samples, sums);
}

static void parameter_gradients(const Norm *n, const float *sums, const float *inverses,
                                float *dweight, float *dbias) {
  for (size_t c = 0; c < n->channels; c++) {
    double weight = 0, bias = 0;
    for (size_t start = 0; n->length && start < n->entries; start += n->channels) {
      bias += sums[2 * start + c];
      weight += (double)sums[2 * start + n->channels + c] * inverses[start + c];
    }
    if (dweight) dweight[c] = (float)weight;
    if (dbias) dbias[c] = (float)bias;
  }
}

static void statistics_gradients(const Norm *n, const float *sums, const float *inverses,
                                 const float *weight, float *line) {
  float *slope = line, *offset = line + n->entries;
  const double share = -1 / ((double)n->rows * (double)n->group);
  for (size_t start = 0; start < n->entries; start += n->channels) {
    for (size_t c = 0; c < n->channels; c += n->group) {
      double total = 0, moment = 0, inverse = inverses[start + c];
      for (size_t k = c; k < c + n->group; k++) {
        total += (double)weight[k] * sums[2 * start + k];
        moment += (double)weight[k] * sums[2 * start + n->channels + k];
      }
      for (size_t k = c; k < c + n->group; k++) {
        offset[start + k] = (float)LINE_OFFSET(total, share, inverse);
        slope[start + k] = (float)LINE_SLOPE(moment, share, inverse);
      }
    }
  }
}

// The line is for statistics that are the batch's own. That of running ones is zero.
#define NORM_GRAD_TERMS(X)      \
  NORM(X)                       \
  X(Floats, sums)               \
  X(Floats, saved)              \
  X(Floats, weight)             \
  X(OptionalFloatsOut, dweight) \
  X(OptionalFloatsOut, dbias)   \
  X(OptionalFloatsOut, line)
OPERATION(norm_grad_terms, NORM_GRAD_TERMS) {
  const Norm n = checked_norm(call, GATHER(Norm, NORM));
  const float *sums = BUFFER(sums, NORM_SUM_ROWS * n.entries),
              *saved = BUFFER(saved, NORM_SAVED_ROWS * n.entries),
              *weight = BUFFER(weight, n.channels);
  float *dweight = BUFFER(dweight, n.channels), *dbias = BUFFER(dbias, n.channels),
        *line = BUFFER(line, NORM_LINE_ROWS * n.entries);
  if (!running(call)) return;
  const float *inverses = saved + 2 * n.entries;
  if (n.samples == 1 && n.group == 1 && n.length) {
    call->kernels->norm->channel_grad_terms(&(ChannelGradTerms){
        n.channels, (double)n.rows, sums, inverses, weight, dweight, dbias, line});
    return;
  }
  if (dweight || dbias) parameter_gradients(&n, sums, inverses, dweight, dbias);
  if (line && n.length) statistics_gradients(&n, sums, inverses, weight, line);
  if (line && !n.length) memset(line, 0, args->line.length * sizeof(float));
}
