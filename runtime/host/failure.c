// Writes the message of a failure without stdio, which would not fit a microcontroller.
#include "runtime/host/host.h"

#include <stdarg.h>
#include <string.h>

enum { LONGEST_STRING = 220 };

typedef struct {
  char *at, *end;
} Message;

static void put(Message *message, char letter) {
  if (message->at < message->end) *message->at++ = letter;
}

static void put_number(Message *message, unsigned long long number) {
  if (number >= 10) put_number(message, number / 10);
  put(message, (char)('0' + number % 10));
}

static void put_signed(Message *message, long long number) {
  if (number < 0) put(message, '-');
  put_number(message, number < 0 ? -(unsigned long long)number : (unsigned long long)number);
}

// A long path or name loses its start, which says the least.
static void put_string(Message *message, const char *string) {
  static const char digits[] = "0123456789abcdef";
  size_t length = strlen(string);
  if (length > LONGEST_STRING) {
    put_string(message, "...");
    string += length - LONGEST_STRING;
  }
  for (const unsigned char *at = (const unsigned char *)string; *at; at++) {
    if (*at < ' ' || *at == 0x7f)
      put_string(message, (const char[]){'\\', 'x', digits[*at >> 4], digits[*at & 15], '\0'});
    else
      put(message, (char)*at);
  }
}

static void put_format(AcHost *host, const char *format, va_list arguments) {
  Message message = {host->message + strlen(host->message),
                     host->message + sizeof host->message - 1};
  for (const char *at = format; *at; at++) {
    if (*at != '%') {
      put(&message, *at);
    } else if (*++at == 's') {
      put_string(&message, va_arg(arguments, const char *));
    } else if (*at == 'd') {
      put_signed(&message, va_arg(arguments, int));
    } else if (*at == 'l') {
      put_signed(&message, va_arg(arguments, long long));
      at += strlen("ld");
    } else {
      put_number(&message, va_arg(arguments, size_t));
      at += strlen("u");
    }
  }
  *message.at = '\0';
}

void ac_host_say(AcHost *host, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  put_format(host, format, arguments);
  va_end(arguments);
}

bool ac_host_fail(AcHost *host, arenac_status status, const char *format, ...) {
  if (host->status) return false;
  host->status = status;
  host->message[0] = '\0';
  va_list arguments;
  va_start(arguments, format);
  put_format(host, format, arguments);
  va_end(arguments);
  return false;
}
