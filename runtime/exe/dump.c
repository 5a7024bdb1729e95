// Prints and saves the tensors whose names match the patterns of --dump.
#include "runtime/exe/dump.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

enum { DUMPED_VALUES = 16, SAVED_TRIPS = 256 };

// A name may itself hold brackets or stars, so it always matches its own spelling.
static bool matches(const char *pattern, const char *name) {
  return !strcmp(pattern, name) || !fnmatch(pattern, name, 0);
}

bool ac_dump_check_patterns(AcSession *session) {
  const AcModel *model = session->model;
  const AcWords *patterns = &session->options->dumps;
  for (int i = 0; i < patterns->count; i++) {
    bool found = !strcmp(patterns->items[i], "*");
    for (int j = 0; !found && j < model->operand_count; j++)
      found = matches(patterns->items[i], model->operands[j].name);
    if (!found)
      return ac_error(&session->error,
                      "no step writes a tensor that matches '%s'; it may be a view or fused away, "
                      "and --dump '*' shows all that remain",
                      ac_label_name(patterns->items[i]).chars);
  }
  return true;
}

// Only the early trips are saved, so that a long loop does not fill the disk.
static bool save(AcSession *session, const AcOperandInfo *operand, const int64_t *trips,
                 const AcView *view) {
  AcError *error = &session->error;
  AcPath stem, path;
  if (!ac_path_format(&path, error, "%s/step_%d_%d", session->output_folder, operand->step,
                      operand->slot))
    return false;
  int64_t trips_so_far = 1;
  for (int i = 0; i < session->model->steps[operand->step].loop_depth; i++) {
    trips_so_far *= trips[i] + 1;
    if (trips_so_far > SAVED_TRIPS) return true;
    stem = path;
    if (!ac_path_format(&path, error, "%s%s_%" PRId64, stem.chars, i ? "" : "_trip", trips[i]))
      return false;
  }
  stem = path;
  return ac_path_format(&path, error, "%s.npy", stem.chars) &&
         ac_npy_write(path.chars, view, error);
}

static bool dump_operand(AcSession *session, const AcOperandInfo *operand, const int64_t *trips) {
  const AcBufferInfo *buffer = &session->model->buffers[operand->buffer];
  const AcRun *run = &session->host->run;
  const void *on_device =
      buffer->space == AC_SPACE_ARENA ? run->arena + buffer->offset : run->outputs[buffer->port];
  const char *start = ac_session_fetch(session, on_device, buffer->size);
  if (!start) return false;
  int depth = session->model->steps[operand->step].loop_depth;
  const AcSizes at = {session->model, run->sizes, trips[0]};
  int64_t offset = ac_extent_at(operand->offset, at);
  for (int i = 0; operand->advances && i < depth; i++)
    offset += trips[i] * ac_extent_at(operand->advances[i], at);
  AcView view = {
      .type = operand->type, .shape = ac_shape_at(operand->rank, operand->dims, at), .data = start};
  if (ac_shape_count(&view.shape)) view.data += offset * ac_type_size(operand->type);
  for (int axis = 0; axis < operand->rank; axis++)
    view.strides[axis] = ac_extent_at(operand->strides[axis], at);

  fputs("DUMP: ", session->events);
  ac_print_name(session->events, operand->name);
  fprintf(session->events, " step=%d", operand->step);
  for (int i = 0; i < depth; i++)
    fprintf(session->events, "%s%" PRId64, i ? "," : " trip=", trips[i]);
  fputc(' ', session->events);
  ac_view_print(session->events, &view, DUMPED_VALUES);
  return !session->output_folder || save(session, operand, trips, &view);
}

bool ac_dump_step(AcSession *session, int step, const int64_t *trips) {
  const AcModel *model = session->model;
  const AcWords *patterns = &session->options->dumps;
  for (const AcOperandInfo *operand = ac_first_operand(model, step); operand;
       operand = ac_next_operand(model, operand)) {
    bool wanted = false;
    for (int j = 0; !wanted && j < patterns->count; j++)
      wanted = matches(patterns->items[j], operand->name);
    if (wanted && !dump_operand(session, operand, trips)) return false;
  }
  return true;
}
