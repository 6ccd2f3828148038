// C libraries round logf and expf differently, so results that must repeat on every system use
// these. They have glibc's bits, and so Linux's results are those of earlier releases.
#pragma once

float nnacl_logf(float x);
float nnacl_expf(float x);
