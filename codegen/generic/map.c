// Maps, and so copies, walked in the order that the output lies in memory. And checks.
#include "codegen/generic/nest.h"

void map_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  for (int slot = 0; slot < node->inputs.count; slot++) out->inputs[slot].overwritable = true;
}

static void write_element(Nest *n, const char *y, const char *const *elements) {
  const Term *result = expression_result(&n->step->node->as.map);
  if (result->op == OP_INPUT)
    text_line(&n->body, "%s = %s;", y, elements[result->operands[0]]);
  else
    nest_store(n, result->type, y, nest_expression(n, elements));
}

static bool in_quads(Extent extent) { return extent_divides(MAP_QUAD, extent, NULL); }

// Whether every run of MAP_QUAD elements along the last axis is one aligned access.
static bool lies_in_quads(const Layout *layout, const Advance *advance) {
  const int last = layout->shape.rank - 1;
  bool aligned =
      layout->strides[last] == 1 && in_quads(layout->shape.dims[last]) && in_quads(layout->offset);
  for (int axis = 0; axis < last; axis++) aligned &= in_quads(layout->strides[axis]);
  for (; advance; advance = advance->next) aligned &= in_quads(advance->stride);
  return aligned;
}

// A CUDA thread takes four elements. `names` and `layouts` end with the output's.
static void write_quads(Nest *n, const char **names, Layout *layouts) {
  const int count = n->step->input_count, last = layouts[count].shape.rank - 1;
  const Extent quads = extent_div(layouts[count].shape.dims[last], MAP_QUAD);
  nest_open(n, shape_with(layouts[count].shape, last, quads));
  const char *destination = NULL;
  for (int i = 0; i <= count; i++) {
    const Operand *operand = i < count ? &n->step->inputs[i] : n->step->outputs;
    const char *type = emit_storage_type(operand->value->type);
    const bool whole = lies_in_quads(&layouts[i], operand->advance);
    const Extent stride = layouts[i].strides[last];
    layouts[i].shape.dims[last] = quads;
    layouts[i].strides[last] = extent_mul(stride, MAP_QUAD);
    const char *first = nest_element(n, names[i], &layouts[i]);
    if (i == count) {
      text_line(&n->body, "AcQuad<%s> y_quad;", type);
      destination = pool_format(n->cx, "*(AcQuad<%s> *)&%s", type, first);
    } else if (whole) {
      text_line(&n->body, "const AcQuad<%s> %s_quad = *(const AcQuad<%s> *)&%s;", type, names[i],
                type, first);
    }
    names[i] = whole    ? pool_format(n->cx, "%s_quad.at[lane]", names[i])
               : stride ? pool_format(n->cx, "(&%s)[%s]", first, nest_times(n, "lane", stride))
                        : first;
  }
  text_line(&n->body, "for (int lane = 0; lane < %d; lane++) {", MAP_QUAD);
  write_element(n, names[count], names);
  text_line(&n->body, "}");
  text_line(&n->body, "%s = y_quad;", destination);
}

Nest map_nest(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  const int count = step->input_count;
  const Operand *output = &step->outputs[0];
  const char **names = NEW_ARRAY(n.cx, const char *, count + 1);
  Layout *layouts = NEW_ARRAY(n.cx, Layout, count + 1);
  for (int slot = 0; slot < count; slot++) {
    names[slot] = nest_input(&n, slot);
    layouts[slot] = layout_broadcast(&step->inputs[slot].layout, output->layout.shape);
  }
  names[count] = nest_output(&n);
  layouts[count] = output->layout;
  arrange_layouts(layouts, count + 1, layout_order(&output->layout));

  if (n.on_cuda && lies_in_quads(&layouts[count], output->advance)) {
    write_quads(&n, names, layouts);
  } else {
    nest_open_rows(&n, layouts[count].shape);
    nest_open_columns(&n);
    for (int i = 0; i <= count; i++) names[i] = nest_element(&n, names[i], &layouts[i]);
    write_element(&n, names[count], names);
  }
  return n;
}

static void emit_map(Emitter *e, const Step *step) {
  const Extent count = shape_count(step->outputs->layout.shape);
  Nest n = map_nest(e, step);
  nest_finish(&n, extent_mul(count, ceil_div(step->node->as.map.count, 4)));
}

static void emit_check(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  const char *x = nest_input(&n, 0), *fault = nest_fault(&n);
  Layout layout = step->inputs[0].layout;
  layouts_coalesce(&layout, 1);
  nest_open(&n, layout.shape);
  text_line(&n.body, "if (!%s) ac_fail(%s);", nest_element(&n, x, &layout), fault);
  nest_finish(&n, shape_count(layout.shape));
}

const Kernel generic_map = {"map", PRIM_MAP, .needs = map_needs, .emit = emit_map};
const Kernel generic_check = {"check", PRIM_CHECK, .emit = emit_check};
