// The phrases that the reports share. Each result is safe to print on a terminal.
#pragma once

#include "base/words.h"
#include "ir/plan.h"

const char *size_text(Context *cx, int64_t bytes);                 // "2.83 MiB"
const char *counted(Context *cx, int64_t count, const char *noun); // "1 step", "2 steps"
const char *short_name(Context *cx, const char *name);             // cut to fit a line
// " (in fc)" to follow a name such as val_55, and nothing for one that tells its own module.
const char *module_note(Context *cx, const char *name, const char *module_or_null);
const char *shell_word(Context *cx, const char *name);  // to be pasted into a command
const char *type_text(Context *cx, const Value *value); // "float32[1,64,56,56]"
const char *step_label(Context *cx, const Step *step);  // "conv1 + relu1", or "conv1 + 9 more"
const char *device_name(const Target *target);
// The model's tensors that lie in a buffer, whole or in part, each once. These are not escaped.
Words buffer_tensor_names(Context *cx, const Buffer *buffer);

static inline bool buffer_is_trained(const Buffer *buffer) {
  return buffer->space == SPACE_IO && buffer->category == CATEGORY_WEIGHTS;
}
