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

const char *ac_category_name(AcCategory category) {
  static const char *const names[AC_CATEGORY_COUNT] = {
      "weights",   "optimizer", "activations", "weight_gradients", "activation_gradients",
      "workspace", "io"};
  return names[category];
}

const char *ac_phase_name(AcPhase phase) {
  static const char *const names[AC_PHASE_COUNT] = {"forward", "backward", "update"};
  return names[phase];
}

static void print_details(FILE *out, const AcBufferInfo *buffer, AcSizes at) {
  AcShape shape = ac_shape_at(buffer->rank, buffer->dims, at);
  if (buffer->type)
    fprintf(out, " type=%s shape=%s", ac_type_name(buffer->type), ac_shape_text(&shape).chars);
}

static void print_module(FILE *out, const AcBufferInfo *buffer) {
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
  if (ac_model_varies(lifetimes->model))
    fprintf(out, " used=%" PRId64 " live_used=%" PRId64, ac_lifetimes_used(lifetimes, buffer),
            lifetimes->used_bytes);
  const AcModel *model = lifetimes->model;
  if (model->trains)
    fprintf(out, " category=%s phase=%s", ac_category_name(ac_category_at(buffer, step)),
            ac_phase_name(model->steps[step].phase));
  if (has_details) print_details(out, buffer, ac_lifetimes_sizes(lifetimes));
  if (has_details || model->trains) print_module(out, buffer);
  fputc('\n', out);
}

void ac_trace_print_size(FILE *out, const AcLifetimes *lifetimes, int size, int step) {
  const arenac_dimension *dimension = &lifetimes->model->shapes.dimensions[size];
  fputs("SIZE: ", out);
  ac_print_name(out, dimension->name);
  fprintf(out, " value=%" PRId64 " largest=%" PRId64 " step=%d\n", lifetimes->run->sizes[size],
          dimension->largest, step);
}
