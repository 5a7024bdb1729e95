// Describes a window and its images as the AcWindow of runtime/cpu/window.h.
#include "codegen/cpu/image.h"

#include <inttypes.h>

bool is_model_input(const Value *value) {
  while (value->producer && primitive_is_view(value->producer->primitive))
    value = node_input(value->producer, 0);
  return value->parameter_of && !value->parameter_of->owner;
}

bool is_read_as_it_lies(const Value *image) {
  return is_model_input(image) || channels_of(image) < FEW_CHANNELS;
}

bool is_folded_norm(const Value *scale, Activation activation) {
  return activation.op == OP_NONE ||
         (scale && (activation.op == OP_RELU || activation.op == OP_CLAMP));
}

char axis_letter(int rank, int axis) { return "zyx"[axis + (rank < 3)]; }

static void fields_image(Fields *fields, const char *name, const Operand *operand) {
  if (!operand || !operand->value) return;
  const Layout *layout = &operand->layout;
  int rank = layout->shape.rank - FIRST_SPATIAL_AXIS;
  Text text = text_new(fields->text.cx);
  if (stride_of(layout, 0) != 0)
    text_print(&text, ".image = %s, ", field_value(fields, stride_of(layout, 0)));
  for (int axis = 0; axis < rank; axis++)
    text_print(&text, ".%c = %s, ", axis_letter(rank, axis),
               field_value(fields, stride_of(layout, FIRST_SPATIAL_AXIS + axis)));
  fields_line(fields, ".%s = {%s.channel = %s},", name, text_string(&text),
              field_value(fields, inner_stride_of(layout, CHANNEL_AXIS)));
}

void fields_window(Fields *fields, const Window *window, bool transposed, const Operand *residual) {
  fields_window_between(fields, window, transposed, &fields->step->inputs[0],
                        &fields->step->outputs[0], residual);
}

void fields_window_between(Fields *fields, const Window *window, bool transposed,
                           const Operand *input, const Operand *output, const Operand *residual) {
  fields_line(fields, ".window = {");
  fields_extent(fields, "images", output->layout.shape.dims[0]);
  for (int i = 0; i < window->rank; i++) {
    const Extent pad = transposed ? extent_sub(window_span(window, i) - 1, window->pad_begin[i])
                                  : window->pad_begin[i];
    fields_line(fields,
                ".%c = {.input = %s, .output = %s, .taps = %" PRId64 ", .stride = %" PRId64
                ", .dilation = %" PRId64 ", .pad = %s, .spread = %" PRId64 "},",
                axis_letter(window->rank, i),
                field_value(fields, input->layout.shape.dims[FIRST_SPATIAL_AXIS + i]),
                field_value(fields, output->layout.shape.dims[FIRST_SPATIAL_AXIS + i]),
                window->size[i], transposed ? 1 : window->stride[i], window->dilation[i],
                field_value(fields, pad), transposed ? window->stride[i] : 1);
  }
  fields_image(fields, "input", input);
  fields_image(fields, "output", output);
  fields_image(fields, "residual", residual);
  fields_line(fields, "},");
}
