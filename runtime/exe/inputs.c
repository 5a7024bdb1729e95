// Fills the model's inputs from files, or with seeded random values when no file is named.
#include "runtime/exe/random.h"
#include "runtime/exe/session.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool ends_with(const char *text, const char *suffix) {
  size_t length = strlen(text), tail = strlen(suffix);
  return length >= tail && !strcmp(text + length - tail, suffix);
}

static bool is_npy(const char *path, const AcMapping *file) {
  return ends_with(path, ".npy") || ac_npy_has_magic(file->bytes, file->size);
}

static bool is_raw(const char *path, const AcMapping *file) {
  return !is_npy(path, file) && !ends_with(path, ".pb") && !ends_with(path, ".npz");
}

// Raw bytes say nothing of themselves, so they take the type and shape that `out` starts with.
static bool parse_file(const char *path, const AcMapping *file, AcStoredTensor *out,
                       AcError *error) {
  if (is_npy(path, file)) return ac_npy_parse(file->bytes, file->size, out, error);
  if (ends_with(path, ".pb")) return ac_proto_parse(file->bytes, file->size, out, error);
  if (ends_with(path, ".npz"))
    return ac_error(error, "this is an archive of arrays; save each one with numpy.save");
  size_t needed = (size_t)(ac_shape_count(&out->shape) * ac_type_size(out->type));
  out->bytes = file->bytes;
  out->size = file->size;
  return file->size == needed ||
         ac_error(error, "it is neither .npy nor .pb, and as raw %s%s it needs %zu bytes, not %zu",
                  ac_type_name(out->type), ac_shape_text(&out->shape).chars, needed, file->size);
}

static bool check_shape(const AcShape *stored, const AcShape *wanted, AcError *error) {
  return ac_shape_equal(stored, wanted) ||
         ac_error(error, "the file has shape %s, and the model has %s", ac_shape_text(stored).chars,
                  ac_shape_text(wanted).chars);
}

static bool decode(AcSession *session, const char *path, const AcMapping *file,
                   AcStoredTensor *stored, AcType type, void *out) {
  stored->mapping = file;
  if (!ac_stored_decode(stored, type, out, &session->error)) return false;
  if (!ac_stored_is(stored, type) && !session->is_rereading)
    ac_session_note(session, "%s holds %s, which is converted to %s", path,
                    ac_type_name(stored->type), ac_type_name(type));
  return true;
}

// A file holds the batch of all the ranks. One of a fixed shape may also be the same for each.
static bool take_share(AcSession *session, int input, AcStoredTensor *stored) {
  const AcRanks ranks = session->ranks;
  if (ranks.count == 1 || !stored->shape.rank || !session->model->description.inputs[input].rank)
    return true;
  const arenac_axis *axis = session->model->shapes.inputs[input];
  int64_t *rows = stored->shape.dims;
  if (axis->least == axis->largest && *rows != axis->largest * ranks.count) return true;
  if (*rows % ranks.count)
    return ac_error(&session->error, "%d ranks cannot share its %" PRId64 " rows equally",
                    ranks.count, *rows);
  if (stored->field || stored->fortran_order)
    return ac_error(&session->error, "ranks cannot share it, since its rows do not lie in order");
  *rows /= ranks.count;
  stored->size /= (size_t)ranks.count;
  stored->bytes += stored->size * (size_t)ranks.own;
  return true;
}

static bool load_tensor(AcSession *session, int input, const char *path, AcType type,
                        const AcShape *shape, void *out) {
  AcError *error = &session->error;
  AcMapping file;
  if (!ac_mapping_open(path, &file, error)) return false;
  AcStoredTensor stored = {.type = type, .shape = *shape};
  bool done = parse_file(path, &file, &stored, error) && take_share(session, input, &stored) &&
              check_shape(&stored.shape, shape, error) &&
              decode(session, path, &file, &stored, type, out);
  ac_mapping_close(&file);
  return done || ac_error_within(error, "%s", path);
}

static bool visit_stretches(AcSession *session, const AcMapping *file, const AcStoredTensor *stored,
                            AcElementsVisit *visit, void *visitor) {
  uint64_t stretch[2048];
  ac_mapping_release(file);
  for (size_t done = 0, size; done < stored->size; done += size) {
    size = stored->size - done < sizeof stretch ? stored->size - done : sizeof stretch;
    if (!ac_file_read(file->file, stored->bytes - file->bytes + (int64_t)done, stretch,
                      (int64_t)size))
      return ac_error(&session->error, "%s", ac_file_cause(errno));
    visit(visitor, stretch, (int64_t)size / ac_type_size(stored->type));
  }
  return true;
}

static bool visit_decoded(AcSession *session, const char *path, const AcMapping *file,
                          AcStoredTensor *stored, AcType type, AcElementsVisit *visit,
                          void *visitor) {
  const int64_t count = ac_shape_count(&stored->shape);
  void *elements = ac_session_allocate(session, count, (size_t)ac_type_size(type));
  const bool done = elements && decode(session, path, file, stored, type, elements);
  if (done) visit(visitor, elements, count);
  free(elements);
  return done;
}

bool ac_tensor_visit(AcSession *session, const char *path, AcType type, const AcShape *shape,
                     AcElementsVisit *visit, void *visitor) {
  AcError *error = &session->error;
  AcMapping file;
  if (!ac_mapping_open(path, &file, error)) return false;
  AcStoredTensor stored = {.type = type, .shape = *shape};
  bool done = parse_file(path, &file, &stored, error) && check_shape(&stored.shape, shape, error);
  if (done && ac_stored_is(&stored, type) && ac_stored_is_plain(&stored) && !file.is_copy)
    done = visit_stretches(session, &file, &stored, visit, visitor);
  else if (done)
    done = visit_decoded(session, path, &file, &stored, type, visit, visitor);
  ac_mapping_close(&file);
  return done || ac_error_within(error, "%s", path);
}

bool ac_data_find(AcSession *session, const char *folder, const char *stem, int number,
                  AcPath *out) {
  static const char *const suffixes[] = {"pb", "npy"};
  struct stat status;
  if (stat(folder, &status) || !S_ISDIR(status.st_mode))
    return ac_error(&session->error, "%s is not a folder", folder);
  for (int i = 0; i < 2; i++) {
    if (!ac_path_format(out, &session->error, "%s/%s_%d.%s", folder, stem, number, suffixes[i]))
      return false;
    if (!stat(out->chars, &status)) return true;
  }
  return ac_error(&session->error, "%s has neither %s_%d.pb nor %s_%d.npy", folder, stem, number,
                  stem, number);
}

// Names and paths may both hold '=', so the longest name that fits wins.
static int input_named_by(const arenac_description *model, const char *word,
                          const char **out_path) {
  int found = AC_NONE;
  *out_path = word;
  for (int i = 0; i < (int)model->input_count; i++) {
    size_t length = strlen(model->inputs[i].name);
    if (strncmp(word, model->inputs[i].name, length) != 0 || word[length] != '=') continue;
    if (word + length < *out_path) continue;
    found = i;
    *out_path = word + length + 1;
  }
  struct stat status;
  bool is_bare_path = !strchr(word, '=') || !stat(word, &status);
  return found == AC_NONE && model->input_count == 1 && is_bare_path ? 0 : found;
}

static bool assign_paths(AcSession *session, const char **out_paths) {
  const arenac_description *model = &session->model->description;
  const AcWords *words = &session->options->inputs;
  for (int i = 0; i < words->count; i++) {
    const char *path;
    int input = input_named_by(model, words->items[i], &path);
    if (input == AC_NONE)
      return ac_error(&session->error, "--input %s names no input of the model; --help lists them",
                      ac_label_name(words->items[i]).chars);
    if (out_paths[input])
      return ac_error(&session->error, "input '%s' is given twice",
                      ac_label_name(model->inputs[input].name).chars);
    out_paths[input] = path;
  }
  return true;
}

static char *input_side(AcSession *session, size_t number) {
  return ac_session_side(session, session->inputs[number].data);
}

static void set_shape(arenac_input *input, const AcShape *shape) {
  input->rank = shape->rank;
  memcpy(input->shape, shape->dims, sizeof input->shape);
}

bool ac_inputs_publish(AcSession *session) {
  const arenac_description *description = &session->model->description;
  for (size_t i = 0; i < description->input_count; i++)
    if (!ac_session_publish(session, (void *)session->inputs[i].data,
                            ac_session_input_bytes(session, i)))
      return false;
  return true;
}

// One that is too large is left unread, for the host to refuse once it has every input's shape.
static bool load_varying_input(AcSession *session, size_t number, const char *path) {
  const arenac_tensor *input = &session->model->description.inputs[number];
  const AcType type = (AcType)input->type;
  AcMapping file;
  if (!ac_mapping_open(path, &file, &session->error)) return false;
  AcStoredTensor stored = {.type = type, .shape = ac_sizes_raw_shape(session, number, file.size)};
  bool done = parse_file(path, &file, &stored, &session->error);
  if (!done && is_raw(path, &file))
    ac_error_within(&session->error, "a raw file settles one dimension, and --dim the others");
  done = done && take_share(session, (int)number, &stored);
  if (done) set_shape(&session->inputs[number], &stored.shape);
  if (done && ac_shape_count(&stored.shape) <= (int64_t)input->bytes / ac_type_size(type))
    done = decode(session, path, &file, &stored, type, input_side(session, number));
  ac_mapping_close(&file);
  return done || ac_error_within(&session->error, "%s", path);
}

// From `given`, or else from `folder`.
static bool find_input(AcSession *session, size_t number, const char *given, const char *folder,
                       AcPath *out) {
  if (given) return ac_path_format(out, &session->error, "%s", given);
  if (folder) return ac_data_find(session, folder, "input", (int)number, out);
  return ac_error(&session->error, "it is missing; add --input %s=FILE",
                  ac_label_name(session->model->description.inputs[number].name).chars);
}

static bool load_input(void *visitor, size_t number, const char *path) {
  AcSession *session = visitor;
  const arenac_tensor *input = &session->model->description.inputs[number];
  if (session->model->inputs[number].dims) return load_varying_input(session, number, path);
  AcShape shape = ac_shape(input->rank, input->shape);
  set_shape(&session->inputs[number], &shape);
  return load_tensor(session, (int)number, path, (AcType)input->type, &shape,
                     input_side(session, number));
}

bool ac_inputs_blame(AcSession *session, size_t number) {
  return ac_error_within(&session->error, "input '%s'",
                         ac_label_name(session->model->description.inputs[number].name).chars);
}

// `given` may be NULL, or hold NULL.
static bool visit_files(AcSession *session, const char *const *given, const char *folder,
                        AcInputVisit *visit, void *visitor) {
  for (size_t i = 0; i < session->model->description.input_count; i++) {
    AcPath path;
    if (!find_input(session, i, given ? given[i] : NULL, folder, &path) ||
        !visit(visitor, i, path.chars))
      return ac_inputs_blame(session, i);
  }
  return true;
}

bool ac_inputs_visit_files(AcSession *session, AcInputVisit *visit, void *visitor) {
  int64_t count = (int64_t)session->model->description.input_count;
  const char **given = (const char **)ac_session_allocate(session, count, sizeof *given);
  bool done = given && assign_paths(session, given) &&
              visit_files(session, given, session->data, visit, visitor);
  free((void *)given);
  return done;
}

bool ac_inputs_load_folder(AcSession *session, const char *folder) {
  return visit_files(session, NULL, folder, load_input, session) &&
         ac_session_check_shapes(session) && ac_inputs_publish(session);
}

static bool load_files(AcSession *session) {
  return ac_inputs_visit_files(session, load_input, session) && ac_session_check_shapes(session) &&
         ac_inputs_publish(session) && ac_sizes_check_chosen(session);
}

// Floats lie in [-1, 1) and bytes take any value. Other integers are valid as indices where they
// serve as such, and are otherwise 0 or 1, which suits a mask and is safe as a count. Labels
// of a float type lie in [0, 1), as probabilities must. Beside a state that grows those others are
// all 1, since a cache's mask may have no holes.
static void fill_randomly(AcSession *session, size_t number, uint64_t *state) {
  const arenac_tensor *input = &session->model->description.inputs[number];
  const int64_t index_limit =
      ac_extent_at(session->model->inputs[number].index_limit, ac_host_sizes(session->host));
  const AcTypeInfo *type = ac_type_info(input->type);
  uint64_t limit = type->size == 1 && type->kind != 'b' ? 256 : 2;
  uint64_t largest = UINT64_MAX >> (64 - 8 * type->size + (type->kind == 'i'));
  if (index_limit > 0 && type->kind != 'b')
    limit = (uint64_t)index_limit <= largest ? (uint64_t)index_limit : largest + 1;
  const double least = session->model->trains && !strcmp(input->name, "labels") ? 0 : -1;
  const bool is_ones = ac_model_grows(session->model) && !index_limit && limit == 2;
  void *elements = input_side(session, number);
  for (int64_t i = 0, count = ac_session_input_bytes(session, number) / type->size; i < count;
       i++) {
    uint64_t bits = ac_random_next(state);
    bits = type->kind == 'f'
               ? ac_bits_from_number((AcType)input->type,
                                     (double)(bits >> 11) * 0x1p-53 * (1 - least) + least)
           : is_ones ? 1
                     : bits % limit;
    ac_bits_store((AcType)input->type, elements, i, bits);
  }
}

static bool make_random_inputs(AcSession *session) {
  const AcOptions *options = session->options;
  const size_t count = session->model->description.input_count;
  bool varies = false;
  for (size_t i = 0; i < count; i++) {
    const AcShape shape = ac_sizes_default_shape(session, i);
    set_shape(&session->inputs[i], &shape);
    varies |= session->model->inputs[i].dims != NULL;
  }
  if (count)
    ac_session_note(
        session, "no inputs were given, so they are random (--seed %" PRId64 ")%s", options->seed,
        varies && !options->dims.count ? ", and of the largest sizes (--dim NAME=N)" : "");
  if (!ac_session_check_shapes(session)) return false;
  uint64_t state = (uint64_t)options->seed + (uint64_t)session->ranks.own;
  for (size_t i = 0; i < count; i++) fill_randomly(session, i, &state);
  return ac_inputs_publish(session);
}

bool ac_inputs_load(AcSession *session) {
  return session->data || session->options->inputs.count ? load_files(session)
                                                         : make_random_inputs(session);
}
