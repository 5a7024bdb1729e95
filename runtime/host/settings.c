// The states of a training step that are one number: its settings and its counts.
#include "runtime/host/host.h"

#include <string.h>

typedef union {
  double real;
  int64_t whole;
} Number;

static bool is_number(const AcModel *model, size_t state) {
  const arenac_tensor *tensor = &model->description.states[state];
  const int32_t role = model->roles[state].role;
  return (role == ARENAC_SETTING || (role == ARENAC_OPTIMIZER && tensor->type == ARENAC_INT64)) &&
         tensor->bytes == sizeof(Number);
}

static const char *last_part(const char *name) {
  const char *part = name;
  for (; *name; name++)
    if (*name == '.') part = name + 1;
  return part;
}

bool ac_is_same_name(const char *a, const char *b) {
  return strlen(a) == strlen(b) && !memcmp(a, b, strlen(a));
}

int ac_number_named(const AcModel *model, const char *name) {
  for (size_t i = 0; model->trains && i < model->description.state_count; i++) {
    const char *own = model->description.states[i].name;
    if (is_number(model, i) &&
        (ac_is_same_name(name, own) || ac_is_same_name(name, last_part(own))))
      return (int)i;
  }
  return AC_NONE;
}

static const arenac_tensor *find(AcHost *host, const char *name, bool sets) {
  const AcModel *model = host->model;
  const int found = name ? ac_number_named(model, name) : AC_NONE;
  if (found != AC_NONE && (!sets || model->roles[found].role == ARENAC_SETTING))
    return &model->description.states[found];
  ac_host_refuse(host, "%s: the model has no such %s; it has", name ? name : "NULL",
                 sets ? "setting" : "number");
  for (size_t i = 0, listed = 0; i < model->description.state_count; i++)
    if (is_number(model, i) && (!sets || model->roles[i].role == ARENAC_SETTING))
      ac_host_say(host, "%s %s", listed++ ? "," : "", last_part(model->description.states[i].name));
  return NULL;
}

arenac_status ac_host_get(void *context, const char *name, double *out) {
  AcHost *host = context;
  const arenac_status refusal = ac_host_begin_call(host);
  if (refusal) return refusal;
  const arenac_tensor *state = find(host, name, false);
  Number number;
  if (!out)
    ac_host_refuse(host, "the result: its address is NULL");
  else if (state && ac_target_read_state(host, state->offset, &number, sizeof number))
    *out = state->type == ARENAC_INT64 ? (double)number.whole : number.real;
  return ac_host_end_call(host);
}

static bool store(AcHost *host, const arenac_tensor *state, double value) {
  const bool is_whole = state->type == ARENAC_INT64,
             fits = value >= 0 && value < (is_whole ? 0x1p63 : __builtin_inf());
  if (!fits || (is_whole && value != (double)(int64_t)value))
    return ac_host_refuse(host, "%s: it takes a %s number of at least 0", last_part(state->name),
                          is_whole ? "whole" : "finite");
  const Number number = is_whole ? (Number){.whole = (int64_t)value} : (Number){.real = value};
  return ac_target_write_state(host, state->offset, &number, sizeof number);
}

arenac_status ac_host_set(void *context, const char *name, double value) {
  AcHost *host = context;
  const arenac_status refusal = ac_host_begin_call(host);
  if (refusal) return refusal;
  const arenac_tensor *state = find(host, name, true);
  if (state) store(host, state, value);
  return ac_host_end_call(host);
}
