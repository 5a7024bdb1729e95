// What a cudnnBackendDescriptor_t points to under the emulator: cuDNN's own descriptor, and a
// record of what was set on it.
#ifndef ARENAC_RUNTIME_EMULATOR_DESCRIPTOR_H
#define ARENAC_RUNTIME_EMULATOR_DESCRIPTOR_H

#include <cudnn.h>
#include <stdbool.h>

typedef struct AcEmuAttribute {
  struct AcEmuAttribute *next;
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  _Alignas(8) char values[];
} AcEmuAttribute;

// The record outlives cudnnBackendDestroyDescriptor, since other descriptors may refer to it.
typedef struct AcEmuDescriptor {
  struct AcEmuDescriptor *older;
  cudnnBackendDescriptor_t real; // NULL once destroyed
  cudnnBackendDescriptorType_t type;
  bool is_final;
  AcEmuAttribute *attributes;
  // Of heuristics, engines, their configurations and plans.
  const struct AcEmuDescriptor *graph;
  int64_t engine; // its number
  bool uses_tensor_cores;
} AcEmuDescriptor;

struct cudnnContext {
  cudaStream_t stream;
};

// NULL if it was never set.
const AcEmuAttribute *ac_emu_attribute(const AcEmuDescriptor *descriptor,
                                       cudnnBackendAttributeName_t name);

#endif
