// What the host knows of the states between runs: the dimensions that they were written at, and the
// length of those that grow.
//
// A run appends to such a state, so its length alone says what it holds. Cutting it back, resetting
// it and undoing a run that failed all change only that number.
#include "runtime/host/host.h"

#include <string.h>

static int size_count(const AcModel *model) { return (int)model->shapes.dimension_count; }

// The state's sizes after the last run that is known to have gone well.
static int64_t *confirmed_sizes(const AcHost *host) {
  return ac_carried_sizes(host) + size_count(host->model);
}

static void copy_sizes(const AcHost *host, int64_t *to, const int64_t *from) {
  memcpy(to, from, (size_t)size_count(host->model) * sizeof *to);
}

void ac_carried_confirm(AcHost *host) {
  copy_sizes(host, confirmed_sizes(host), ac_carried_sizes(host));
}

void ac_carried_undo(AcHost *host) {
  copy_sizes(host, ac_carried_sizes(host), confirmed_sizes(host));
}

bool ac_carried_check(AcHost *host) {
  const AcModel *model = host->model;
  const int64_t *held = ac_carried_sizes(host);
  for (int i = 0; i < size_count(model); i++)
    if (held[i] != AC_NONE && held[i] != host->run.sizes[i])
      return ac_host_fail(host, ARENAC_BAD_SHAPE,
                          "the dimension '%s' is %lld, but %lld in the state until that is reset",
                          model->shapes.dimensions[i].name, (long long)host->run.sizes[i],
                          (long long)held[i]);
  return true;
}

void ac_carried_advance(AcHost *host) {
  for (int i = 0; i < size_count(host->model); i++) {
    const AcSizeInfo *info = &host->model->sizes[i];
    if (info->shapes_state)
      ac_carried_sizes(host)[i] =
          info->is_length ? ac_extent_at(info->next, ac_host_sizes(host)) : host->run.sizes[i];
  }
}

// Starting over

static bool zero(AcHost *host, size_t start, size_t end) {
  return start == end || ac_target_zero_state(host, start, end - start);
}

// The room past a state's length is left alone, so that the system need not supply it.
bool ac_carried_clear(AcHost *host, const int64_t *lengths_or_null) {
  const AcModel *model = host->model;
  const arenac_description *description = &model->description;
  int64_t *held = ac_carried_sizes(host);
  for (int i = 0; i < size_count(model); i++) {
    const bool is_given = lengths_or_null && lengths_or_null[i] != AC_NONE;
    const int64_t length = is_given ? lengths_or_null[i] : model->shapes.dimensions[i].least;
    held[i] = model->sizes[i].is_length ? length : AC_NONE;
  }
  ac_carried_confirm(host);
  size_t start = 0;
  for (size_t i = 0; i < description->state_count; i++) {
    const arenac_tensor *state = &description->states[i];
    const int length = ac_length_of_state(model, i);
    if (length == AC_NONE) continue;
    const size_t position_bytes = state->bytes / (size_t)state->shape[0];
    if (!zero(host, start, state->offset + (size_t)held[length] * position_bytes)) return false;
    start = i + 1 < description->state_count ? state[1].offset : description->state_bytes;
  }
  return zero(host, start, description->state_bytes);
}

// Lengths

static int find_length(AcHost *host, const char *name_or_null) {
  const AcModel *model = host->model;
  int found = AC_NONE, matches = 0, lengths = 0;
  for (int i = 0; i < size_count(model); i++) {
    if (!model->sizes[i].is_length) continue;
    lengths++;
    if (!name_or_null || ac_is_same_name(name_or_null, model->shapes.dimensions[i].name))
      found = i, matches++;
  }
  if (matches == 1) return found;
  if (!lengths)
    ac_host_refuse(host, "the state: it does not grow, so it has no length");
  else
    ac_host_refuse(host, "the dimension: %s is not one of the state's lengths, which are",
                   name_or_null ? name_or_null : "NULL");
  for (int i = 0, listed = 0; i < size_count(model); i++)
    if (model->sizes[i].is_length)
      ac_host_say(host, "%s %s", listed++ ? "," : "", model->shapes.dimensions[i].name);
  return AC_NONE;
}

arenac_status ac_host_state_length(void *context, const char *dimension, arenac_length *out) {
  AcHost *host = context;
  const arenac_status refusal = ac_host_begin_call(host);
  if (refusal) return refusal;
  const int index = find_length(host, dimension);
  if (!out)
    ac_host_refuse(host, "the result: its address is NULL");
  else if (index != AC_NONE)
    *out = (arenac_length){ac_carried_sizes(host)[index],
                           host->model->shapes.dimensions[index].largest, index};
  return ac_host_end_call(host);
}

static bool check_all_grow(AcHost *host) {
  const arenac_description *description = &host->model->description;
  for (size_t i = 0; i < description->state_count; i++)
    if (ac_length_of_state(host->model, i) == AC_NONE)
      return ac_host_refuse(host, "%s: it does not grow, so it cannot be cut back with the others",
                            description->states[i].name);
  return true;
}

static void cut_back(AcHost *host, int index, int64_t length) {
  int64_t *held = &ac_carried_sizes(host)[index], *confirmed = &confirmed_sizes(host)[index];
  const int64_t least = host->model->shapes.dimensions[index].least;
  if (length < least || length > *held) {
    ac_host_refuse(host, "the length: it is %lld, and the state can be cut back only to %lld..%lld",
                   (long long)length, (long long)least, (long long)*held);
  } else if (length < *held && check_all_grow(host)) {
    *held = length;
    *confirmed = ac_size_min(*confirmed, length);
  }
}

arenac_status ac_host_truncate_state(void *context, const char *dimension, int64_t length) {
  AcHost *host = context;
  const arenac_status refusal = ac_host_begin_call(host);
  if (refusal) return refusal;
  const int index = find_length(host, dimension);
  if (index != AC_NONE) cut_back(host, index, length);
  return ac_host_end_call(host);
}
