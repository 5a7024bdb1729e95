// Prints and saves the tensors whose names match the patterns of --dump.
#include "runtime/exe/dump.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

enum { DUMPED_VALUES = 16 };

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

static bool dump_operand(AcSession *session, const AcOperandInfo *operand, const int64_t *trips) {
  const AcBufferInfo *buffer = &session->model->buffers[operand->buffer];
  const char *space = ac_session_fetch(session, buffer->space, buffer->offset, buffer->size);
  if (!space) return false;
  int depth = session->model->steps[operand->step].loop_depth;
  int64_t offset = operand->offset;
  for (int i = 0; operand->advances && i < depth; i++) offset += trips[i] * operand->advances[i];
  AcView view = {.type = operand->type,
                 .shape = ac_shape(operand->rank, operand->dims),
                 .data = space + buffer->offset + offset * ac_type_size(operand->type)};
  for (int axis = 0; axis < operand->rank; axis++) view.strides[axis] = operand->strides[axis];

  fputs("DUMP: ", session->events);
  ac_print_name(session->events, operand->name);
  fprintf(session->events, " step=%d", operand->step);
  for (int i = 0; i < depth; i++)
    fprintf(session->events, "%s%" PRId64, i ? "," : " trip=", trips[i]);
  fputc(' ', session->events);
  ac_view_print(session->events, &view, DUMPED_VALUES);

  const char *folder = session->options->output_folder;
  AcPath path;
  return !folder || depth ||
         (ac_path_format(&path, &session->error, "%s/step_%d_%d.npy", folder, operand->step,
                         operand->slot) &&
          ac_npy_write(path.chars, &view, &session->error));
}

static int first_operand_from(const AcModel *model, int step) {
  int low = 0, high = model->operand_count;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (model->operands[middle].step < step)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

bool ac_dump_step(AcSession *session, int step, const int64_t *trips) {
  const AcModel *model = session->model;
  const AcWords *patterns = &session->options->dumps;
  for (int i = first_operand_from(model, step);
       i < model->operand_count && model->operands[i].step == step; i++) {
    bool wanted = false;
    for (int j = 0; !wanted && j < patterns->count; j++)
      wanted = matches(patterns->items[j], model->operands[i].name);
    if (wanted && !dump_operand(session, &model->operands[i], trips)) return false;
  }
  return true;
}
