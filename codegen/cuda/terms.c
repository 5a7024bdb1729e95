#include "codegen/cuda/terms.h"

#include <string.h>

void terms_open_method(Nest *n, const char *result, const char *name, const char *indices,
                       const char *last) {
  Text parameters = text_new(n->cx);
  for (const char *at = indices; *at; at += *at == ' ') {
    const int length = (int)strcspn(at, " ");
    text_print(&parameters, "%sIndex %.*s", at == indices ? "" : ", ", length, at);
    at += length;
  }
  if (last) text_print(&parameters, "%s%s", *indices ? ", " : "", last);
  nest_close_to(n, 1);
  text_line(&n->body, "AC_DEVICE %s %s(%s) const {", result, name, text_string(&parameters));
}

const char *terms_finish(Nest *n, const char *runtime_header) {
  nest_close_to(n, 1);
  Text rest = text_new(n->cx);
  text_print(&rest, " {\n  using Index = %s;\n", n->index_type);
  for (int i = 0; i < n->operands.count; i++)
    text_print(&rest, "  %s;\n", n->operands.items[i].declaration);
  text_print(&rest, "%s};\n} // namespace\n", text_string(&n->body));
  emit_include(n->emitter, runtime_header);
  const char *name = emit_definition(n->emitter, n->step, "namespace {\nstruct ", rest.chars);
  return pool_format(n->cx, "%s{%s}", name, nest_arguments(n));
}

const char *terms_offset(Nest *n, const Layout *layout, Axes axes, const char *position) {
  Layout own = *layout;
  for (int axis = 0; axis < own.shape.rank; axis++)
    if (!axes_have(axes, axis)) own.shape.dims[axis] = 1;
  layouts_coalesce(&own, 1);
  const char *offset = "0";
  for (int axis = 0; axis < own.shape.rank; axis++) {
    const Extent stride = own.strides[axis];
    if (own.shape.dims[axis] == 1 || stride == 0) continue;
    offset = nest_sum(n, offset, nest_times(n, nest_digit(n, own.shape, axis, position), stride));
  }
  return offset;
}

const char *terms_element(Nest *n, const char *pointer, const Layout *layout, Axes axes) {
  return pool_format(
      n->cx, "%s[%s]", pointer,
      nest_sum(n, terms_offset(n, layout, ~axes, "job"), terms_offset(n, layout, axes, "at")));
}

int terms_arrange_lines(Layout layouts[2], int axis) {
  const Shape order = layout_order(layouts);
  for (int i = 0; i < 2; i++) layouts[i] = layout_transpose(&layouts[i], order);
  int moved = 0;
  while (permutation_axis(&order, moved) != axis) moved++;
  return moved;
}

Shape terms_domain(const Node *node, int first_slot) {
  Shape domain = {0};
  for (int slot = first_slot; slot < node->inputs.count; slot++)
    domain.rank = (int)max_i64(domain.rank, node_input(node, slot)->shape.rank);
  for (int from_end = 1; from_end <= domain.rank; from_end++) {
    Extent *extent = &domain.dims[domain.rank - from_end];
    *extent = 1;
    for (int slot = first_slot; slot < node->inputs.count && *extent == 1; slot++) {
      const Shape shape = node_input(node, slot)->shape;
      if (from_end <= shape.rank) *extent = shape.dims[shape.rank - from_end];
    }
  }
  return domain;
}

int64_t teams_most_totals(Extent jobs, Extent terms) {
  return max_i64(most_part_totals(jobs, terms, true), most_part_totals(jobs, terms, false));
}

const char *teams_text(Emitter *e, Extent jobs, Extent terms, bool terms_adjoin) {
  return pool_format(e->cx, "ac_cuda_teams(%s, %s, %s)", emit_argument(e, jobs),
                     emit_argument(e, terms), terms_adjoin ? "true" : "false");
}
