// Opens the device, runs the model on it, and moves bytes between it and the host.
#include "runtime/exe/session.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

void ac_session_note(const AcSession *session, const char *format, ...) {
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

static bool connect_ports(AcSession *session) {
  const AcModel *model = session->model;
  AcDevice *device = &session->device;
  void **inputs = session->ports =
      ac_session_allocate(session, model->input_count + model->result_count, sizeof(void *));
  if (!inputs) return false;
  void **results = inputs + model->input_count;
  for (int i = 0; i < model->input_count; i++) inputs[i] = device->io + model->inputs[i].offset;
  for (int i = 0; i < model->result_count; i++) results[i] = device->io + model->results[i].offset;
  device->run.inputs = (const void *const *)inputs;
  device->run.outputs = results;
  return true;
}

bool ac_session_open(AcSession *session) {
  AcDevice *device = &session->device;
  session->events = session->options->json ? stderr : stdout;
  const void *weights;
  if (!ac_weights_open(session, &weights)) return false;
  device->weights_file = session->weights.file;
  if (!ac_device_open(device, session->model, weights, &session->error)) return false;
  session->arena = device->is_host ? device->run.arena : NULL;
  session->io =
      device->is_host ? device->io : ac_session_allocate(session, session->model->io_bytes, 1);
  return session->io && connect_ports(session) && ac_device_prepare(device, &session->error);
}

void ac_session_close(AcSession *session) {
  if (!session->device.is_host) {
    free(session->io);
    free(session->arena);
  }
  ac_device_close(&session->device);
  free((void *)session->ports);
  ac_mapping_close(&session->weights);
}

bool ac_session_run(AcSession *session, void (*observe)(AcRun *, int), void *observer) {
  AcDevice *device = &session->device;
  device->run.observe = observe;
  device->run.observer = observer;
  return ac_device_run(device, &session->error) && ac_device_synchronize(device, &session->error);
}

bool ac_session_check_fault(AcSession *session) {
  AcDevice *device = &session->device;
  int32_t fault;
  if (!ac_device_download(device, &fault, device->run.fault, sizeof fault, &session->error))
    return false;
  if (!fault) return true;
  if (fault < 0 || fault > session->model->step_count)
    return ac_error(&session->error, "the run failed at an unknown step");
  const AcStepInfo *step = &session->model->steps[fault - 1];
  return ac_error(&session->error, "%s (step %d): %s", ac_label_name(step->name).chars, fault - 1,
                  step->fault ? step->fault : "the step failed");
}

static char *device_address(const AcSession *session, AcSpace space, int64_t offset) {
  return (space == AC_SPACE_ARENA ? session->device.run.arena : session->device.io) + offset;
}

char *ac_session_fetch(AcSession *session, AcSpace space, int64_t offset, int64_t size) {
  if (space == AC_SPACE_ARENA && !session->arena)
    session->arena = ac_session_allocate(session, session->model->arena_bytes, 1);
  char *host = space == AC_SPACE_ARENA ? session->arena : session->io;
  if (!host || !size || session->device.is_host) return host;
  const char *from = device_address(session, space, offset);
  bool done =
      ac_device_download(&session->device, host + offset, from, (size_t)size, &session->error);
  return done ? host : NULL;
}

bool ac_session_publish(AcSession *session, AcSpace space, int64_t offset, int64_t size) {
  if (!size || session->device.is_host) return true;
  const char *host = space == AC_SPACE_ARENA ? session->arena : session->io;
  return ac_device_upload(&session->device, device_address(session, space, offset), host + offset,
                          (size_t)size, &session->error);
}
