// The safetensors format, for the compiler and the runtime alike: the length of a JSON header, the
// header, and the tensors' elements in row-major order without gaps. Elements pass through a small
// window, so a file of any size adds nothing to the resident memory.
#pragma once

#include "runtime/formats/element.h"
#include "runtime/formats/error.h"

#define AC_METADATA_NAME "__metadata__"
// The format has no checksum. This one covers the elements, and the metadata with this prefix.
#define AC_OWN_METADATA "arenac."
#define AC_CHECKSUM_KEY AC_OWN_METADATA "checksum"
// A file of carried states has the version of its format, its model's fingerprint, and under the
// prefix each dimension that they were written at.
#define AC_STATE_KEY AC_OWN_METADATA "state"
#define AC_STATE_VERSION "1"
#define AC_STATE_MODEL_KEY AC_OWN_METADATA "model"
#define AC_STATE_SIZE_PREFIX AC_OWN_METADATA "size."
// What --save-inputs calls the state that a run started from.
#define AC_STATE_FILE "state.safetensors"

typedef struct {
  const char *name;
  AcType type; // 0 for one that arenac lacks
  AcShape shape;
  int64_t position, size; // of its bytes, in a file that is read
} AcNamedTensor;

typedef struct {
  const char *key, *value;
} AcMetadata;

typedef struct {
  AcNamedTensor *tensors;
  AcMetadata *metadata;
  int tensor_count, metadata_count;
} AcContents;

typedef struct {
  AcContents contents; // the tensors are in the order of their names
  int file;
  char *header; // holds the strings
  void *window;
} AcSafetensors;

// Messages leave it to the caller to name the file. One that fails to open needs no closing.
bool ac_safetensors_open(const char *path, AcSafetensors *out, AcError *error);
void ac_safetensors_close(AcSafetensors *file);
// Reads the whole file, if it has a checksum.
bool ac_safetensors_verify(const AcSafetensors *file, AcError *error);
// Both give NULL for none.
const AcNamedTensor *ac_safetensors_find(const AcSafetensors *file, const char *name);
const char *ac_safetensors_metadata(const AcSafetensors *file, const char *key);
// Fails, naming the tensor, unless it has this shape, and this type or another of the floats.
bool ac_safetensors_check(const AcNamedTensor *tensor, AcType type, const AcShape *shape,
                          AcError *error);
// Writes the elements where the view has them.
bool ac_safetensors_read(const AcSafetensors *file, const AcNamedTensor *tensor, const AcView *to,
                         AcError *error);

// Finds the elements of a tensor that is being written. They must last until its next call.
typedef bool AcTensorSource(void *source, int tensor, AcView *out, AcError *error);

// Fails if `path` cannot be written, or holds something else than a safetensors file.
bool ac_safetensors_check_destination(const char *path, AcError *error);
// Adds the checksum, and replaces `path` as runtime/formats/replacement.h does.
bool ac_safetensors_write(const char *path, const AcContents *contents, AcTensorSource *find,
                          void *source, AcError *error);

// What the reader and the writer share.
enum { AC_SAFETENSORS_WINDOW = 64 << 10 };
const char *ac_safetensors_type_name(int type); // "F32"; NULL for a number that is no type
uint64_t ac_safetensors_sum_metadata(const AcContents *contents);
// Between a view's elements, from the `first` in row-major order, and ones that lie side by side.
void ac_view_gather(const AcView *from, int64_t first, int64_t count, void *to);
void ac_view_scatter(const AcView *to, int64_t first, int64_t count, const void *from);
