#include "report/wording.h"

#include <inttypes.h>
#include <string.h>

const char *size_text(Context *cx, int64_t bytes) {
  static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return pool_format(cx, "%" PRId64 " B", bytes);
  int unit = (int)min_i64((63 - __builtin_clzll((uint64_t)bytes)) / 10, COUNT_OF(units));
  return pool_format(cx, "%.2f %s", (double)bytes / (double)((int64_t)1 << (10 * unit)),
                     units[unit - 1]);
}

const char *counted(Context *cx, int64_t count, const char *noun) {
  return pool_format(cx, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

const char *short_name(Context *cx, const char *name) {
  enum { SHOWN_BYTES = 64 };
  name = quote_for_terminal(cx, name);
  if (strlen(name) <= SHOWN_BYTES) return name;
  int length = SHOWN_BYTES;
  while (length && (name[length] & 0xc0) == 0x80) length--; // not inside a UTF-8 character
  return pool_format(cx, "%.*s...", length, name);
}

const char *module_note(Context *cx, const char *name, const char *module) {
  if (!module || strchr(name, '/') || strstr(name, module)) return "";
  return pool_format(cx, " (in %s)", short_name(cx, module));
}

const char *shell_word(Context *cx, const char *name) {
  Text word = text_new(cx);
  for (const char *c = quote_for_terminal(cx, name); *c; c++)
    if (*c == '\'')
      text_print(&word, "'\\''");
    else
      text_append(&word, c, 1);
  return pool_format(cx, "'%s'", text_string(&word));
}

const char *type_text(Context *cx, const Value *value) {
  return pool_format(cx, "%s%s", dtype_name(value->type), shape_text(cx, value->shape));
}

const char *step_label(Context *cx, const Step *step) {
  enum { LONGEST = 48 };
  const char *title = step_title(cx, step);
  const int others = step->node->origins.count - 1;
  if (others < 1 || strlen(title) <= LONGEST) return short_name(cx, title);
  return pool_format(cx, "%s + %d more", short_name(cx, node_name(step->node)), others);
}

const char *device_name(const Target *target) {
  return target->device == DEVICE_CUDA ? "cuda" : "cpu";
}

Words buffer_tensor_names(Context *cx, const Buffer *buffer) {
  Words names = {0};
  Table seen = {0};
  for (int i = 0; i < buffer->tensors.count; i++) {
    const char *name = buffer->tensors.items[i].name;
    if (!table_get(&seen, name)) PUSH(cx, &names, name);
    table_set(cx, &seen, name, &seen);
  }
  return names;
}
