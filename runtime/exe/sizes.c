// The sizes that vary, as the executable's user meets them: chosen by --dim, and in reports.
#include "runtime/exe/session.h"

#include <inttypes.h>
#include <string.h>

static int size_count(const AcSession *session) {
  return (int)session->model->shapes.dimension_count;
}

static int dimension_named_by(const AcSession *session, const char *word) {
  size_t length = (size_t)(strrchr(word, '=') - word);
  for (int i = 0; i < size_count(session); i++) {
    const arenac_dimension *dimension = &session->model->shapes.dimensions[i];
    if (!dimension->depends_on_data && strlen(dimension->name) == length &&
        !strncmp(dimension->name, word, length))
      return i;
  }
  return AC_NONE;
}

static bool choose(AcSession *session, const char *word) {
  AcError *error = &session->error;
  int index = dimension_named_by(session, word);
  if (index == AC_NONE)
    return ac_error(error, "no such dimension varies; --help lists those that do");
  const arenac_dimension *dimension = &session->model->shapes.dimensions[index];
  int64_t size = ac_options_dim_size(word);
  if (session->chosen_sizes[index] != AC_NONE)
    return ac_error(error, "the dimension is given twice");
  session->chosen_sizes[index] = size;
  return (size >= dimension->least && size <= dimension->largest) ||
         ac_error(error, "the size is outside the dimension's range of %" PRId64 "..%" PRId64,
                  dimension->least, dimension->largest);
}

// The second half of `chosen_sizes` has the largest in place of those that were not chosen.
static int64_t *default_sizes(const AcSession *session) {
  return session->chosen_sizes + size_count(session);
}

bool ac_sizes_choose(AcSession *session) {
  const AcWords *words = &session->options->dims;
  int64_t *chosen = session->chosen_sizes =
      ac_session_allocate(session, size_count(session), 2 * sizeof *chosen);
  if (!chosen) return false;
  for (int i = 0; i < size_count(session); i++) chosen[i] = AC_NONE;
  for (int i = 0; i < words->count; i++)
    if (!choose(session, words->items[i]))
      return ac_error_within(&session->error, "--dim %s", ac_label_name(words->items[i]).chars);
  for (int i = 0; i < size_count(session); i++)
    default_sizes(session)[i] =
        chosen[i] == AC_NONE ? session->model->shapes.dimensions[i].largest : chosen[i];
  return true;
}

static bool holds(const AcSession *session, const AcRequirement *requirement) {
  const AcSizes at = {session->model, default_sizes(session)};
  const int64_t left = ac_extent_at(requirement->left, at);
  const int64_t right = ac_extent_at(requirement->right, at);
  return requirement->equal ? left == right : left <= right;
}

static bool shorten_one_to_meet(AcSession *session, const AcRequirement *requirement, int index) {
  if (session->chosen_sizes[index] != AC_NONE || ac_carried_sizes(session->host)[index] != AC_NONE)
    return false;
  int64_t *size = &default_sizes(session)[index];
  const int64_t before = *size, least = session->model->shapes.dimensions[index].least;
  while (*size > least && !holds(session, requirement)) --*size;
  if (!holds(session, requirement)) *size = before;
  return holds(session, requirement);
}

// A mask spans the state and the new positions, and those must fit in the room that is left. Where
// this finds no such sizes, the host says what is wrong.
static void shorten_to_meet_requirements(AcSession *session) {
  const AcModel *model = session->model;
  for (int round = 0; round < size_count(session); round++)
    for (int i = 0; i < model->host_requirement_count; i++) {
      const AcRequirement *requirement = &model->requirements[i];
      for (int k = 0; k < requirement->size_count; k++)
        if (shorten_one_to_meet(session, requirement, (int)requirement->sizes[k])) break;
    }
}

bool ac_sizes_follow_state(AcSession *session) {
  const int64_t *held = ac_carried_sizes(session->host);
  for (int i = 0; i < size_count(session); i++) {
    const int64_t chosen = session->chosen_sizes[i];
    if (held[i] == AC_NONE) continue;
    if (chosen != AC_NONE && chosen != held[i])
      return ac_error(&session->error,
                      "the dimension '%s' is %" PRId64 " in the state, but %" PRId64 " by --dim",
                      ac_label_name(session->model->shapes.dimensions[i].name).chars, held[i],
                      chosen);
    default_sizes(session)[i] = held[i];
  }
  if (ac_model_grows(session->model)) shorten_to_meet_requirements(session);
  return true;
}

AcShape ac_sizes_default_shape(const AcSession *session, size_t input) {
  const AcModel *model = session->model;
  const arenac_tensor *tensor = &model->description.inputs[input];
  const AcExtent *dims = model->inputs[input].dims;
  return ac_shape_at(tensor->rank, dims ? dims : tensor->shape,
                     (AcSizes){model, default_sizes(session)});
}

AcShape ac_sizes_raw_shape(const AcSession *session, size_t input, size_t bytes) {
  const AcModel *model = session->model;
  AcShape shape = ac_sizes_default_shape(session, input);
  int open_axis = AC_NONE;
  int64_t slice_bytes = ac_type_size((AcType)model->description.inputs[input].type);
  for (int axis = 0; axis < shape.rank; axis++) {
    const arenac_axis *info = &model->shapes.inputs[input][axis];
    bool is_chosen =
        info->dimension != AC_NONE && session->chosen_sizes[info->dimension] != AC_NONE;
    if (info->least == info->largest || is_chosen)
      slice_bytes *= shape.dims[axis];
    else if (open_axis == AC_NONE)
      open_axis = axis;
    else
      return shape;
  }
  if (open_axis != AC_NONE && slice_bytes) shape.dims[open_axis] = (int64_t)bytes / slice_bytes;
  return shape;
}

bool ac_sizes_check_chosen(AcSession *session) {
  for (int i = 0; i < size_count(session); i++) {
    int64_t chosen = session->chosen_sizes[i], size = session->host->run.sizes[i];
    if (chosen != AC_NONE && chosen != size && !session->model->sizes[i].is_length)
      return ac_error(&session->error,
                      "the dimension '%s' is %" PRId64 " in the inputs, but %" PRId64 " by --dim",
                      ac_label_name(session->model->shapes.dimensions[i].name).chars, size, chosen);
  }
  return true;
}

AcLabel ac_sizes_label(const AcSession *session) {
  char text[2 * sizeof(AcLabel)] = "";
  for (int i = 0; i < size_count(session); i++) {
    size_t length = strlen(text);
    if (session->model->sizes[i].is_certain)
      snprintf(text + length, sizeof text - length, "%s%s=%" PRId64, length ? " " : "",
               session->model->shapes.dimensions[i].name, session->host->run.sizes[i]);
  }
  return ac_label_name(text);
}

void ac_sizes_write_json(AcSession *session) {
  AcJson *json = &session->json;
  if (!size_count(session)) return;
  ac_json_open(json, "sizes", '[');
  for (int i = 0; i < size_count(session); i++)
    if (session->model->sizes[i].is_certain)
      ac_json_size(json, NULL, ac_host_sizes(session->host), i);
  ac_json_close(json, ']');
}
