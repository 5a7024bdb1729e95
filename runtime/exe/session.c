// Opens the device and the host, runs the model, and moves bytes to and from the device.
#include "runtime/exe/session.h"

#include "runtime/formats/weights_format.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

double ac_now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e3 + (double)time.tv_nsec * 1e-6;
}

void ac_session_note(const AcSession *session, const char *format, ...) {
  if (session->ranks.own) return;
  fprintf(stderr, "%s: note: ", session->options->program);
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
}

void *ac_session_allocate(AcSession *session, int64_t count, size_t size) {
  void *memory = calloc(count ? (size_t)count : 1, size);
  if (!memory)
    ac_error(&session->error, "out of memory for %" PRId64 " bytes", count * (int64_t)size);
  return memory;
}

bool ac_session_check(AcSession *session, arenac_status status) {
  return status == ARENAC_OK || ac_error(&session->error, "%s", ac_host_error(session->host));
}

// The address of the next tensor, from `*end` on; NULL until there is a device.
static char *lay_out(const AcSession *session, const arenac_tensor *tensor, size_t *end) {
  size_t alignment = session->model->description.alignment, start = *end;
  *end += (tensor->bytes + alignment - 1) / alignment * alignment;
  return session->device.io ? session->device.io + start : NULL;
}

// Returns where the state starts, which comes last.
static size_t lay_out_io(const AcSession *session) {
  const arenac_description *description = &session->model->description;
  size_t end = 0;
  for (size_t i = 0; i < description->input_count; i++) {
    const arenac_tensor *input = &description->inputs[i];
    session->inputs[i] = (arenac_input){lay_out(session, input, &end), input->bytes};
  }
  for (size_t i = 0; i < description->output_count; i++) {
    const arenac_tensor *output = &description->outputs[i];
    session->outputs[i] = (arenac_output){lay_out(session, output, &end), output->bytes};
  }
  return end;
}

static bool open_device(AcSession *session) {
  const arenac_description *description = &session->model->description;
  AcDevice *device = &session->device;
  session->inputs =
      ac_session_allocate(session, (int64_t)description->input_count, sizeof(arenac_input));
  session->outputs =
      ac_session_allocate(session, (int64_t)description->output_count, sizeof(arenac_output));
  if (!session->inputs || !session->outputs) return false;
  int64_t io_bytes = (int64_t)(lay_out_io(session) + description->state_bytes);
  *device = (AcDevice){session->model, io_bytes, session->host, session->ranks.local};
  if (!ac_device_open(device, &session->error)) return false;
  device->trials.times_engines = session->options->time_engines;
  session->arena = device->is_host ? device->arena : NULL;
  session->io = device->is_host ? device->io : ac_session_allocate(session, io_bytes, 1);
  return session->io;
}

// Links are followed, so that one to the executable needs none to its weights.
static bool find_weights(const AcOptions *options, AcPath *out, AcError *error) {
  if (options->weights) return ac_path_format(out, error, "%s", options->weights);
  char *program = realpath("/proc/self/exe", NULL);
  if (!program) program = realpath(options->program, NULL);
  bool found =
      ac_path_format(out, error, "%s" AC_WEIGHTS_SUFFIX, program ? program : options->program);
  free(program);
  return found;
}

static bool open_host(AcSession *session) {
  const AcDevice *device = &session->device;
  AcError *error = &session->error;
  AcPath path;
  if (!find_weights(session->options, &path, error)) return false;
  arenac_options options = {.weights_path = path.chars,
                            .arena = device->arena,
                            .state = device->io + lay_out_io(session),
                            .resident = device->resident,
                            .stream = device->stream,
                            .flags =
                                ARENAC_MAP_WEIGHTS | ARENAC_THREADS(session->options->threads)};
  if (session->options->lazy_checksum) options.flags |= ARENAC_LAZY_CHECKSUM;
  arenac_status status = ac_host_open(session->host, session->model, &options, &device->trials);
  if (!ac_session_check(session, status))
    return status == ARENAC_BAD_WEIGHTS && access(path.chars, R_OK) &&
           ac_error_within(error, "the weights belong beside the program, or after --weights");
  size_t size = session->model->description.weights_file_bytes;
  return session->host->file.size == (int64_t)size ||
         ac_error(error, "%s: the file is too long: it has %" PRId64 " bytes, not %zu", path.chars,
                  session->host->file.size, size);
}

bool ac_session_open(AcSession *session) {
  double started = ac_now_ms();
  session->events = session->options->json && !session->ranks.own ? stderr : stdout;
  session->host = ac_session_allocate(session, 1, session->model->description.context_bytes);
  if (!session->host || !open_device(session) || !open_host(session)) return false;
  session->start_ms = ac_now_ms() - started;
  ac_device_book(&session->device, AC_STAGE_OPENING);
  return ac_training_start(session) && ac_state_start(session);
}

void ac_session_close(AcSession *session) {
  if (!session->device.is_host) {
    free(session->io);
    free(session->arena);
  }
  ac_host_close(session->host);
  ac_device_close(&session->device);
  free(session->inputs);
  free(session->outputs);
  free(session->chosen_sizes);
  free(session->host);
}

static void book_run(AcSession *session) {
  AcStage stage = session->passes > 1 ? AC_STAGE_LATER : AC_STAGE_FIRST_RUN;
  if (session->was_replayed && !session->recording_pass) session->recording_pass = session->passes;
  if (session->was_replayed && session->recording_pass == session->passes)
    stage = AC_STAGE_RECORDING;
  if (session->options->memory) ac_device_book(&session->device, stage);
}

bool ac_session_restore_state(AcSession *session) {
  const bool is_stale = session->state_is_stale && !session->keeps_state;
  session->state_is_stale &= !is_stale;
  return !is_stale || (ac_session_check(session, ac_host_reset(session->host)) &&
                       ac_session_check(session, ac_host_wait(session->host)) &&
                       ac_training_start(session) && ac_state_start(session));
}

bool ac_session_run(AcSession *session, void (*observe)(AcRun *, int), void *observer) {
  AcHost *host = session->host;
  session->passes += !session->set;
  if (!session->set && !ac_session_restore_state(session)) return false;
  session->state_is_stale = session->model->description.state_bytes;
  host->run.observe = observe;
  host->run.observer = observer;
  arenac_launch launch = {.stream = session->device.stream, .flags = ARENAC_MAY_WAIT};
  double started = ac_now_ms();
  bool done = ac_session_check(session, ac_host_enqueue_shaped(host, &launch, session->inputs,
                                                               session->outputs)) &&
              ac_session_check(session, ac_host_wait(host));
  session->run_ms = ac_now_ms() - started;
  session->was_replayed = launch.how == ARENAC_REPLAYED;
  book_run(session);
  return done;
}

bool ac_session_check_shapes(AcSession *session) {
  return ac_session_check(session,
                          ac_host_infer_shapes(session->host, session->inputs, session->outputs));
}

int64_t ac_session_input_bytes(const AcSession *session, size_t number) {
  const AcModel *model = session->model;
  return (int64_t)ac_host_bytes(session->host, &model->description.inputs[number],
                                &model->inputs[number]);
}

bool ac_session_check_weights_unchanged(AcSession *session) {
  return ac_system_check_file(session->host) || ac_session_check(session, ARENAC_BAD_WEIGHTS);
}

char *ac_session_side(AcSession *session, const void *on_device) {
  const AcDevice *device = &session->device;
  if (device->is_host) return (char *)on_device;
  uintptr_t in_arena = (uintptr_t)on_device - (uintptr_t)device->arena;
  if (in_arena >= (uintptr_t)session->model->arena_bytes)
    return session->io + ((const char *)on_device - device->io);
  if (!session->arena)
    session->arena = ac_session_allocate(session, session->model->arena_bytes, 1);
  return session->arena ? session->arena + in_arena : NULL;
}

static bool copy(AcSession *session, void *to, const void *from, int64_t size) {
  if (!to || !from) return false;
  return !size || to == from ||
         ac_device_copy(&session->device, to, from, (size_t)size, &session->error);
}

char *ac_session_fetch(AcSession *session, const void *on_device, int64_t size) {
  char *side = ac_session_side(session, on_device);
  return copy(session, side, on_device, size) ? side : NULL;
}

bool ac_session_publish(AcSession *session, void *on_device, int64_t size) {
  return copy(session, on_device, ac_session_side(session, on_device), size);
}
