// A model's states as a safetensors file.
#pragma once

#include "runtime/formats/safetensors.h"
#include "runtime/host/host.h"

// A whole checkpoint has this metadata, whose value is the version of its format.
#define AC_CHECKPOINT_KEY AC_OWN_METADATA "checkpoint"
#define AC_CHECKPOINT_VERSION "1"

// The same as ac_host_save, with more metadata.
arenac_status ac_checkpoint_save(AcHost *host, const char *path, uint32_t flags,
                                 const AcMetadata *more, int more_count);
