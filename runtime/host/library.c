// The life of a context, and the checks of what its caller passes. It formats and allocates nothing
// itself, so that it runs without an operating system.
#include "runtime/host/library.h"

#include <string.h>

bool ac_library_fail(AcLibrary *library, arenac_status status, const char *subject,
                     const char *cause) {
  enum { LONGEST_SUBJECT = AC_MESSAGE_BYTES / 2 };
  if (library->status) return false;
  library->status = status;
  // A long path or name loses its start, which says the least.
  if (strlen(subject) > LONGEST_SUBJECT) subject += strlen(subject) - LONGEST_SUBJECT;
  const char *const parts[] = {subject, ": ", cause};
  size_t length = 0;
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
    for (const char *at = parts[i]; *at && length < AC_MESSAGE_BYTES - 1; at++)
      library->message[length++] = (char)((unsigned char)*at < ' ' ? '?' : *at);
  library->message[length] = '\0';
  return false;
}

static bool refuse(AcLibrary *library, const char *subject, const char *cause) {
  return ac_library_fail(library, ARENAC_BAD_ARGUMENT, subject, cause);
}

bool ac_library_provide(AcLibrary *library, void **memory, size_t size, const char *name) {
  if (!size) return true;
  if (*memory)
    return (uintptr_t)*memory % library->interface->description.alignment == 0 ||
           refuse(library, name, "its address is not a multiple of the model's alignment");
  *memory = ac_target_allocate(library, size, name);
  if (*memory) library->allocations[library->allocation_count++] = *memory;
  return *memory;
}

static void **input_ports(AcLibrary *library) {
  return (void **)((char *)library + AC_LIBRARY_BYTES);
}

static void **output_ports(AcLibrary *library) {
  return input_ports(library) + library->interface->model->input_count;
}

static bool check_options(AcLibrary *library) {
  const arenac_options *options = &library->options;
  for (size_t i = 0; i < sizeof options->reserved / sizeof *options->reserved; i++)
    if (options->reserved[i]) return refuse(library, "the options", "they must start from zeros");
  return !!options->weights_path + !!options->weights + !!options->read == 1 ||
         refuse(library, "the options", "give exactly one of weights_path, weights and read");
}

static bool connect_memory(AcLibrary *library) {
  const AcInterface *interface = library->interface;
  const arenac_description *description = &interface->description;
  arenac_options *options = &library->options;
  if (!ac_library_provide(library, &options->arena, description->arena_bytes, "the arena") ||
      !ac_library_provide(library, &options->state, description->state_bytes, "the state"))
    return false;
  library->run.arena = options->arena;
  library->run.inputs = (const void *const *)input_ports(library);
  library->run.outputs = output_ports(library);
  for (size_t i = 0; i < description->state_count && description->state_bytes; i++)
    output_ports(library)[interface->state_ports[i]] =
        (char *)options->state + description->states[i].offset;
  return true;
}

static bool zero_state(AcLibrary *library) {
  size_t size = library->interface->description.state_bytes;
  return !size || ac_target_zero(library, library->options.state, size);
}

static void release(AcLibrary *library) {
  ac_target_close(library);
  while (library->allocation_count)
    ac_target_free(library->allocations[--library->allocation_count]);
  ac_system_close(library);
  library->self = NULL;
}

arenac_status ac_library_open(void *context, const AcInterface *interface,
                              const arenac_options *options) {
  AcLibrary *library = context;
  if (!library) return ARENAC_BAD_ARGUMENT;
  memset(library, 0, interface->description.context_bytes);
  library->interface = interface;
  if (options) library->options = *options;
  if (check_options(library) && ac_system_open(library) && ac_weights_start(library) &&
      connect_memory(library) && ac_target_open(library) && zero_state(library))
    library->self = library;
  else
    release(library);
  library->options.weights_path = NULL; // the caller need not keep it
  return library->status;
}

static bool begin_call(AcLibrary *library) {
  library->status = ARENAC_OK;
  library->message[0] = '\0';
  return library->self == library ||
         refuse(library, "the context", "it is not open, or has been moved");
}

static size_t element_bytes(const arenac_tensor *tensor) {
  size_t bytes = tensor->bytes;
  for (int axis = 0; axis < tensor->rank; axis++) bytes /= (size_t)tensor->shape[axis];
  return bytes;
}

static bool overlap(const void *a, size_t a_size, const void *b, size_t b_size) {
  return a_size && b_size && (uintptr_t)a < (uintptr_t)b + b_size &&
         (uintptr_t)b < (uintptr_t)a + a_size;
}

static bool check_tensor(AcLibrary *library, const arenac_tensor *tensor, const void *address) {
  const arenac_description *description = &library->interface->description;
  if (!tensor->bytes) return true;
  if (!address) return refuse(library, tensor->name, "its address is NULL");
  if ((uintptr_t)address % (library->run.cuda ? description->alignment : element_bytes(tensor)))
    return refuse(library, tensor->name, "its address is not aligned");
  return (!overlap(address, tensor->bytes, library->options.arena, description->arena_bytes) &&
          !overlap(address, tensor->bytes, library->options.state, description->state_bytes)) ||
         refuse(library, tensor->name, "it overlaps the arena or the state");
}

// An output serves as scratch before its turn, so it would spoil whatever it overlapped.
static bool check_apart(AcLibrary *library, const void *const *inputs, void *const *outputs,
                        size_t output) {
  const arenac_description *description = &library->interface->description;
  const arenac_tensor *tensor = &description->outputs[output];
  for (size_t i = 0; i < description->input_count; i++)
    if (overlap(outputs[output], tensor->bytes, inputs[i], description->inputs[i].bytes))
      return refuse(library, tensor->name, "it overlaps an input");
  for (size_t i = 0; i < output; i++)
    if (overlap(outputs[output], tensor->bytes, outputs[i], description->outputs[i].bytes))
      return refuse(library, tensor->name, "it overlaps another output");
  return true;
}

static bool connect_tensors(AcLibrary *library, const void *const *inputs, void *const *outputs) {
  const AcInterface *interface = library->interface;
  const arenac_description *description = &interface->description;
  if ((!inputs && description->input_count) || (!outputs && description->output_count))
    return refuse(library, "the list of inputs or outputs", "it is NULL");
  for (size_t i = 0; i < description->input_count; i++) {
    if (!check_tensor(library, &description->inputs[i], inputs[i])) return false;
    input_ports(library)[interface->input_ports[i]] = (void *)inputs[i];
  }
  for (size_t i = 0; i < description->output_count; i++) {
    if (!check_tensor(library, &description->outputs[i], outputs[i]) ||
        !check_apart(library, inputs, outputs, i))
      return false;
    output_ports(library)[interface->output_ports[i]] = outputs[i];
  }
  return true;
}

static void report_fault(AcLibrary *library) {
  const AcStepInfo *step = &library->interface->model->steps[library->fault - 1];
  ac_library_fail(library, ARENAC_BAD_INPUT, step->name,
                  step->fault ? step->fault : "the step failed");
}

arenac_status ac_library_run(void *context, const void *const *inputs, void *const *outputs) {
  AcLibrary *library = context;
  if (!library) return ARENAC_BAD_ARGUMENT;
  library->fault = 0;
  if (begin_call(library) && connect_tensors(library, inputs, outputs) && ac_target_run(library) &&
      library->fault)
    report_fault(library);
  return library->status;
}

arenac_status ac_library_reset(void *context) {
  AcLibrary *library = context;
  if (!library) return ARENAC_BAD_ARGUMENT;
  if (begin_call(library)) zero_state(library);
  return library->status;
}

void ac_library_close(void *context) {
  AcLibrary *library = context;
  if (library && library->self == library) release(library);
}

const char *ac_library_error(const void *context) {
  const AcLibrary *library = context;
  return library ? library->message : "the context: it is NULL";
}
