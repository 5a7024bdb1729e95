// Formatting the cause of a failure.
#include "runtime/formats/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool ac_error(AcError *error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  return false;
}

bool ac_error_within(AcError *error, const char *format, ...) {
  char place[sizeof error->message / 2];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(place, sizeof place, format, arguments);
  va_end(arguments);
  AcError cause = *error;
  return ac_error(error, "%s: %s", place, cause.message);
}
