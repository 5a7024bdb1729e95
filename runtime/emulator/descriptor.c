// cuDNN's descriptors and handles. Every descriptor call goes on to the real library, so the checks
// and the choice of engines are NVIDIA's own. It needs no card if it is given a device profile
// where it would get a handle.
#include "runtime/emulator/descriptor.h"

#include <dlfcn.h>
#include <sanitizer/lsan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/emulator/footprint.h"
#include "runtime/emulator/stream.h"

static struct {
  __typeof__(cudnnBackendCreateDescriptor) *create;
  __typeof__(cudnnBackendDestroyDescriptor) *destroy, *finalize;
  __typeof__(cudnnBackendSetAttribute) *set;
  __typeof__(cudnnBackendGetAttribute) *get;
  __typeof__(cudnnGetErrorString) *error_string;
  cudnnBackendDescriptor_t profile;
  bool was_sought, is_ready;
} real;

static AcEmuDescriptor *newest;

#pragma weak __lsan_disable
#pragma weak __lsan_enable

// While cuDNN weighs engines it opens other libraries, which leak when they find no driver.
static void excuse_leaks(bool are_excused) {
  if (__lsan_disable) are_excused ? __lsan_disable() : __lsan_enable();
}

static bool profile_create(void) {
  const char *text = getenv("ARENAC_EMULATOR_PROFILE");
  ac_emu_enter();
  AcCardProfile usual = ac_card_profile(ac_emu_card());
  if (!text || !*text) text = usual.text;
  return !real.create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &real.profile) &&
         !real.set(real.profile, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                   (int64_t)strlen(text), text) &&
         !real.finalize(real.profile);
}

// Loading cuDNN takes longer than most runs, so it waits for the first use.
static bool library_load(void) {
  if (real.was_sought) return real.is_ready;
  real.was_sought = true;
  void *library = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    ac_emu_say("%s", dlerror());
    return false;
  }
#define FIND(function) ((__typeof__(function) *)dlsym(library, #function))
  real.create = FIND(cudnnBackendCreateDescriptor);
  real.destroy = FIND(cudnnBackendDestroyDescriptor);
  real.finalize = FIND(cudnnBackendFinalize);
  real.set = FIND(cudnnBackendSetAttribute);
  real.get = FIND(cudnnBackendGetAttribute);
  real.error_string = FIND(cudnnGetErrorString);
#undef FIND
  real.is_ready = profile_create();
  if (!real.is_ready) ac_emu_say("cuDNN does not accept the device profile");
  return real.is_ready;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
  library_load();
  return real.error_string ? real.error_string(status) : "cuDNN is not installed";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *out_handle) {
  if (ac_emu_forbid_capture("cudnnCreate") || !library_load()) return CUDNN_STATUS_NOT_INITIALIZED;
  *out_handle = ac_emu_allocate(sizeof **out_handle);
  ac_emu_footprint_add(AC_EMU_CUDNN_BYTES);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  if (handle) ac_emu_footprint_add(-AC_EMU_CUDNN_BYTES);
  free(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  if (!handle) return CUDNN_STATUS_BAD_PARAM;
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *out_stream) {
  if (!handle) return CUDNN_STATUS_BAD_PARAM;
  *out_stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

// Descriptors

const AcEmuAttribute *ac_emu_attribute(const AcEmuDescriptor *descriptor,
                                       cudnnBackendAttributeName_t name) {
  const AcEmuAttribute *attribute = descriptor->attributes;
  while (attribute && attribute->name != name) attribute = attribute->next;
  return attribute;
}

static size_t element_size(cudnnBackendAttributeType_t type) {
  switch (type) {
  case CUDNN_TYPE_BOOLEAN:
  case CUDNN_TYPE_CHAR: return 1;
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_DOUBLE:
  case CUDNN_TYPE_VOID_PTR:
  case CUDNN_TYPE_BACKEND_DESCRIPTOR: return 8;
  case CUDNN_TYPE_FRACTION: return sizeof(cudnnFraction_t);
  default: return 4; // a float or an enumeration
  }
}

static void record(AcEmuDescriptor *descriptor, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t count, const void *values) {
  size_t size = count * element_size(type);
  AcEmuAttribute *attribute = ac_emu_allocate(sizeof *attribute + size);
  *attribute = (AcEmuAttribute){descriptor->attributes, name, type, count};
  if (size) memcpy(attribute->values, values, size);
  descriptor->attributes = attribute;
}

static cudnnBackendDescriptor_t real_of(const AcEmuDescriptor *d) { return d ? d->real : NULL; }

// The caller frees the array.
static cudnnBackendDescriptor_t *reals_of(AcEmuDescriptor *const *descriptors, int64_t count) {
  cudnnBackendDescriptor_t *reals = ac_emu_allocate(count * sizeof *reals);
  for (int64_t i = 0; i < count; i++) reals[i] = real_of(descriptors[i]);
  return reals;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *out_descriptor) {
  if (!library_load()) return CUDNN_STATUS_NOT_INITIALIZED;
  AcEmuDescriptor created = {.older = newest, .type = type};
  cudnnStatus_t status = real.create(type, &created.real);
  if (status) return status;
  *out_descriptor = newest = ac_emu_allocate(sizeof *newest);
  *newest = created;
  if (type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) newest->graph = newest;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  AcEmuDescriptor *descriptor = handle;
  if (!descriptor) return CUDNN_STATUS_SUCCESS;
  if (!descriptor->real) return CUDNN_STATUS_BAD_PARAM;
  cudnnStatus_t status = real.destroy(descriptor->real);
  descriptor->real = NULL;
  return status;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values) {
  AcEmuDescriptor *descriptor = handle;
  if (!real_of(descriptor) || count < 0 || (count && !values)) return CUDNN_STATUS_BAD_PARAM;
  if (type == CUDNN_TYPE_HANDLE) // cudnnBackendFinalize puts the profile in its place
    return count == 1 && *(const cudnnHandle_t *)values ? CUDNN_STATUS_SUCCESS
                                                        : CUDNN_STATUS_BAD_PARAM;
  bool is_nested = type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  AcEmuDescriptor *const *nested = values;
  cudnnBackendDescriptor_t *reals = is_nested ? reals_of(nested, count) : NULL;
  cudnnStatus_t status = real.set(descriptor->real, name, type, count, is_nested ? reals : values);
  free(reals);
  if (status) return status;
  record(descriptor, name, type, count, values);
  if (is_nested && count && nested[0]->graph) descriptor->graph = nested[0]->graph;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t capacity,
                                       int64_t *out_count, void *out_values) {
  const AcEmuDescriptor *descriptor = handle;
  if (!real_of(descriptor)) return CUDNN_STATUS_BAD_PARAM;
  bool is_nested = type == CUDNN_TYPE_BACKEND_DESCRIPTOR && out_values && capacity > 0;
  AcEmuDescriptor **nested = out_values; // the caller's own, which cuDNN fills in
  cudnnBackendDescriptor_t *reals = is_nested ? reals_of(nested, capacity) : NULL;
  excuse_leaks(true);
  cudnnStatus_t status =
      real.get(descriptor->real, name, type, capacity, out_count, is_nested ? reals : out_values);
  excuse_leaks(false);
  free(reals);
  for (int64_t i = 0; is_nested && i < capacity; i++)
    if (nested[i]) nested[i]->graph = descriptor->graph;
  return status;
}

// Reads an attribute of a plan's engine, and returns how many values it has.
static int64_t engine_get(const AcEmuDescriptor *plan, cudnnBackendAttributeName_t name,
                          cudnnBackendAttributeType_t type, int64_t capacity, void *out_values) {
  const AcEmuAttribute *config = ac_emu_attribute(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  cudnnBackendDescriptor_t engine;
  int64_t engines = 0, count = 0;
  if (!config || real.create(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine)) return 0;
  real.get(real_of(*(AcEmuDescriptor *const *)(const void *)config->values),
           CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engines, &engine);
  real.get(engine, name, type, capacity, &count, out_values);
  real.destroy(engine);
  return count;
}

// Notes of both kinds are enumerations.
static bool engine_has_note(const AcEmuDescriptor *plan, cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, int note) {
  enum { MOST_NOTES = CUDNN_NUMERICAL_NOTE_TYPE_COUNT + CUDNN_BEHAVIOR_NOTE_TYPE_COUNT };
  int notes[MOST_NOTES];
  const int64_t count = engine_get(plan, name, type, MOST_NOTES, notes);
  for (int64_t i = 0; i < count; i++)
    if (notes[i] == note) return true;
  return false;
}

// Records what executing a plan will need to know.
static cudnnStatus_t plan_inspect(AcEmuDescriptor *plan) {
  engine_get(plan, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &plan->engine);
  plan->uses_tensor_cores =
      engine_has_note(plan, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                      CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  const cudnnBackendAttributeName_t name = CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE;
  int64_t count, bytes;
  cudnnStatus_t status = real.get(plan->real, name, CUDNN_TYPE_INT64, 1, &count, &bytes);
  if (!status) record(plan, name, CUDNN_TYPE_INT64, 1, &bytes);
  return status;
}

static cudnnStatus_t give_profile(const AcEmuDescriptor *descriptor) {
  cudnnBackendAttributeName_t name;
  switch (descriptor->type) {
  case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR: name = CUDNN_ATTR_ENGINEHEUR_DEVICEPROP; break;
  case CUDNN_BACKEND_ENGINE_DESCRIPTOR: name = CUDNN_ATTR_ENGINE_DEVICEPROP; break;
  case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: name = CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP; break;
  default: return CUDNN_STATUS_SUCCESS;
  }
  return real.set(descriptor->real, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &real.profile);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  AcEmuDescriptor *descriptor = handle;
  if (!real_of(descriptor)) return CUDNN_STATUS_BAD_PARAM;
  excuse_leaks(true);
  if (engine_has_note(descriptor, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                      CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION))
    ac_emu_say("cuDNN compiles an engine, as it would at every start on a card");
  cudnnStatus_t status = give_profile(descriptor);
  if (!status) status = real.finalize(descriptor->real);
  if (!status && descriptor->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    status = plan_inspect(descriptor);
  excuse_leaks(false);
  descriptor->is_final = !status;
  return status;
}
