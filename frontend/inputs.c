// Gives each input of the model its shape. A dimension that the file leaves open is taken from
// --dim, then --shape, then the sample, then another input that shares its name, then the formula
// that its name spells. Failing those, a leading dimension becomes 1. A range makes it a symbol.
#include "frontend/importer.h"

#include "base/pairs.h"
#include "frontend/flags.h"
#include "frontend/sizes/dim_formula.h"

#include <string.h>
#include <sys/stat.h>

typedef struct {
  const char *name, *place;
  DType type;
  bool has_rank;
  Shape shape;                   // OPEN_AXIS where it is not settled yet
  const char *symbols[MAX_RANK]; // the names of the dimensions, where they have one
} Input;

typedef struct {
  Importer *importer;
  Context *cx;
  VECTOR(Input) inputs;
  VECTOR(DimRange) ranges; // from the flags; the last for a name wins
  Strings names;           // of the inputs' dimensions
  Table named;             // the same, as a set
  Table extents;           // of those that are settled, as Extent *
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
    shape_push(cx, &input.shape,
               is_number ? extent_from(max_i64(dim->dim_value, OPEN_AXIS)) : OPEN_AXIS);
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
    if (input->shape.dims[axis] != OPEN_AXIS)
      text_print(&text, "%s", extent_text(cx, input->shape.dims[axis]));
    else
      text_print(&text, "%s", open ? open : symbol ? quote_for_terminal(cx, symbol) : "?");
  }
  return text_string(&text);
}

// Symbols.

static void bind_symbol(Pinning *pinning, const char *symbol, Extent extent) {
  if (symbol && !table_get(&pinning->extents, symbol))
    table_set(pinning->cx, &pinning->extents, symbol,
              pool_copy(pinning->cx, &extent, 1, sizeof extent));
}

static void apply_symbols(const Pinning *pinning, Input *input) {
  for (int axis = 0; axis < input->shape.rank; axis++) {
    if (input->shape.dims[axis] != OPEN_AXIS || !input->symbols[axis]) continue;
    const Extent *extent = table_get(&pinning->extents, input->symbols[axis]);
    if (extent) input->shape.dims[axis] = *extent;
  }
}

static bool names_a_formula(const Pinning *pinning, const char *symbol) {
  return symbol && is_dim_formula(pinning->cx, symbol, &pinning->named);
}

// Settles each formula whose own dimensions are settled.
static void apply_formulas(Pinning *pinning) {
  for (int i = 0; i < pinning->names.count; i++) {
    const char *name = pinning->names.items[i];
    Extent extent;
    if (names_a_formula(pinning, name) &&
        dim_formula_extent(pinning->cx, name, &pinning->extents, &extent) &&
        extent_largest(extent) >= 0)
      bind_symbol(pinning, name, extent);
  }
  for (int i = 0; i < pinning->inputs.count; i++) apply_symbols(pinning, &pinning->inputs.items[i]);
}

// Fills the open dimensions from `given`. Its other ones must agree, unless `flagged` pinned them.
static void apply_shape(Pinning *pinning, Input *input, Shape given, const char *source,
                        Axes flagged) {
  Context *cx = pinning->cx;
  if (!input->has_rank) input->shape = given;
  input->has_rank = true;
  bool fits = given.rank == input->shape.rank;
  for (int axis = 0; fits && axis < given.rank; axis++)
    fits = input->shape.dims[axis] == OPEN_AXIS || given.dims[axis] == OPEN_AXIS ||
           input->shape.dims[axis] == given.dims[axis] || axes_have(flagged, axis);
  cx->place = input->place;
  if (!fits)
    fail(cx, "%s has the shape %s, which does not fit [%s]", source, shape_text(cx, given),
         dims_text(cx, input, ",", NULL));
  for (int axis = 0; axis < given.rank; axis++) {
    if (input->shape.dims[axis] == OPEN_AXIS) input->shape.dims[axis] = given.dims[axis];
    if (input->shape.dims[axis] != OPEN_AXIS)
      bind_symbol(pinning, input->symbols[axis], input->shape.dims[axis]);
  }
}

// Flags.

static Input *flagged_input(const Pinning *pinning, const PinnedShape *flag) {
  for (int i = 0; i < pinning->inputs.count; i++)
    if (strcmp(pinning->inputs.items[i].name, flag->input) == 0) return &pinning->inputs.items[i];
  fail_unknown_name(pinning->cx, "--shape", flag->input, "input",
                    pinning->importer->model->parameters);
}

// A range or a name in --shape makes the axis a named dimension like any other.
static void name_open_axes(Pinning *pinning, const PinnedShape *flag) {
  Context *cx = pinning->cx;
  Input *input = flagged_input(pinning, flag);
  for (int axis = 0; axis < flag->shape.rank; axis++) {
    if (flag->shape.dims[axis] != OPEN_AXIS) continue;
    if (!input->has_rank) input->shape = shape_filled(flag->shape.rank, OPEN_AXIS);
    input->has_rank = true;
    cx->place = input->place;
    if (flag->shape.rank != input->shape.rank || input->shape.dims[axis] != OPEN_AXIS)
      fail(cx, "--shape lets axis %d of %d vary, which does not fit [%s]", axis, flag->shape.rank,
           dims_text(cx, input, ",", NULL));
    DimRange range = flag->open[axis];
    if (range.name) {
      input->symbols[axis] = range.name;
      continue;
    }
    if (!input->symbols[axis]) input->symbols[axis] = pool_format(cx, "%s.%d", input->name, axis);
    range.name = input->symbols[axis];
    PUSH(cx, &pinning->ranges, range);
  }
}

static void list_names(Pinning *pinning) {
  for (int i = 0; i < pinning->inputs.count; i++) {
    for (int axis = 0; axis < MAX_RANK; axis++) {
      const char *symbol = pinning->inputs.items[i].symbols[axis];
      if (!symbol || table_get(&pinning->named, symbol)) continue;
      table_set(pinning->cx, &pinning->named, symbol, pinning);
      PUSH(pinning->cx, &pinning->names, symbol);
    }
  }
}

static Extent extent_of_range(Graph *graph, const DimRange *range) {
  if (range->least == range->largest) return extent_from(range->least);
  if (!graph->symbols) graph->symbols = symbols_new(graph->cx);
  return symbols_add(graph->symbols, SYMBOL_DIMENSION, range->name, range->least, range->largest)
      ->extent;
}

// Symbols are made in the order of the inputs' axes, whatever that of the flags.
static void apply_ranges(Pinning *pinning) {
  Context *cx = pinning->cx;
  Table last = {0};
  for (int i = 0; i < pinning->ranges.count; i++) {
    DimRange *range = &pinning->ranges.items[i];
    if (!table_get(&pinning->named, range->name))
      fail_unknown_name(cx, "--dim", range->name, "input dimension", pinning->names);
    table_set(cx, &last, range->name, range);
  }
  for (int i = 0; i < pinning->names.count; i++) {
    const DimRange *range = table_get(&last, pinning->names.items[i]);
    if (range) bind_symbol(pinning, range->name, extent_of_range(pinning->importer->graph, range));
  }
}

static void apply_flags(Pinning *pinning) {
  const ImportOptions *options = pinning->importer->options;
  for (int i = 0; i < options->shapes.count; i++)
    name_open_axes(pinning, &options->shapes.items[i]);
  for (int i = 0; i < options->dims.count; i++)
    PUSH(pinning->cx, &pinning->ranges, options->dims.items[i]);
  list_names(pinning);
  apply_ranges(pinning);
  for (int i = 0; i < pinning->inputs.count; i++) apply_symbols(pinning, &pinning->inputs.items[i]);
  for (int i = 0; i < options->shapes.count; i++) {
    const PinnedShape *flag = &options->shapes.items[i];
    apply_shape(pinning, flagged_input(pinning, flag), flag->shape, "--shape", 0);
  }
  for (int i = 0; i < pinning->inputs.count; i++) apply_symbols(pinning, &pinning->inputs.items[i]);
}

// The sample.

static const char *sample_stem(const Importer *importer, int number) {
  return pool_format(importer->cx, "%s/input_%d", importer->options->sample_folder, number);
}

static const char *find_sample(const Importer *importer, int number) {
  Context *cx = importer->cx;
  const char *stem = sample_stem(importer, number);
  const char *paths[] = {pool_format(cx, "%s.pb", stem), pool_format(cx, "%s.npy", stem)};
  struct stat status;
  for (int i = 0; i < COUNT_OF(paths); i++)
    if (stat(paths[i], &status) == 0) return paths[i];
  return NULL;
}

// A sample that has no file for the model's last input is numbered without the states.
static Words inputs_left_out(const Importer *importer) {
  Context *cx = importer->cx;
  const Words flags = importer->options->carried;
  Words names = {0};
  if (find_sample(importer, importer->model->declared.count - 1)) return names;
  for (int i = 0; i < flags.count; i++) {
    const NamePairs pairs = pair_names(cx, flags.items[i], importer->model->results);
    for (int k = 0; k < pairs.count; k++) PUSH(cx, &names, pairs.items[k].right);
  }
  return names;
}

// The number of an input's file, or -1.
static int sample_number(const Importer *importer, Words left_out, int index) {
  int number = 0;
  for (int i = 0; i <= index; i++) {
    const char *name = or_empty(importer->model->declared.items[i]->name);
    if (words_find(left_out, name) < 0)
      number++;
    else if (i == index)
      return -1;
  }
  return number - 1;
}

static const Tensor *read_sample(Importer *importer, int number, bool is_required) {
  Context *cx = importer->cx;
  const char *path = find_sample(importer, number);
  if (!path && is_required)
    fail(cx, "the sample has no %s.pb or .npy",
         quote_for_terminal(cx, sample_stem(importer, number)));
  return path ? import_tensor_file(cx, path) : NULL;
}

static bool is_settled(const Input *input) {
  for (int axis = 0; axis < input->shape.rank; axis++)
    if (input->shape.dims[axis] == OPEN_AXIS) return false;
  return input->has_rank;
}

// Where anything varies, a formula follows its dimensions, which a later input may yet settle.
static Shape sampled_shape(const Pinning *pinning, const Input *input, const Tensor *sample) {
  Shape shape = sample->layout.shape;
  for (int axis = 0; pinning->importer->graph->symbols && axis < shape.rank; axis++)
    if (names_a_formula(pinning, input->symbols[axis])) shape.dims[axis] = OPEN_AXIS;
  return shape;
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
  const Words left_out = inputs_left_out(importer);
  for (int i = 0; i < pinning->inputs.count; i++) {
    const int number = sample_number(importer, left_out, i);
    if (number < 0) continue;
    Input *input = &pinning->inputs.items[i];
    Input declared = declare(cx, importer->model->declared.items[i]);
    const Tensor *sample = read_sample(importer, number, !is_settled(input));
    if (!sample) continue;
    Axes flagged = 0;
    for (int axis = 0; axis < input->shape.rank; axis++)
      if (!declared.has_rank || declared.shape.dims[axis] == OPEN_AXIS) flagged |= axis_bit(axis);
    apply_shape(pinning, input, sampled_shape(pinning, input, sample), "its sample", flagged);
  }
}

const Tensor *sample_of_input(Importer *importer, const Value *input) {
  Context *cx = importer->cx;
  const int number = sample_number(importer, inputs_left_out(importer), input->slot);
  if (number < 0)
    fail(cx, "the value of the state '%s' is needed, and the sample leaves the states out",
         quote_for_terminal(cx, input->name));
  const Tensor *sample = read_sample(importer, number, true);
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

static const char *flag_for(Context *cx, const Input *input, int axis, const char *size) {
  if (input->symbols[axis]) return flag_text(cx, "--dim", input->symbols[axis], size);
  return flag_text(cx, "--shape", input->name,
                   input->has_rank ? dims_text(cx, input, "x", size)
                                   : pool_format(cx, "Nx%s...", size));
}

static void default_leading_dims(Pinning *pinning) {
  Context *cx = pinning->cx;
  for (int i = 0; i < pinning->inputs.count; i++) {
    Input *input = &pinning->inputs.items[i];
    apply_symbols(pinning, input);
    if (input->shape.rank == 0 || input->shape.dims[0] != OPEN_AXIS) continue;
    if (names_a_formula(pinning, input->symbols[0])) continue;
    note(cx, "the leading dimension of %s is open, and is taken as 1; %s sets it", input->place,
         flag_for(cx, input, 0, "N"));
    input->shape.dims[0] = 1;
    bind_symbol(pinning, input->symbols[0], 1);
  }
}

// A formula is offered a flag only once its own dimensions have failed to settle it.
static void refuse_open_dims(Pinning *pinning, bool offers_formulas) {
  Context *cx = pinning->cx;
  Text flags = text_new(cx);
  Table offered = {0};
  const Input *first = NULL;
  int first_axis = 0;
  for (int i = 0; i < pinning->inputs.count; i++) {
    const Input *input = &pinning->inputs.items[i];
    for (int axis = 0; axis < (input->has_rank ? input->shape.rank : 1); axis++) {
      if (input->has_rank && input->shape.dims[axis] != OPEN_AXIS) continue;
      if (!offers_formulas && names_a_formula(pinning, input->symbols[axis])) continue;
      const char *flag = flag_for(cx, input, axis, "N");
      if (!table_get(&offered, flag)) text_print(&flags, " %s", flag);
      table_set(cx, &offered, flag, pinning);
      if (!first) first = input, first_axis = axis;
    }
  }
  if (!first) return;
  cx->place = first->place;
  fail(cx,
       "its shape [%s] is open, and memory is planned ahead; add%s, or --sample DIR; for a size "
       "that varies from run to run give its range, as in %s",
       first->has_rank ? dims_text(cx, first, ",", NULL) : "...", text_string(&flags),
       flag_for(cx, first, first_axis, "MIN..MAX"));
}

OnnxValues import_inputs(Importer *importer) {
  Context *cx = importer->cx;
  Pinning pinning = {importer, cx};
  for (int i = 0; i < importer->model->declared.count; i++)
    PUSH(cx, &pinning.inputs, declare(cx, importer->model->declared.items[i]));
  apply_flags(&pinning);
  if (importer->options->sample_folder) apply_sample(&pinning);
  default_leading_dims(&pinning);
  apply_formulas(&pinning);
  refuse_open_dims(&pinning, false);
  refuse_open_dims(&pinning, true);

  OnnxValues arguments = {0};
  for (int i = 0; i < pinning.inputs.count; i++) {
    const Input *input = &pinning.inputs.items[i];
    cx->place = input->place;
    shape_check(cx, input->shape);
    Graph *graph = importer->graph;
    Value *value = region_add_parameter(graph, graph->body, input->type, input->shape);
    for (int axis = 0; axis < input->shape.rank; axis++)
      if (extent_least(input->shape.dims[axis]) < 0)
        build_require_at_most(&(Builder){graph, graph->body}, 0, input->shape.dims[axis],
                              "axis %d would have a negative extent", axis);
    PUSH(cx, &arguments, onnx_tensor(cx, value));
  }
  cx->place = NULL;
  return arguments;
}
