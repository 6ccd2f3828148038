// What a norm derives from one channel's sums. These serve doubles and vectors of them alike.
#pragma once

// From the moments about a pilot: the sum of x, and that of the squares about pilot - shift.
#define TOTAL_OF(pilot, sum, rows) ((pilot) * (rows) + (sum))
#define SHIFTED_SQUARES(squares, sum, shift, rows) \
  ((squares) + (shift) * (2 * (sum) + (shift) * (rows)))

// What dx owes to x's part in its own statistics is a line in x - mean. These take a group's
// weighted SUM_NORM_GRAD, -1 over the number of its elements, and its inverse deviation.
#define LINE_OFFSET(total, share, inverse) ((total) * (share) * (inverse))
#define LINE_SLOPE(moment, share, inverse) ((moment) * (share) * (inverse) * (inverse) * (inverse))
