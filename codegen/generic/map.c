// Maps, and so copies, walked in the order that the output lies in memory. And checks.
#include "codegen/generic/nest.h"

static void map_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  for (int slot = 0; slot < node->inputs.count; slot++) out->inputs[slot].overwritable = true;
}

static void emit_map(Emitter *e, const Step *step) {
  Nest n = nest_begin(e, step);
  const int count = step->input_count;
  const Operand *output = &step->outputs[0];
  const char **elements = NEW_ARRAY(n.cx, const char *, count);
  Layout *layouts = NEW_ARRAY(n.cx, Layout, count + 1);
  for (int slot = 0; slot < count; slot++) {
    elements[slot] = nest_input(&n, slot);
    layouts[slot] = layout_broadcast(&step->inputs[slot].layout, output->layout.shape);
  }
  const char *y = nest_output(&n);
  layouts[count] = output->layout;
  arrange_layouts(layouts, count + 1, layout_order(&output->layout));

  nest_open_rows(&n, layouts[count].shape);
  nest_open_columns(&n);
  for (int slot = 0; slot < count; slot++)
    elements[slot] = nest_element(&n, elements[slot], &layouts[slot]);
  y = nest_element(&n, y, &layouts[count]);
  const Term *result = expression_result(&step->node->as.map);
  if (result->op == OP_INPUT)
    text_line(&n.body, "%s = %s;", y, elements[result->operands[0]]);
  else
    nest_store(&n, result->type, y, nest_expression(&n, elements));
  nest_finish(&n, shape_count(output->layout.shape) * ceil_div(step->node->as.map.count, 4));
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
