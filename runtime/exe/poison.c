// Fills memory that should be written before it is read, so that a missing write shows.
#include "runtime/exe/session.h"

#include <string.h>

bool ac_poison(AcSession *session, void *on_device, int64_t size) {
  const uint32_t pattern = AC_POISON;
  char *start = ac_session_side(session, on_device);
  if (!start) return false;
  size_t at = 0, end = (size_t)size;
  for (; at + sizeof pattern <= end; at += sizeof pattern)
    memcpy(start + at, &pattern, sizeof pattern);
  memcpy(start + at, &pattern, end - at);
  return ac_session_publish(session, on_device, size);
}

bool ac_is_poisoned(const char *start, int64_t from, int64_t end) {
  const uint32_t pattern = AC_POISON;
  for (int64_t at = from; at < end; at++)
    if (start[at] != ((const char *)&pattern)[(size_t)at % sizeof pattern]) return false;
  return true;
}

bool ac_poison_outputs(AcSession *session) {
  const arenac_description *description = &session->model->description;
  for (size_t i = 0; i < description->output_count; i++)
    if (!ac_poison(session, session->outputs[i].data, (int64_t)description->outputs[i].bytes))
      return false;
  return true;
}

bool ac_poison_arena(AcSession *session) {
  return ac_poison(session, session->device.arena, session->model->arena_bytes);
}
