// Names and sizes as text, and the model's parts as JSON.
#include "runtime/exe/report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool is_control(unsigned char byte) { return byte < ' ' || byte == 0x7f; }

AcLabel ac_label_name(const char *name) {
  AcLabel label = {0};
  size_t length = 0;
  const unsigned char *at = (const unsigned char *)name;
  for (; *at && length + sizeof "\\xNN..." <= sizeof label.chars; at++)
    length += (size_t)snprintf(label.chars + length, sizeof "\\xNN",
                               is_control(*at) ? "\\x%02x" : "%c", *at);
  if (*at) snprintf(label.chars + length, sizeof "...", "...");
  return label;
}

AcLabel ac_label_fit(const char *name, int width) {
  enum { NARROWEST = 8 };
  AcLabel label = ac_label_name(name);
  size_t room = width < NARROWEST ? NARROWEST : (size_t)width;
  if (strlen(label.chars) <= room) return label;
  char *end = label.chars + room - strlen("...");
  while (end > label.chars && (*end & 0xc0) == 0x80) end--; // within a character
  memcpy(end, "...", sizeof "...");
  return label;
}

AcLabel ac_label_size(int64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  double amount = (double)bytes;
  int unit = 0;
  for (; unit < 4 && fabs(amount) >= 1024; unit++) amount /= 1024;
  AcLabel label;
  snprintf(label.chars, sizeof label.chars, "%.*f %s", unit ? 2 : 0, amount, units[unit]);
  return label;
}

AcLabel ac_label_data_set(int set) {
  AcLabel label;
  snprintf(label.chars, sizeof label.chars, AC_DATA_SET_PREFIX "%d", set);
  return label;
}

const char *ac_section_title(const AcModel *model, int section) {
  const char *module = model->sections[section].module;
  return *module ? module : "(top level)";
}

const AcOperandInfo *ac_first_operand(const AcModel *model, int step) {
  int low = 0, high = model->operand_count;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (model->operands[middle].step < step)
      low = middle + 1;
    else
      high = middle;
  }
  return low < model->operand_count && model->operands[low].step == step ? &model->operands[low]
                                                                         : NULL;
}

const AcOperandInfo *ac_next_operand(const AcModel *model, const AcOperandInfo *operand) {
  bool is_last = operand + 1 == model->operands + model->operand_count;
  return !is_last && operand[1].step == operand->step ? operand + 1 : NULL;
}

void ac_json_type_and_shape(AcJson *json, AcType type, int rank, const int64_t *dims) {
  ac_json_string(json, "type", type ? ac_type_name(type) : NULL);
  if (!type) {
    ac_json_string(json, "shape", NULL);
    return;
  }
  ac_json_open(json, "shape", '[');
  for (int axis = 0; axis < rank; axis++) ac_json_integer(json, NULL, dims[axis]);
  ac_json_close(json, ']');
}

void ac_json_buffer(AcJson *json, const char *key, const AcBufferInfo *buffer, AcSizes at,
                    int64_t used) {
  const AcShape shape = ac_shape_at(buffer->rank, buffer->dims, at);
  ac_json_open(json, key, '{');
  ac_json_string(json, "name", buffer->name);
  ac_json_type_and_shape(json, buffer->type, shape.rank, shape.dims);
  ac_json_string(json, "module", buffer->module);
  if (at.model->trains)
    ac_json_string(json, "category", ac_category_name(ac_category_at(buffer, buffer->first)));
  ac_json_string(json, "space", ac_space_name(buffer->space));
  ac_json_integer(json, "offset", buffer->offset);
  ac_json_integer(json, "size", buffer->size);
  if (ac_model_varies(at.model)) ac_json_integer(json, "used", used);
  ac_json_integer(json, "first", buffer->first);
  ac_json_integer(json, "last", buffer->last);
  ac_json_close(json, '}');
}

void ac_json_size(AcJson *json, const char *key, AcSizes at, int size) {
  const arenac_dimension *dimension = &at.model->shapes.dimensions[size];
  ac_json_open(json, key, '{');
  ac_json_string(json, "name", dimension->name);
  ac_json_integer(json, "value", at.sizes[size]);
  ac_json_integer(json, "least", dimension->least);
  ac_json_integer(json, "largest", dimension->largest);
  ac_json_bool(json, "depends_on_data", dimension->depends_on_data);
  ac_json_close(json, '}');
}

void ac_json_results(AcJson *json, const char *key, AcSizes at, int step) {
  const AcModel *model = at.model;
  ac_json_open(json, key, '[');
  for (const AcOperandInfo *operand = ac_first_operand(model, step); operand;
       operand = ac_next_operand(model, operand)) {
    ac_json_open(json, NULL, '{');
    ac_json_string(json, "name", operand->name);
    const AcShape shape = ac_shape_at(operand->rank, operand->dims, at);
    ac_json_type_and_shape(json, operand->type, shape.rank, shape.dims);
    ac_json_close(json, '}');
  }
  ac_json_close(json, ']');
}
