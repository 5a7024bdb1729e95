#include "driver/write_back.h"

#include "base/files.h"
#include "base/scratch.h"
#include "frontend/export.h"
#include "runtime/formats/safetensors.h"

#include <errno.h>
#include <string.h>

typedef struct {
  Context *cx;
  const char *path;
  AcSafetensors file;
  Table used; // by name
} Checkpoint;

static void close_checkpoint(void *file) { ac_safetensors_close(file); }

static Checkpoint *checkpoint_open(Context *cx, const char *path) {
  Checkpoint *checkpoint = NEW(cx, Checkpoint);
  *checkpoint = (Checkpoint){cx, path};
  cx->file = path;
  AcError error;
  if (!ac_safetensors_open(path, &checkpoint->file, &error)) fail(cx, "%s", error.message);
  context_defer(cx, close_checkpoint, &checkpoint->file);
  if (!ac_safetensors_verify(&checkpoint->file, &error)) fail(cx, "%s", error.message);
  return checkpoint;
}

static const Tensor *read_weight(void *state, const char *name, const Tensor *old) {
  Checkpoint *checkpoint = state;
  Context *cx = checkpoint->cx;
  const AcNamedTensor *stored = ac_safetensors_find(&checkpoint->file, name);
  if (!stored) return NULL;
  const Tensor *weight = tensor_new(cx, old->type, old->layout.shape);
  AcShape shape = {old->layout.shape.rank};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = tensor_dim(old, axis);
  const AcView view = ac_view_row_major(old->type, shape, weight->data);
  AcError error;
  if (!ac_safetensors_check(stored, old->type, &shape, &error) ||
      !ac_safetensors_read(&checkpoint->file, stored, &view, &error))
    fail(cx, "in %s, %s", checkpoint->path, error.message);
  table_set(cx, &checkpoint->used, stored->name, checkpoint);
  return weight;
}

// A weight with no place to go means that the checkpoint is another model's. Integers are counters,
// such as PyTorch's num_batches_tracked, which exporters leave out.
static void expect_all_used(const Checkpoint *checkpoint) {
  Context *cx = checkpoint->cx;
  const AcContents *contents = &checkpoint->file.contents;
  for (const AcNamedTensor *t = contents->tensors; t < contents->tensors + contents->tensor_count;
       t++)
    if (t->type && dtype_is_float(t->type) && !starts_with(t->name, "optimizer.") &&
        !table_get(&checkpoint->used, t->name))
      fail(cx, "it has no initializer '%s', which %s holds", quote_for_terminal(cx, t->name),
           checkpoint->path);
  if (!checkpoint->used.count) fail(cx, "%s holds none of its initializers", checkpoint->path);
}

static void write_pieces(Context *cx, const char *path, Pieces pieces) {
  FILE *file = fopen(path, "wb");
  bool written = file != NULL;
  for (int i = 0; written && i < pieces.count; i++)
    written = fwrite(pieces.items[i].data, 1, pieces.items[i].size, file) == pieces.items[i].size;
  if (!file || fclose(file) || !written) fail(cx, "cannot write it: %s", strerror(errno));
}

int write_back(Context *cx, const Options *options, const char *checkpoint_path,
               const char *output) {
  options_protect_model(cx, options, output);
  if (path_is_same(output, checkpoint_path))
    fail_with(cx, STATUS_BAD_USAGE, "writing %s would overwrite the checkpoint", output);
  Checkpoint *checkpoint = checkpoint_open(cx, checkpoint_path);
  const char *data_path = pool_format(cx, "%s.data", output);
  const ExportedModel exported =
      export_model(cx, options->model, path_name(data_path), read_weight, checkpoint);
  expect_all_used(checkpoint);
  for (int i = 0; i < exported.sources.count; i++)
    if (path_is_same(exported.sources.items[i], data_path) ||
        path_is_same(exported.sources.items[i], output))
      fail_with(cx, STATUS_BAD_USAGE, "writing %s would overwrite its external data", output);

  cx->file = output;
  path_create_parents(cx, output);
  const char *scratch = scratch_create(cx, path_parent(cx, output));
  const Move data = {path_join(cx, scratch, "data"), data_path},
             model = {path_join(cx, scratch, "model"), output, .is_seal = true};
  Moves moves = {0};
  if (exported.data.count) {
    write_pieces(cx, data.from, exported.data);
    PUSH(cx, &moves, data);
  }
  write_pieces(cx, model.from, exported.model);
  PUSH(cx, &moves, model);
  scratch_install(cx, scratch, moves);
  return checkpoint->used.count;
}
