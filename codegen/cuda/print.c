// Descriptions and calls as source text.
#include "codegen/cuda/kernels.h"

Fields cuda_fields(Emitter *e, const Step *step) {
  return fields_begin(e, step, "runtime/cuda/steps.h");
}

Fields cuda_gradient_fields(Emitter *e, const Step *step) {
  return fields_begin(e, step, CUDA_GRADIENT_HEADER);
}

const char *cuda_int(Emitter *e, Extent extent) {
  const char *text = emit_argument(e, extent);
  return extent_varies(extent) ? pool_format(e->cx, "int(%s)", text) : text;
}

static const char *list_text(const Fields *fields, const Extent *extents, int count) {
  Text list = text_new(fields->text.cx);
  for (int i = 0; i < count; i++)
    text_print(&list, "%s%s", i ? ", " : "{", cuda_int(fields->emitter, extents[i]));
  text_print(&list, "}");
  return text_string(&list);
}

const char *cuda_type_name(arenac_element_type type) {
  static const char *const names[] = {
      [ARENAC_FLOAT32] = "ARENAC_FLOAT32",   [ARENAC_FLOAT16] = "ARENAC_FLOAT16",
      [ARENAC_BFLOAT16] = "ARENAC_BFLOAT16", [ARENAC_UINT8] = "ARENAC_UINT8",
      [ARENAC_INT8] = "ARENAC_INT8",         [ARENAC_INT32] = "ARENAC_INT32"};
  return names[type];
}

void cuda_print_type(Fields *fields, arenac_element_type type) {
  fields_line(fields, ".type = %s,", cuda_type_name(type));
}

void cuda_print_tensor(Fields *fields, const char *name, const CudaTensor *tensor) {
  if (!cuda_present(tensor)) return;
  fields_line(fields, ".%s = {%s, %s, %d},", name, list_text(fields, tensor->extents, AC_CUDA_AXES),
              list_text(fields, tensor->strides, AC_CUDA_AXES), tensor->alignment);
}

void cuda_print_operand(Fields *fields, const char *name, Operand operand) {
  CudaTensor tensor = cuda_tensor(fields->text.cx, &operand);
  cuda_print_tensor(fields, name, &tensor);
}

void cuda_print_cell(Fields *fields, Cell cell) {
  static const char *const cells[] = {[CELL_RNN] = "RNN", [CELL_GRU] = "GRU", [CELL_LSTM] = "LSTM"};
  fields_line(fields, ".cell = AC_CUDA_%s,", cells[cell]);
}

void cuda_print_activation(Fields *fields, const char *name, AcActivation activation) {
  if (activation.function != AC_IDENTITY)
    fields_line(fields, ".%s = %s,", name, activation_literal(fields->text.cx, activation));
}

void cuda_print_product(Fields *fields, const CudaProduct *product) {
  cuda_print_type(fields, product->type);
  cuda_print_tensor(fields, "a", &product->a);
  cuda_print_tensor(fields, "b", &product->b);
  cuda_print_tensor(fields, "bias", &product->bias);
  cuda_print_tensor(fields, "residual", &product->residual);
  cuda_print_tensor(fields, "y", &product->y);
  fields_flag(fields, "in_place", product->in_place);
  cuda_print_activation(fields, "activation", product->activation);
}

void cuda_print_window(Fields *fields, const Window *window) {
  fields_line(fields, ".window = {.size = %s, .stride = %s, .dilation = %s,",
              list_text(fields, window->size, AC_CUDA_SPATIAL),
              list_text(fields, window->stride, AC_CUDA_SPATIAL),
              list_text(fields, window->dilation, AC_CUDA_SPATIAL));
  fields_line(fields, "           .pad_begin = %s, .pad_end = %s},",
              list_text(fields, window->pad_begin, AC_CUDA_SPATIAL),
              list_text(fields, window->pad_end, AC_CUDA_SPATIAL));
}

void cuda_print_conv(Fields *fields, const CudaConv *conv) {
  fields_line(fields, ".product = {");
  cuda_print_product(fields, &conv->product);
  fields_line(fields, "},");
  cuda_print_window(fields, &conv->window);
  fields_line(fields, ".groups = %d,", conv->groups);
  fields_flag(fields, "transposed", conv->transposed);
  fields_flag(fields, "is_weight_gradient", conv->is_weight_gradient);
}

const char *cuda_open_call(Emitter *e, const Step *step, const char *function,
                           const char *description, int input_count) {
  Text call = text_new(e->cx);
  text_print(&call, "%s(run, &%s", function, description);
  for (int slot = 0; slot < input_count; slot++)
    text_print(&call, ", %s", emit_address(e, &step->inputs[slot]));
  for (int slot = 0; slot < step->output_count; slot++)
    text_print(&call, ", %s", emit_address(e, &step->outputs[slot]));
  return text_string(&call);
}
