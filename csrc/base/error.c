#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[1024];

const char *nnacl_last_error(void) { return message; }

int nnacl_fail(int status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  return status;
}

void nnacl_explain(const char *format, ...) {
  const size_t used = strlen(message);
  va_list values;
  va_start(values, format);
  vsnprintf(message + used, sizeof message - used, format, values);
  va_end(values);
}

int nnacl_blame(int status, const char *action, const char *subject) {
  char cause[sizeof message];
  memcpy(cause, message, sizeof cause);
  return nnacl_fail(status, "%s %.400s: %s", action, subject, cause);
}
