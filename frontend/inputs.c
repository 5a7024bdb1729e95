// Gives each input of the model a static shape. A dimension that the file leaves open is taken
// from --shape, then --dim, then the sample, then another input that shares its name. Failing
// those, a leading dimension becomes 1.
#include "frontend/importer.h"

#include <string.h>
#include <sys/stat.h>

enum { OPEN = -1 };

typedef struct {
  const char *name, *place;
  DType type;
  bool has_rank;
  Shape shape;                   // OPEN where it is not settled yet
  const char *symbols[MAX_RANK]; // the names of the dimensions, where they have one
} Input;

typedef struct {
  Importer *importer;
  Context *cx;
  VECTOR(Input) inputs;
  Table extents; // of the symbols, as int64_t *
} Pinning;

// Declarations.

static const Onnx__TypeProto__Tensor *declared_tensor(Context *cx, const Onnx__TypeProto *type) {
  switch (type ? type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
  case ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE: return type->tensor_type;
  case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE:
    fail(cx, "a sequence is not supported as an input of the model; pass its tensors one by one");
  case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE:
    fail(cx, "an optional is not supported as an input of the model; pass a plain tensor");
  case ONNX__TYPE_PROTO__VALUE_MAP_TYPE: fail(cx, "a map is not supported");
  case ONNX__TYPE_PROTO__VALUE_SPARSE_TENSOR_TYPE:
    fail(cx, "a sparse tensor is not supported as an input of the model; pass a dense one");
  default: fail(cx, "it has no declared type");
  }
}

static Input declare(Context *cx, const ValueInfoProto *info) {
  Input input = {or_empty(info->name)};
  cx->place = input.place = pool_format(cx, "input '%s'", quote_for_terminal(cx, input.name));
  const Onnx__TypeProto__Tensor *tensor = declared_tensor(cx, info->type);
  input.type = dtype_from_onnx(cx, tensor->elem_type);
  input.has_rank = tensor->shape;
  for (size_t i = 0; input.has_rank && i < tensor->shape->n_dim; i++) {
    const Onnx__TensorShapeProto__Dimension *dim = tensor->shape->dim[i];
    bool is_number = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
    bool is_symbol = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
    shape_push(cx, &input.shape, is_number ? max_i64(dim->dim_value, OPEN) : OPEN);
    // Some exporters call every open dimension "?", whether or not they are equal.
    if (is_symbol && *dim->dim_param && strcmp(dim->dim_param, "?") != 0)
      input.symbols[i] = dim->dim_param;
  }
  return input;
}

// Such as "1xframesx80". `open` stands for a dimension without a number; NULL shows its name.
static const char *dims_text(Context *cx, const Input *input, const char *between,
                             const char *open) {
  Text text = text_new(cx);
  for (int axis = 0; axis < input->shape.rank; axis++) {
    const char *symbol = input->symbols[axis];
    text_print(&text, "%s", axis ? between : "");
    if (input->shape.dims[axis] != OPEN)
      text_print(&text, "%lld", (long long)input->shape.dims[axis]);
    else
      text_print(&text, "%s", open ? open : symbol ? quote_for_terminal(cx, symbol) : "?");
  }
  return text_string(&text);
}

// Symbols.

static void bind_symbol(Pinning *pinning, const char *symbol, int64_t extent) {
  if (symbol && !table_get(&pinning->extents, symbol))
    table_set(pinning->cx, &pinning->extents, symbol,
              pool_copy(pinning->cx, &extent, 1, sizeof extent));
}

static void apply_symbols(const Pinning *pinning, Input *input) {
  for (int axis = 0; axis < input->shape.rank; axis++) {
    if (input->shape.dims[axis] != OPEN || !input->symbols[axis]) continue;
    const int64_t *extent = table_get(&pinning->extents, input->symbols[axis]);
    if (extent) input->shape.dims[axis] = *extent;
  }
}

// Fills the open dimensions from `given`. Its other ones must agree, unless `flagged` pinned them.
static void apply_shape(Pinning *pinning, Input *input, Shape given, const char *source,
                        Axes flagged) {
  Context *cx = pinning->cx;
  if (!input->has_rank) input->shape = given;
  input->has_rank = true;
  bool fits = given.rank == input->shape.rank;
  for (int axis = 0; fits && axis < given.rank; axis++)
    fits = input->shape.dims[axis] == OPEN || input->shape.dims[axis] == given.dims[axis] ||
           axes_have(flagged, axis);
  cx->place = input->place;
  if (!fits)
    fail(cx, "%s has the shape %s, which does not fit [%s]", source, shape_text(cx, given),
         dims_text(cx, input, ",", NULL));
  for (int axis = 0; axis < given.rank; axis++) {
    if (input->shape.dims[axis] == OPEN) input->shape.dims[axis] = given.dims[axis];
    bind_symbol(pinning, input->symbols[axis], input->shape.dims[axis]);
  }
}

// Flags.

static _Noreturn void fail_unknown_name(Context *cx, const char *flag, const char *name,
                                        const char *kind, Strings known) {
  Text list = text_new(cx);
  for (int i = 0; i < known.count; i++)
    text_print(&list, "%s'%s'", i ? ", " : "", quote_for_terminal(cx, known.items[i]));
  cx->place = NULL;
  fail(cx, "%s: the model has no %s called '%s'; it has %s", flag, kind,
       quote_for_terminal(cx, name), known.count ? text_string(&list) : "none");
}

static void apply_dim_flags(Pinning *pinning) {
  Context *cx = pinning->cx;
  Table seen = {0};
  Strings symbols = {0};
  for (int i = 0; i < pinning->inputs.count; i++) {
    for (int axis = 0; axis < MAX_RANK; axis++) {
      const char *symbol = pinning->inputs.items[i].symbols[axis];
      if (!symbol || table_get(&seen, symbol)) continue;
      table_set(cx, &seen, symbol, pinning);
      PUSH(cx, &symbols, symbol);
    }
  }
  const ImportOptions *options = pinning->importer->options;
  for (int i = options->dims.count - 1; i >= 0; i--) { // the last flag for a name wins
    const DimRange *dim = &options->dims.items[i];
    if (!table_get(&seen, dim->name))
      fail_unknown_name(cx, "--dim", dim->name, "input dimension", symbols);
    bind_symbol(pinning, dim->name, dim->least);
  }
  for (int i = 0; i < pinning->inputs.count; i++) apply_symbols(pinning, &pinning->inputs.items[i]);
}

static void apply_shape_flags(Pinning *pinning) {
  const Importer *importer = pinning->importer;
  for (int i = 0; i < importer->options->shapes.count; i++) {
    const PinnedShape *flag = &importer->options->shapes.items[i];
    Input *input = pinning->inputs.items, *end = input + pinning->inputs.count;
    while (input < end && strcmp(input->name, flag->input) != 0) input++;
    if (input == end)
      fail_unknown_name(pinning->cx, "--shape", flag->input, "input", importer->model->parameters);
    apply_shape(pinning, input, flag->shape, "--shape", 0);
  }
}

// The sample.

static const Tensor *read_sample(Importer *importer, int index, bool is_required) {
  Context *cx = importer->cx;
  const char *stem = pool_format(cx, "%s/input_%d", importer->options->sample_folder, index);
  const char *paths[] = {pool_format(cx, "%s.pb", stem), pool_format(cx, "%s.npy", stem)};
  struct stat status;
  for (int i = 0; i < COUNT_OF(paths); i++)
    if (stat(paths[i], &status) == 0) return import_tensor_file(cx, paths[i]);
  if (is_required) fail(cx, "the sample has no %s.pb or .npy", quote_for_terminal(cx, stem));
  return NULL;
}

static bool is_settled(const Input *input) {
  for (int axis = 0; axis < input->shape.rank; axis++)
    if (input->shape.dims[axis] == OPEN) return false;
  return input->has_rank;
}

// Flags overrule the sample, so it is held only to the numbers in the file.
static void apply_sample(Pinning *pinning) {
  Context *cx = pinning->cx;
  Importer *importer = pinning->importer;
  const char *folder = importer->options->sample_folder;
  struct stat status;
  cx->place = NULL;
  if (stat(folder, &status) != 0 || !S_ISDIR(status.st_mode))
    fail(cx, "--sample: '%s' is not a folder", quote_for_terminal(cx, folder));
  for (int i = 0; i < pinning->inputs.count; i++) {
    Input *input = &pinning->inputs.items[i];
    Input declared = declare(cx, importer->model->declared.items[i]);
    const Tensor *sample = read_sample(importer, i, !is_settled(input));
    if (!sample) continue;
    Axes flagged = 0;
    for (int axis = 0; axis < input->shape.rank; axis++)
      if (!declared.has_rank || declared.shape.dims[axis] == OPEN) flagged |= axis_bit(axis);
    apply_shape(pinning, input, sample->layout.shape, "its sample", flagged);
  }
}

const Tensor *sample_of_input(Importer *importer, const Value *input) {
  Context *cx = importer->cx;
  const Tensor *sample = read_sample(importer, input->slot, true);
  if (!shape_equal(sample->layout.shape, input->shape))
    fail(cx, "the sample of '%s' has the shape %s, not %s", quote_for_terminal(cx, input->name),
         shape_text(cx, sample->layout.shape), shape_text(cx, input->shape));
  // NumPy has no bfloat16, so it travels as its bits.
  DType stored = input->type == TYPE_BF16 && sample->type == TYPE_U16 ? TYPE_BF16 : sample->type;
  Tensor source = {stored, sample->layout, sample->data};
  Tensor *converted = tensor_new(cx, input->type, input->shape);
  for (int64_t i = 0; i < tensor_count(sample); i++)
    tensor_set(converted, i, scalar_cast(stored, input->type, tensor_get(&source, i)));
  return converted;
}

// What is left.

// A flag's argument, quoted if a shell would split or expand it.
static const char *flag_text(Context *cx, const char *flag, const char *name, const char *value) {
  static const char plain[] =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:+-";
  const char *quote = name[strspn(name, plain)] ? "'" : "";
  return pool_format(cx, "%s %s%s=%s%s", flag, quote, quote_for_terminal(cx, name), value, quote);
}

static const char *flag_for(Context *cx, const Input *input, int axis) {
  if (input->symbols[axis]) return flag_text(cx, "--dim", input->symbols[axis], "N");
  return flag_text(cx, "--shape", input->name,
                   input->has_rank ? dims_text(cx, input, "x", "N") : "NxN...");
}

static void default_leading_dims(Pinning *pinning) {
  Context *cx = pinning->cx;
  for (int i = 0; i < pinning->inputs.count; i++) {
    Input *input = &pinning->inputs.items[i];
    apply_symbols(pinning, input);
    if (input->shape.rank == 0 || input->shape.dims[0] != OPEN) continue;
    note(cx, "the leading dimension of %s is open, and is taken as 1; %s sets it", input->place,
         flag_for(cx, input, 0));
    input->shape.dims[0] = 1;
    bind_symbol(pinning, input->symbols[0], 1);
  }
}

static void refuse_open_dims(Pinning *pinning) {
  Context *cx = pinning->cx;
  Text flags = text_new(cx);
  Table offered = {0};
  const Input *first = NULL;
  for (int i = 0; i < pinning->inputs.count; i++) {
    Input *input = &pinning->inputs.items[i];
    apply_symbols(pinning, input);
    for (int axis = 0; axis < (input->has_rank ? input->shape.rank : 1); axis++) {
      if (input->has_rank && input->shape.dims[axis] != OPEN) continue;
      const char *flag = flag_for(cx, input, axis);
      if (!table_get(&offered, flag)) text_print(&flags, " %s", flag);
      table_set(cx, &offered, flag, input);
      if (!first) first = input;
    }
  }
  if (!first) return;
  cx->place = first->place;
  fail(cx, "its shape [%s] is open, and memory is planned for fixed sizes; add%s, or --sample DIR",
       first->has_rank ? dims_text(cx, first, ",", NULL) : "...", text_string(&flags));
}

OnnxValues import_inputs(Importer *importer) {
  Context *cx = importer->cx;
  Pinning pinning = {importer, cx};
  for (int i = 0; i < importer->model->declared.count; i++)
    PUSH(cx, &pinning.inputs, declare(cx, importer->model->declared.items[i]));
  apply_dim_flags(&pinning);
  apply_shape_flags(&pinning);
  for (int i = 0; i < pinning.inputs.count; i++) apply_symbols(&pinning, &pinning.inputs.items[i]);
  if (importer->options->sample_folder) apply_sample(&pinning);
  default_leading_dims(&pinning);
  refuse_open_dims(&pinning);

  OnnxValues arguments = {0};
  for (int i = 0; i < pinning.inputs.count; i++) {
    const Input *input = &pinning.inputs.items[i];
    cx->place = input->place;
    shape_check(cx, input->shape);
    Graph *graph = importer->graph;
    Value *value = region_add_parameter(graph, graph->body, input->type, input->shape);
    PUSH(cx, &arguments, onnx_tensor(cx, value));
  }
  cx->place = NULL;
  return arguments;
}
