// Where a training step's state starts, and where it is kept: the settings and the checkpoints.
#include "runtime/exe/session.h"
#include "runtime/host/checkpoint.h"

typedef struct {
  const char *name, *option;
  double given; // or negative
} Setting;

enum { SETTING_COUNT = 3 };

static Setting setting_of(const AcOptions *options, int number) {
  return (Setting[SETTING_COUNT]){
      {"learning_rate", "--learning-rate", options->learning_rate},
      {"momentum", "--momentum", options->momentum},
      {"weight_decay", "--weight-decay", options->weight_decay}}[number];
}

static bool has(const AcSession *session, const char *name) {
  return ac_number_named(session->model, name) != AC_NONE;
}

bool ac_training_check_options(AcSession *session) {
  const char *path = session->options->save;
  for (int i = 0; i < SETTING_COUNT; i++) {
    const Setting setting = setting_of(session->options, i);
    if (setting.given > 0 && !has(session, setting.name))
      return ac_error(&session->error,
                      "the step was compiled without %s; compile it with --optimizer sgd and a %s "
                      "other than 0",
                      setting.name, setting.option);
  }
  return !path || session->ranks.own || ac_safetensors_check_destination(path, &session->error) ||
         ac_error_within(&session->error, "cannot write %s", path);
}

static void describe_loaded(const AcSession *session, const char *path, const arenac_loaded *file) {
  if (session->options->resume && !file->has_optimizer)
    ac_session_note(session, "%s is no checkpoint of arenac, so only its weights are taken", path);
  if (file->missing)
    ac_session_note(session,
                    "%s lacks %zu of the weights, such as '%s'; they start as in the model", path,
                    file->missing, ac_label_name(file->first_missing).chars);
  if (file->unused)
    ac_session_note(session,
                    "%s has %zu tensors that this step does not train, such as '%s'; they "
                    "are left out",
                    path, file->unused, ac_label_name(file->first_unused).chars);
}

static bool get_settings(AcSession *session, double out[SETTING_COUNT]) {
  for (int i = 0; i < SETTING_COUNT; i++) {
    const char *name = setting_of(session->options, i).name;
    out[i] = 0;
    if (has(session, name) && !ac_session_check(session, ac_host_get(session->host, name, &out[i])))
      return false;
  }
  return true;
}

static bool load(AcSession *session, const char *path, uint32_t flags) {
  double compiled[SETTING_COUNT], saved[SETTING_COUNT];
  arenac_loaded file;
  if (!get_settings(session, compiled)) return false;
  if (!ac_session_check(session, ac_host_load(session->host, path, flags, &file)))
    return file.has_optimizer && file.missing + file.unused &&
           ac_error_within(&session->error, "--resume cannot go on, though --start-from may");
  if (!get_settings(session, saved)) return false;
  if (session->passes) return true;
  describe_loaded(session, path, &file);
  for (int i = 0; i < SETTING_COUNT; i++) {
    const Setting setting = setting_of(session->options, i);
    if (setting.given < 0 && saved[i] != compiled[i])
      ac_session_note(session, "%s is %g as in %s, and not the compiled %g", setting.option,
                      saved[i], path, compiled[i]);
  }
  return true;
}

static bool set(AcSession *session, const char *name, double value) {
  return !has(session, name) || ac_session_check(session, ac_host_set(session->host, name, value));
}

// Each rank draws its own masks. A checkpoint holds the seed of the first.
static bool seed_dropout(AcSession *session) {
  const uint64_t exact_in_a_double = ((uint64_t)1 << 52) - 1;
  const AcOptions *options = session->options;
  double seed = (double)((uint64_t)options->seed & exact_in_a_double);
  return !has(session, "seed") ||
         ((options->has_seed ||
           ac_session_check(session, ac_host_get(session->host, "seed", &seed))) &&
          set(session, "seed", seed + session->ranks.own));
}

bool ac_training_start(AcSession *session) {
  const AcOptions *options = session->options;
  if ((options->resume && !load(session, options->resume, 0)) ||
      (options->start_from && !load(session, options->start_from, ARENAC_WEIGHTS_ONLY)))
    return false;
  for (int i = 0; i < SETTING_COUNT; i++) {
    const Setting setting = setting_of(options, i);
    if (setting.given >= 0 && !set(session, setting.name, setting.given)) return false;
  }
  return seed_dropout(session);
}

bool ac_training_save(AcSession *session, const AcMetadata *more, int more_count) {
  const char *path = session->options->save;
  return !path || session->ranks.own ||
         ac_session_check(session, ac_checkpoint_save(session->host, path, 0, more, more_count));
}
