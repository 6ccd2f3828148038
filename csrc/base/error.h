// What went wrong, in words. Each thread has its own latest message.
#pragma once

#include "nnacl.h"

// Starts a new message, and returns `status`.
__attribute__((format(printf, 2, 3))) int nnacl_fail(int status, const char *format, ...);

// Adds to the message.
__attribute__((format(printf, 1, 2))) void nnacl_explain(const char *format, ...);

// Puts "`action` `subject`: " before the message, and returns `status`.
int nnacl_blame(int status, const char *action, const char *subject);

// Returns from the function with any status but NNACL_OK.
#define TRY(call)                        \
  do {                                   \
    const int tried = (call);            \
    if (tried != NNACL_OK) return tried; \
  } while (0)
