// How the runtime's functions fail: they return false and leave the cause in an AcError.
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  char message[1024];
} AcError;

// Both return false. The second puts its text and a colon before the message that is there.
bool ac_error(AcError *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool ac_error_within(AcError *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

#ifdef __cplusplus
}
#endif
