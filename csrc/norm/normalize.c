// Batch and group normalisation. Statistics are taken over each sample's rows and each group's
// channels; batch normalisation is the case of one sample and one channel to a group.
#include <string.h>

#include "net/operations.h"
#include "norm/kernels.h"
#include "norm/sum.h"
#include "optimizer/kernels.h"

enum { PILOT_ROWS = 16 };
static const double MOST_SHARE_OF_SHIFT = 0.9;  // in the squares about a pilot

typedef struct {
  const Kernels *kernels;
  size_t samples, rows, channels, group, length;
  bool own_statistics;
  Clamp clamp;
  const float *x, *weight, *bias, *addend, *dy, *slope, *offset;
  float *mean, *scale, *inverse_deviation;  // `saved`, in this order, each samples by channels
  float *result;
} Norm;

// The dims of both operations: samples, rows, channels, groups, whether the statistics are x's own.
// Their first scalars and buffers: low, high; x, weight, bias, saved.
static bool norm_arguments(Call *call, const Arguments *args, Norm *norm) {
  const size_t *d = args->dims;
  const Buffer *b = args->buffers;
  if (!require(call, d[2] && d[3] && d[2] % d[3] == 0)) return false;
  size_t entries = size_mul(d[0], d[2]), length = size_mul(entries, d[1]);
  *norm = (Norm){.kernels = call->kernels,
                 .samples = d[0],
                 .rows = d[1],
                 .channels = d[2],
                 .group = d[2] / d[3],
                 .length = length,
                 .own_statistics = d[4],
                 .clamp = clamp_argument(args),
                 .x = input(call, &b[0], length),
                 .weight = input(call, &b[1], d[2]),
                 .bias = input(call, &b[2], d[2]),
                 .mean = output(call, &b[3], size_mul(3, entries))};
  if (call->status != NNACL_OK) return false;
  norm->scale = norm->mean + entries;
  norm->inverse_deviation = norm->mean + 2 * entries;
  return true;
}

static void map_rows(const void *context, size_t begin, size_t end, float *workspace UNUSED) {
  const Norm *n = context;
  for (size_t row = begin, count; row < end; row += count) {
    size_t sample = row / n->rows, entry = sample * n->channels, at = row * n->channels;
    count = size_min(end, (sample + 1) * n->rows) - row;
    Affine affine = {n->mean + entry, n->scale + entry, n->bias, n->clamp};
    if (n->dy) {
      NormGrad grad = {affine, n->slope + entry, n->offset + entry, n->x + at};
      n->kernels->norm->normalize_grad(&grad, n->dy + at, n->result + at, count, n->channels);
    } else {
      n->kernels->norm->normalize(&affine, n->x + at, n->addend ? n->addend + at : NULL,
                                  n->result + at, count, n->channels);
    }
  }
}

static void map_all_rows(Call *call, const Norm *n) {
  nnacl_parallel(call, (Job){map_rows, n, n->samples * n->rows, 2 + n->channels / 2, 0});
}

// The mean of a few scattered rows. Moments about it need one pass over x, and do not cancel as
// moments about zero would where the mean is large.
static void take_pilot_means(const Norm *n) {
  size_t rows = size_min(n->rows, PILOT_ROWS), step = rows > 1 ? (n->rows - 1) / (rows - 1) : 1;
  for (size_t sample = 0; sample < n->samples; sample++) {
    float *mean = n->mean + sample * n->channels;
    ColumnTerms terms = {.x = n->x + sample * n->rows * n->channels,
                         .rows = rows,
                         .columns = n->channels,
                         .stride = step * n->channels};
    n->kernels->norm->sum_columns(&terms, mean, 0);
    n->kernels->optimizer->blend(1 / (float)rows, mean, 0, mean, n->channels);
  }
}

// An outlier among a pilot's rows puts it so far off that the squares about it lose the variance's
// digits. Returns whether that has happened, and then moves the pilots to the means.
static bool correct_pilots(const Norm *n, const float *sums) {
  bool far = false;
  for (size_t start = 0; start < n->samples * n->channels; start += n->channels) {
    const float *sum = sums + 2 * start, *squares = sum + n->channels;
    for (size_t c = 0; c < n->channels; c++)
      far |= (double)sum[c] * sum[c] > MOST_SHARE_OF_SHIFT * (double)n->rows * squares[c];
  }
  for (size_t start = 0; far && start < n->samples * n->channels; start += n->channels) {
    for (size_t c = 0; c < n->channels; c++)
      n->mean[start + c] += sums[2 * start + c] / (float)n->rows;
  }
  return far;
}

// Replaces a group's pilot means by its mean, and returns its variance.
static double group_statistics(const Norm *n, const float *sums, float *means) {
  const float *squares = sums + n->channels;
  double rows = (double)n->rows, share = 1 / (rows * (double)n->group), mean = 0, variance = 0;
  for (size_t c = 0; c < n->group; c++) mean += (means[c] * rows + sums[c]) * share;
  for (size_t c = 0; c < n->group; c++) {
    double shift = means[c] - mean;
    variance += (squares[c] + shift * (2 * sums[c] + shift * rows)) * share;
    means[c] = (float)mean;
  }
  return variance < 0 ? 0 : variance;
}

// low, high, eps, momentum; x, weight, bias, saved, addend?, y?, moments?, running_mean?,
// running_var? The moments are x's, if the layer before has taken them.
void nnacl_op_normalize(Call *call, const Arguments *args) {
  Norm n;
  if (!norm_arguments(call, args, &n)) return;
  const Buffer *b = args->buffers;
  double eps = args->scalars[2], momentum = args->scalars[3];
  n.addend = optional_input(call, &b[4], n.length);
  n.result = optional_output(call, &b[5], n.length);
  float *running_mean = optional_output(call, &b[7], n.channels),
        *running_var = optional_output(call, &b[8], n.channels);
  if (!require(call, !running_mean == !running_var && (running_mean || n.own_statistics)) ||
      n.length == 0)
    return;

  const float *moments = optional_input(call, &b[6], 3 * n.channels);
  if (moments) {
    if (!require(call, n.own_statistics && n.samples == 1)) return;
    if (running(call)) memcpy(n.mean, moments, n.channels * sizeof(float));
    moments += n.channels;
  } else if (n.own_statistics) {
    float *sums = nnacl_scratch(call, 2 * n.samples * n.channels);
    if (running(call)) take_pilot_means(&n);
    ColumnTerms terms = {.kind = SUM_MOMENTS,
                         .x = n.x,
                         .rows = n.rows,
                         .columns = n.channels,
                         .affine.mean = n.mean};
    const size_t used = call->used;
    nnacl_sum_columns(call, terms, n.samples, sums);
    call->used = used;
    if (running(call) && correct_pilots(&n, sums)) nnacl_sum_columns(call, terms, n.samples, sums);
    moments = sums;
  }
  double unbiasing = (double)n.rows / ((double)n.rows - 1);
  for (size_t start = 0; running(call) && start < n.samples * n.channels; start += n.channels) {
    for (size_t c = 0; c < n.channels; c += n.group) {
      float *mean = n.mean + start + c;
      double variance =
          moments ? group_statistics(&n, moments + 2 * start + c, mean) : running_var[c];
      if (!moments) *mean = running_mean[c];
      if (moments && running_mean) {
        running_mean[c] = (float)((1 - momentum) * running_mean[c] + momentum * *mean);
        running_var[c] = (float)((1 - momentum) * running_var[c] + momentum * variance * unbiasing);
      }
      float inverse_deviation = 1 / sqrtf((float)(variance + eps));
      for (size_t k = c; k < c + n.group; k++) {
        n.inverse_deviation[start + k] = inverse_deviation;
        n.scale[start + k] = inverse_deviation * n.weight[k];
      }
    }
  }
  if (n.result) map_all_rows(call, &n);
}

static void parameter_gradients(const Norm *n, const float *sums, float *dweight, float *dbias) {
  for (size_t c = 0; c < n->channels; c++) {
    double weight = 0, bias = 0;
    for (size_t start = 0; n->length && start < n->samples * n->channels; start += n->channels) {
      bias += sums[2 * start + c];
      weight += (double)sums[2 * start + n->channels + c] * n->inverse_deviation[start + c];
    }
    dweight[c] = (float)weight;
    dbias[c] = (float)bias;
  }
}

// What dx owes to x's part in its own statistics: a line in x - mean.
static void statistics_gradients(const Norm *n, const float *sums, float *slope, float *offset) {
  double share = n->own_statistics ? -1 / ((double)n->rows * (double)n->group) : 0;
  for (size_t start = 0; start < n->samples * n->channels; start += n->channels) {
    for (size_t c = 0; c < n->channels; c += n->group) {
      double total = 0, moment = 0, inverse = n->inverse_deviation[start + c];
      for (size_t k = c; n->own_statistics && k < c + n->group; k++) {
        total += (double)n->weight[k] * sums[2 * start + k];
        moment += (double)n->weight[k] * sums[2 * start + n->channels + k];
      }
      for (size_t k = c; k < c + n->group; k++) {
        offset[start + k] = (float)(total * share * inverse);
        slope[start + k] = (float)(moment * share * inverse * inverse * inverse);
      }
    }
  }
}

// low, high; x, weight, bias, saved, dy, dx?, dweight?, dbias?, sums?, line?
// The sums are SUM_NORM_GRAD, if the layer after has taken them. The line is a NormGrad's slope and
// offset, for a layer before that works out dx as it reads.
void nnacl_op_normalize_grad(Call *call, const Arguments *args) {
  Norm n;
  if (!norm_arguments(call, args, &n)) return;
  const Buffer *b = args->buffers;
  size_t entries = n.samples * n.channels;
  n.dy = input(call, &b[4], n.length);
  n.result = optional_output(call, &b[5], n.length);
  float *dweight = optional_output(call, &b[6], n.channels),
        *dbias = optional_output(call, &b[7], n.channels);
  if (!require(call, !dweight == !dbias)) return;

  const float *sums = optional_input(call, &b[8], 2 * entries);
  float *line = optional_output(call, &b[9], 2 * entries);
  if (!sums && n.length && (dweight || n.own_statistics)) {
    ColumnTerms terms = {
        SUM_NORM_GRAD, n.x, n.dy, n.rows, n.channels, 0, {n.mean, n.scale, n.bias, n.clamp}};
    float *own_sums = nnacl_scratch(call, 2 * entries);
    nnacl_sum_columns(call, terms, n.samples, own_sums);
    sums = own_sums;
  }
  if (running(call) && dweight) parameter_gradients(&n, sums, dweight, dbias);
  if (!(n.result || line) || n.length == 0) return;
  if (!line) line = nnacl_scratch(call, 2 * entries);
  if (running(call)) {
    statistics_gradients(&n, sums, line, line + entries);
    n.slope = line, n.offset = line + entries;
  }
  if (n.result) map_all_rows(call, &n);
}
