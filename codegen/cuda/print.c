// Descriptions and calls as source text.
#include "codegen/cuda/kernels.h"

Fields cuda_fields(Emitter *e, const Step *step) {
  return fields_begin(e, step, "runtime/cuda/steps.h");
}

static const char *list_text(Context *cx, const int *numbers, int count) {
  Text list = text_new(cx);
  for (int i = 0; i < count; i++) text_print(&list, "%s%d", i ? ", " : "{", numbers[i]);
  text_print(&list, "}");
  return text_string(&list);
}

void cuda_print_type(Fields *fields, arenac_element_type type) {
  static const char *const names[] = {
      [ARENAC_FLOAT32] = "FLOAT32", [ARENAC_FLOAT16] = "FLOAT16", [ARENAC_BFLOAT16] = "BFLOAT16"};
  fields_line(fields, ".type = ARENAC_%s,", names[type]);
}

void cuda_print_tensor(Fields *fields, const char *name, const AcCudaTensor *tensor) {
  if (!ac_cuda_present(tensor)) return;
  fields_line(fields, ".%s = {%s, %s, %d},", name,
              list_text(fields->text.cx, tensor->extents, AC_CUDA_AXES),
              list_text(fields->text.cx, tensor->strides, AC_CUDA_AXES), tensor->alignment);
}

void cuda_print_product(Fields *fields, const AcCudaProduct *product) {
  cuda_print_type(fields, product->type);
  cuda_print_tensor(fields, "a", &product->a);
  cuda_print_tensor(fields, "b", &product->b);
  cuda_print_tensor(fields, "bias", &product->bias);
  cuda_print_tensor(fields, "residual", &product->residual);
  cuda_print_tensor(fields, "y", &product->y);
  fields_flag(fields, "in_place", product->in_place);
  if (product->activation.function != AC_IDENTITY)
    fields_line(fields, ".activation = %s,",
                activation_literal(fields->text.cx, product->activation));
}

void cuda_print_window(Fields *fields, const AcCudaWindow *window) {
  Context *cx = fields->text.cx;
  fields_line(fields, ".window = {.size = %s, .stride = %s, .dilation = %s,",
              list_text(cx, window->size, AC_CUDA_SPATIAL),
              list_text(cx, window->stride, AC_CUDA_SPATIAL),
              list_text(cx, window->dilation, AC_CUDA_SPATIAL));
  fields_line(fields, "           .pad_begin = %s, .pad_end = %s},",
              list_text(cx, window->pad_begin, AC_CUDA_SPATIAL),
              list_text(cx, window->pad_end, AC_CUDA_SPATIAL));
}

void cuda_print_conv(Fields *fields, const AcCudaConv *conv) {
  fields_line(fields, ".product = {");
  cuda_print_product(fields, &conv->product);
  fields_line(fields, "},");
  cuda_print_window(fields, &conv->window);
  fields_line(fields, ".groups = %d,", conv->groups);
  fields_flag(fields, "transposed", conv->transposed);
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

static void prefer_engines(Emitter *e) {
  const EngineChoices engines = e->target->engines;
  if (!engines.count) return;
  text_line(&e->setup, "static const AcCudaPreference preferences[] = {");
  for (int i = 0; i < engines.count; i++)
    text_line(&e->setup, "{0x%016llx, \"%s\"},", (unsigned long long)engines.items[i].problem,
              engines.items[i].key);
  text_line(&e->setup, "{0, nullptr},");
  text_line(&e->setup, "};");
  text_line(&e->setup, "ac_cuda_prefer(run, preferences);");
}

static void open_library(Emitter *e, bool *is_open, const char *name) {
  if (*is_open) return;
  bool first = !e->program.uses_cudnn && !e->program.uses_cublas;
  if (first && e->target->precision == PRECISION_TF32)
    text_line(&e->setup, "ac_cuda_allow_tf32(run);");
  if (first) prefer_engines(e);
  text_line(&e->setup, "ac_%s_open(run);", name);
  *is_open = true;
}

void cuda_prepare(Emitter *e, const Step *step, CudaLibrary library, const char *function,
                  const char *description) {
  const CudaDetails *details = cuda_details(e->target);
  if (library == LIBRARY_CUDNN && details->allows_cudnn)
    open_library(e, &e->program.uses_cudnn, "cudnn");
  else if (library == LIBRARY_CUBLAS && details->allows_cublas)
    open_library(e, &e->program.uses_cublas, "cublas");
  else
    return;
  text_line(&e->setup, "%s(run, %d, &%s, %s, %lld);", function, step->index, description,
            emit_scratch(e, step), (long long)step_scratch_bytes(step));
}
