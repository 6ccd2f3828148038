// What went wrong, in words. Each thread has its own latest message.
#pragma once

#include "nnacl.h"

enum { NNACL_NOT_FINITE = 4, NNACL_NO_MEMORY = 5, NNACL_BAD_FILE = 6, NNACL_IO_ERROR = 7 };
const char *nnacl_last_error(void);

// Starts a new message, and returns `status`.
__attribute__((format(printf, 2, 3))) int nnacl_fail(int status, const char *format, ...);

// Adds to the message.
__attribute__((format(printf, 1, 2))) void nnacl_explain(const char *format, ...);

// Returns from the function with any status but NNACL_OK.
#define TRY(call)                        \
  do {                                   \
    const int tried = (call);            \
    if (tried != NNACL_OK) return tried; \
  } while (0)
