// Writes the lines of the trace, for the executable and for ARENAC_TRACE alike.
#include "runtime/host/trace.h"

#include "runtime/formats/element.h"

#include <inttypes.h>

void ac_print_name(FILE *out, const char *name) {
  for (const unsigned char *at = (const unsigned char *)name; *at; at++)
    fprintf(out, *at < ' ' || *at == 0x7f ? "\\x%02x" : "%c", *at);
}

const char *ac_space_name(AcSpace space) {
  static const char *const names[] = {"arena", "weights", "io"};
  return names[space];
}

static void print_details(FILE *out, const AcBufferInfo *buffer) {
  AcShape shape = ac_shape(buffer->rank, buffer->dims);
  if (buffer->type)
    fprintf(out, " type=%s shape=%s", ac_type_name(buffer->type), ac_shape_text(&shape).chars);
  if (!buffer->module) return;
  fputs(" module=", out);
  ac_print_name(out, buffer->module);
}

void ac_trace_print(FILE *out, const AcLifetimes *lifetimes, const AcBufferInfo *buffer, bool alive,
                    int step, bool has_details) {
  fputs(alive ? "ALLOC: " : "FREE: ", out);
  ac_print_name(out, buffer->name);
  fprintf(out, " space=%s offset=%" PRId64 " size=%" PRId64 " live=%" PRId64 " step=%d",
          ac_space_name(buffer->space), buffer->offset, buffer->size, lifetimes->live_bytes, step);
  if (has_details) print_details(out, buffer);
  fputc('\n', out);
}
