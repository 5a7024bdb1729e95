// Saves and loads the states under their names, with their axes in the model's order. On the CPU
// they are read and written where they lie. A device's pass through the host one at a time.
#include "runtime/host/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  AcHost *host;
  bool weights_only;
  int64_t *sizes; // at which only the carried states are wanted; NULL for a checkpoint
  char *staging;  // for a device's state
  int *states;    // by the tensors that are saved
  AcError error;
} Transfer;

static bool is_wanted(const Transfer *transfer, size_t state) {
  const int32_t role = transfer->host->model->roles[state].role;
  if (transfer->sizes) return role == ARENAC_CARRIED;
  return !transfer->weights_only || role == ARENAC_WEIGHT || role == ARENAC_STATISTIC;
}

// The model's tensor, where the host can reach it.
static AcView view_of(const Transfer *transfer, size_t state) {
  const AcHost *host = transfer->host;
  const arenac_tensor *tensor = &host->model->description.states[state];
  const int64_t *order = host->model->roles[state].order;
  const char *data =
      transfer->staging ? transfer->staging : (char *)host->options.state + tensor->offset;
  const AcExtent *dims = host->model->states[state].dims;
  AcShape shape = ac_shape(tensor->rank, tensor->shape);
  for (int axis = 0; dims && transfer->sizes && axis < tensor->rank; axis++)
    shape.dims[axis] = ac_extent_at(dims[axis], (AcSizes){host->model, transfer->sizes});
  const AcView held = ac_view_row_major((AcType)tensor->type, shape, data);
  AcView view = held;
  for (int axis = 0; order && axis < tensor->rank; axis++) {
    view.shape.dims[order[axis]] = held.shape.dims[axis];
    view.strides[order[axis]] = held.strides[axis];
  }
  return view;
}

static size_t bytes_of(const AcView *view) {
  return (size_t)(ac_shape_count(&view->shape) * ac_type_size(view->type));
}

static bool begin(Transfer *transfer, const char *path, uint32_t flags) {
  AcHost *host = transfer->host;
  const arenac_description *description = &host->model->description;
  if (!path) return ac_host_refuse(host, "the path: it is NULL");
  if (flags & ~(uint32_t)ARENAC_WEIGHTS_ONLY) return ac_host_refuse(host, "a flag is unknown");
  transfer->weights_only = flags & ARENAC_WEIGHTS_ONLY;
  if (!host->run.cuda) return true;
  size_t largest = 1;
  for (size_t i = 0; i < description->state_count; i++)
    if (description->states[i].bytes > largest) largest = description->states[i].bytes;
  transfer->staging = ac_system_allocate(host, largest, "the checkpoint");
  return transfer->staging;
}

// A failure of the host's own came first, and is kept.
static arenac_status end(Transfer *transfer, const char *path, bool done) {
  if (!done)
    ac_host_fail(transfer->host, ARENAC_BAD_CHECKPOINT, "%s: %s", path, transfer->error.message);
  ac_system_free(transfer->staging);
  free(transfer->sizes);
  return ac_host_end_call(transfer->host);
}

// Saving

// A finite loss can have a gradient that is not, and what that leaves must not replace a
// checkpoint.
static bool find_elements(void *source, int number, AcView *out, AcError *error) {
  const Transfer *transfer = source;
  const AcModel *model = transfer->host->model;
  const int state = transfer->states[number];
  const arenac_tensor *tensor = &model->description.states[state];
  const AcInitial *initial = model->trains ? &model->initials[state] : NULL;
  *out = view_of(transfer, (size_t)state);
  if (transfer->staging &&
      !ac_target_read_state(transfer->host, tensor->offset, transfer->staging, bytes_of(out)))
    return false;
  return !initial || initial->offset == AC_NONE || !initial->is_finite ||
         ac_all_finite(out->type, out->data, ac_shape_count(&out->shape)) ||
         ac_error(error, "'%s' is no longer finite, so nothing was saved", tensor->name);
}

static bool save(Transfer *transfer, const char *path, const AcMetadata *more, int more_count) {
  const arenac_description *description = &transfer->host->model->description;
  AcContents contents = {calloc(description->state_count + 1, sizeof(AcNamedTensor)),
                         calloc((size_t)more_count + 2, sizeof(AcMetadata))};
  transfer->states = calloc(description->state_count + 1, sizeof(int));
  bool done = contents.tensors && contents.metadata && transfer->states;
  if (done) {
    contents.metadata[contents.metadata_count++] = (AcMetadata){"format", "pt"};
    if (!transfer->weights_only && !transfer->sizes)
      contents.metadata[contents.metadata_count++] =
          (AcMetadata){AC_CHECKPOINT_KEY, AC_CHECKPOINT_VERSION};
    for (int i = 0; i < more_count; i++) contents.metadata[contents.metadata_count++] = more[i];
    for (size_t i = 0; i < description->state_count; i++) {
      if (!is_wanted(transfer, i)) continue;
      const AcView view = view_of(transfer, i);
      transfer->states[contents.tensor_count] = (int)i;
      contents.tensors[contents.tensor_count++] =
          (AcNamedTensor){description->states[i].name, view.type, view.shape};
    }
    done = ac_safetensors_write(path, &contents, find_elements, transfer, &transfer->error);
  } else {
    ac_host_fail(transfer->host, ARENAC_NO_MEMORY, "the checkpoint: out of memory");
  }
  free(contents.tensors);
  free(contents.metadata);
  free(transfer->states);
  return done;
}

arenac_status ac_checkpoint_save(AcHost *host, const char *path, uint32_t flags,
                                 const AcMetadata *more, int more_count) {
  const arenac_status refusal = ac_host_begin_call(host);
  if (refusal) return refusal;
  Transfer transfer = {host};
  return end(&transfer, path,
             begin(&transfer, path, flags) && save(&transfer, path, more, more_count));
}

arenac_status ac_host_save(void *context, const char *path, uint32_t flags) {
  return ac_checkpoint_save(context, path, flags, NULL, 0);
}

// Loading

static bool match(Transfer *transfer, const AcSafetensors *file, arenac_loaded *out) {
  const AcModel *model = transfer->host->model;
  bool *is_used = calloc((size_t)file->contents.tensor_count + 1, sizeof *is_used), fits = true;
  if (!is_used) return ac_error(&transfer->error, "out of memory");
  for (size_t i = 0; fits && i < model->description.state_count; i++) {
    const char *name = model->description.states[i].name;
    const AcNamedTensor *tensor = ac_safetensors_find(file, name);
    if (tensor) is_used[tensor - file->contents.tensors] = true;
    if (!is_wanted(transfer, i)) continue;
    const AcView view = view_of(transfer, i);
    if (!tensor && !out->missing++) out->first_missing = name;
    out->loaded += tensor != NULL;
    fits = !tensor || ac_safetensors_check(tensor, view.type, &view.shape, &transfer->error);
  }
  for (int i = 0; i < file->contents.tensor_count; i++)
    if (!is_used[i] && !out->unused++)
      snprintf(out->first_unused, sizeof out->first_unused, "%s", file->contents.tensors[i].name);
  free(is_used);
  return fits;
}

static bool check_version(const char *version, const char *own, AcError *error) {
  return !strcmp(version, own) ||
         ac_error(error, "its format is version %.20s, and this code reads version %s", version,
                  own);
}

static bool check(Transfer *transfer, const AcSafetensors *file, arenac_loaded *out) {
  static const char other[] = "it is of another model, optimizer or choice of weights to train";
  AcError *error = &transfer->error;
  const char *version = ac_safetensors_metadata(file, AC_CHECKPOINT_KEY);
  if (version && !check_version(version, AC_CHECKPOINT_VERSION, error)) return false;
  transfer->weights_only |= !version;
  out->has_optimizer = !transfer->weights_only;
  if (!match(transfer, file, out)) return false;
  if (out->has_optimizer && out->missing)
    return ac_error(error, "it has no tensor '%s', so %s", out->first_missing, other);
  if (out->has_optimizer && out->unused)
    return ac_error(error, "the model has no state '%s', so %s", out->first_unused, other);
  if (!out->loaded)
    return ac_error(error, "it has none of the model's weights, such as '%s'",
                    out->first_missing ? out->first_missing : "");
  return ac_safetensors_verify(file, error);
}

static bool read_states(Transfer *transfer, const AcSafetensors *file) {
  const arenac_description *description = &transfer->host->model->description;
  for (size_t i = 0; i < description->state_count; i++) {
    const arenac_tensor *state = &description->states[i];
    const AcNamedTensor *tensor = ac_safetensors_find(file, state->name);
    if (!tensor || !is_wanted(transfer, i)) continue;
    const AcView view = view_of(transfer, i);
    if (!ac_safetensors_read(file, tensor, &view, &transfer->error))
      return ac_error_within(&transfer->error, "it was loaded only in part");
    if (transfer->staging &&
        !ac_target_write_state(transfer->host, state->offset, transfer->staging, bytes_of(&view)))
      return false;
  }
  return true;
}

static bool load(Transfer *transfer, const char *path, arenac_loaded *out) {
  AcSafetensors file;
  if (!ac_safetensors_open(path, &file, &transfer->error)) return false;
  const bool done = check(transfer, &file, out) && read_states(transfer, &file);
  ac_safetensors_close(&file);
  return done;
}

arenac_status ac_host_load(void *context, const char *path, uint32_t flags,
                           arenac_loaded *out_or_null) {
  const arenac_status refusal = ac_host_begin_call(context);
  if (refusal) return refusal;
  Transfer transfer = {context};
  arenac_loaded loaded = {0};
  const bool done = begin(&transfer, path, flags) && load(&transfer, path, &loaded);
  if (out_or_null) *out_or_null = loaded;
  return end(&transfer, path, done);
}

// What --state carries

typedef struct {
  char chars[sizeof "-9223372036854775808"];
} Digits;

typedef struct {
  char chars[256];
} SizeKey;

static Digits fingerprint_of(const AcModel *model) {
  Digits digits;
  snprintf(digits.chars, sizeof digits.chars, "%016" PRIx64, model->fingerprint);
  return digits;
}

static SizeKey key_of(const arenac_dimension *dimension) {
  SizeKey key;
  snprintf(key.chars, sizeof key.chars, AC_STATE_SIZE_PREFIX "%s", dimension->name);
  return key;
}

// A dimension that no run has settled counts as its largest.
static bool begin_carried(Transfer *transfer, const char *path) {
  AcHost *host = transfer->host;
  const arenac_shapes *shapes = &host->model->shapes;
  if (!begin(transfer, path, 0) || !ac_host_collect(host, true)) return false;
  transfer->sizes = calloc(shapes->dimension_count + 1, sizeof *transfer->sizes);
  if (!transfer->sizes) return ac_error(&transfer->error, "out of memory");
  for (size_t i = 0; i < shapes->dimension_count; i++)
    transfer->sizes[i] = shapes->dimensions[i].largest;
  return true;
}

static bool save_carried(Transfer *transfer, const char *path) {
  const AcModel *model = transfer->host->model;
  const size_t dimension_count = model->shapes.dimension_count;
  const int64_t *held = ac_carried_sizes(transfer->host);
  const Digits fingerprint = fingerprint_of(model);
  struct {
    SizeKey key;
    Digits value;
  } *texts = calloc(dimension_count + 1, sizeof *texts);
  AcMetadata *metadata = calloc(dimension_count + 2, sizeof *metadata);
  bool done = texts && metadata;
  if (done) {
    int count = 0;
    metadata[count++] = (AcMetadata){AC_STATE_KEY, AC_STATE_VERSION};
    metadata[count++] = (AcMetadata){AC_STATE_MODEL_KEY, fingerprint.chars};
    for (size_t i = 0; i < dimension_count; i++) {
      if (held[i] == AC_NONE) continue;
      transfer->sizes[i] = held[i];
      texts[i].key = key_of(&model->shapes.dimensions[i]);
      snprintf(texts[i].value.chars, sizeof texts[i].value.chars, "%" PRId64, held[i]);
      metadata[count++] = (AcMetadata){texts[i].key.chars, texts[i].value.chars};
    }
    done = save(transfer, path, metadata, count);
  } else {
    ac_error(&transfer->error, "out of memory");
  }
  free(texts);
  free(metadata);
  return done;
}

arenac_status ac_host_save_state(void *context, const char *path) {
  const arenac_status refusal = ac_host_begin_call(context);
  if (refusal) return refusal;
  Transfer transfer = {context};
  return end(&transfer, path, begin_carried(&transfer, path) && save_carried(&transfer, path));
}

static const char *stated_size(const Transfer *transfer, const AcSafetensors *file, size_t index) {
  const AcModel *model = transfer->host->model;
  if (!model->sizes[index].shapes_state) return NULL;
  return ac_safetensors_metadata(file, key_of(&model->shapes.dimensions[index]).chars);
}

static bool read_size(Transfer *transfer, const AcSafetensors *file, size_t index) {
  const AcModel *model = transfer->host->model;
  const arenac_dimension *dimension = &model->shapes.dimensions[index];
  const bool is_length = model->sizes[index].is_length;
  const char *text = stated_size(transfer, file, index);
  if (!text)
    return !is_length || ac_error(&transfer->error, "it gives no length '%s'", dimension->name);
  char *rest;
  const int64_t size = transfer->sizes[index] = strtoll(text, &rest, 10);
  if (rest == text || *rest)
    return ac_error(&transfer->error, "its '%s' is no number", dimension->name);
  if (is_length && size > dimension->largest)
    return ac_error(&transfer->error,
                    "it holds %" PRId64 " positions, past the capacity of %" PRId64
                    "; compile with --dim %s=%" PRId64 "..%" PRId64 " or more",
                    size, dimension->largest, dimension->name, dimension->least, size);
  return (size >= dimension->least && size <= dimension->largest) ||
         ac_error(&transfer->error,
                  "its '%s' is %" PRId64 ", outside the range of %" PRId64 "..%" PRId64,
                  dimension->name, size, dimension->least, dimension->largest);
}

static bool check_carried(Transfer *transfer, const AcSafetensors *file) {
  const AcModel *model = transfer->host->model;
  AcError *error = &transfer->error;
  const char *version = ac_safetensors_metadata(file, AC_STATE_KEY);
  const char *fingerprint = ac_safetensors_metadata(file, AC_STATE_MODEL_KEY);
  if (!version)
    return ac_error(error, "it is no saved state: it has no metadata '" AC_STATE_KEY "'");
  if (!check_version(version, AC_STATE_VERSION, error) || !ac_safetensors_verify(file, error))
    return false;
  if (fingerprint && strcmp(fingerprint, fingerprint_of(model).chars) != 0)
    return ac_error(error, "it is the state of another model, or of other weights");
  for (size_t i = 0; i < model->shapes.dimension_count; i++)
    if (!read_size(transfer, file, i)) return false;
  arenac_loaded found = {0};
  if (!match(transfer, file, &found)) return false;
  if (found.missing) return ac_error(error, "it lacks the state '%s'", found.first_missing);
  return !found.unused || ac_error(error, "the model has no state '%s'", found.first_unused);
}

static bool load_carried(Transfer *transfer, const char *path) {
  AcHost *host = transfer->host;
  AcSafetensors file;
  if (!ac_safetensors_open(path, &file, &transfer->error)) return false;
  const bool done = check_carried(transfer, &file) && read_states(transfer, &file);
  for (size_t i = 0; done && i < host->model->shapes.dimension_count; i++)
    ac_carried_sizes(host)[i] = stated_size(transfer, &file, i) ? transfer->sizes[i] : AC_NONE;
  ac_carried_confirm(host);
  ac_safetensors_close(&file);
  return done;
}

arenac_status ac_host_load_state(void *context, const char *path) {
  const arenac_status refusal = ac_host_begin_call(context);
  if (refusal) return refusal;
  Transfer transfer = {context};
  return end(&transfer, path, begin_carried(&transfer, path) && load_carried(&transfer, path));
}
