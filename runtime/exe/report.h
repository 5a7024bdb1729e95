// Writing results: names that may hold any bytes, sizes, and JSON.
#pragma once

#include "runtime/formats/element.h"
#include "runtime/formats/json.h"
#include "runtime/host/trace.h"

enum { AC_TERMINAL_COLUMNS = 80 };
#define AC_DATA_SET_PREFIX "test_data_set_"

typedef struct {
  char chars[256];
} AcLabel;

AcLabel ac_label_name(const char *name);           // as ac_print_name writes it, cut short if long
AcLabel ac_label_fit(const char *name, int width); // the same, cut to so many columns
AcLabel ac_label_size(int64_t bytes);              // "3.06 MiB"
AcLabel ac_label_data_set(int set);
const char *ac_section_title(const AcModel *model, int section);

// Of a buffer outside the arena: whether it stays in memory, and is not streamed.
static inline bool ac_is_resident(const AcModel *model, const AcBufferInfo *buffer) {
  return buffer->space == AC_SPACE_IO || buffer->offset < model->resident_bytes;
}

// The tensors that a step writes. Each gives NULL when there is none.
const AcOperandInfo *ac_first_operand(const AcModel *model, int step);
const AcOperandInfo *ac_next_operand(const AcModel *model, const AcOperandInfo *operand);

// The members "type" and "shape", which are null for the type 0.
void ac_json_type_and_shape(AcJson *json, AcType type, int rank, const int64_t *dims);
// `used` is left out where no size varies.
void ac_json_buffer(AcJson *json, const char *key, const AcBufferInfo *buffer, AcSizes at,
                    int64_t used);
void ac_json_size(AcJson *json, const char *key, AcSizes at, int size); // with its name and range
// The tensors that a step writes, as a list.
void ac_json_results(AcJson *json, const char *key, AcSizes at, int step);
