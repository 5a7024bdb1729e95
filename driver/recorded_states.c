#include "driver/recorded_states.h"

#include "base/files.h"
#include "ir/varying.h"
#include "passes/narrow/narrow.h"
#include "runtime/formats/safetensors.h"

#include <stdlib.h>

static void close_file(void *file) { ac_safetensors_close(file); }

static const AcSafetensors *open_file(Context *cx, const char *folder) {
  const char *path = path_join(cx, folder, AC_STATE_FILE);
  AcSafetensors *file = NEW(cx, AcSafetensors);
  AcError error;
  if (!ac_safetensors_open(path, file, &error)) fail(cx, "%s: %s", path, error.message);
  context_defer(cx, close_file, file);
  return file;
}

static const char *stated_size(Context *cx, const AcSafetensors *file, const Symbol *symbol) {
  return ac_safetensors_metadata(file, pool_format(cx, AC_STATE_SIZE_PREFIX "%s", symbol->name));
}

// A dimension that neither an input nor the file gives is at its largest.
static int64_t *sizes_of_run(const Graph *graph, const AcSafetensors *file, Tensors inputs) {
  const SymbolList symbols = symbols_list(graph->symbols);
  int64_t *sizes = sizes_at_largest(graph);
  for (int i = 0; file && i < symbols.count; i++) {
    const char *text = stated_size(graph->cx, file, symbols.items[i]);
    if (text) sizes[i] = strtoll(text, NULL, 10);
  }
  for (int i = 0; i < inputs.count; i++) {
    const Shape *shape = &graph->body->parameters.items[i]->shape;
    for (int axis = 0; inputs.items[i] && axis < shape->rank; axis++) {
      const Symbol *symbol = extent_symbol(shape->dims[axis]);
      if (symbol) sizes[symbol->index] = tensor_dim(inputs.items[i], axis);
    }
  }
  return sizes;
}

static const Tensor *read_tensor(Context *cx, const AcSafetensors *file, const char *name) {
  const AcNamedTensor *stored = ac_safetensors_find(file, name);
  if (!stored) fail(cx, "the run saved no state '%s'", quote_for_terminal(cx, name));
  Shape shape = {0};
  for (int axis = 0; axis < stored->shape.rank; axis++)
    shape_push(cx, &shape, extent_from(stored->shape.dims[axis]));
  const Tensor *tensor = tensor_new(cx, (DType)stored->type, shape);
  const AcView view = ac_view_row_major(stored->type, stored->shape, tensor->data);
  AcError error;
  if (!ac_safetensors_read(file, stored, &view, &error))
    fail(cx, "the state that the run saved: %s", error.message);
  return tensor;
}

// --cache-type may have made a cache codes, beside a state of their scales.
static const Tensor *read_as(Context *cx, const AcSafetensors *file, const char *name, DType type) {
  const Tensor *stored = read_tensor(cx, file, name);
  if (dtype_is_float(stored->type) == dtype_is_float(type)) return tensor_convert(cx, stored, type);
  const Shape shape = stored->layout.shape;
  const Tensor *scales = read_tensor(cx, file, cache_scales_name(cx, name));
  const Tensor *numbers = tensor_new(cx, TYPE_F64, shape);
  scales = tensor_view(cx, scales, layout_broadcast(&scales->layout, shape));
  for (int64_t i = 0; i < tensor_count(numbers); i++)
    ((double *)numbers->data)[i] = (double)tensor_get_int(stored, i) * tensor_get_float(scales, i);
  return tensor_convert(cx, numbers, type);
}

// The file has the model's order of axes. It has another shape only before any run has settled its
// dimensions, and then holds zeros.
static void read_state(Context *cx, const AcSafetensors *file, const GraphState *state,
                       const char *name, const Tensor *held) {
  const Tensor *saved = read_as(cx, file, name, held->type);
  if (state->order.rank)
    saved = tensor_view(cx, saved, layout_transpose(&saved->layout, state->order));
  if (shape_equal(saved->layout.shape, held->layout.shape)) tensor_copy(held, saved);
}

void recorded_states_fill(const Graph *graph, const char *folder, Tensors inputs) {
  Context *cx = graph->cx;
  const AcSafetensors *file =
      path_exists(path_join(cx, folder, AC_STATE_FILE)) ? open_file(cx, folder) : NULL;
  const RunSizes sizes = {sizes_of_run(graph, file, inputs)};
  for (int i = 0; i < graph->states.count; i++) {
    const GraphState *state = &graph->states.items[i];
    const Value *input = graph->body->parameters.items[state->input];
    const Tensor *held = inputs.items[state->input] =
        state->initial ? state->initial
                       : tensor_new(cx, input->type, shape_at(input->shape, sizes));
    if (file && state->role == STATE_CARRIED) read_state(cx, file, state, value_name(input), held);
  }
}
