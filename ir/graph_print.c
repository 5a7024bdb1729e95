// The Graph as text, for --dump-ir. A node reads
//   %7 float32[1,64,56,56] "relu_out" = conv(%3, float32[64,3,7,7], _) size=[7,7]  ; conv1, relu
#include "ir/descriptor.h"

static void print_type(const Value *value, Text *out) {
  text_print(out, "%s%s", dtype_name(value->type), shape_text(out->cx, value->shape));
}

static void print_use(const Value *value, Text *out) {
  double number;
  if (!value) {
    text_print(out, "_");
  } else if (!value->constant) {
    text_print(out, "%%%d", value->id);
  } else {
    print_type(value, out);
    if (value_is_number(value, &number)) text_print(out, "{%.9g}", number);
  }
}

static void print_definitions(const Annotator *annotator, Values values, Text *out) {
  for (int i = 0; i < values.count; i++) {
    const Value *value = values.items[i];
    text_print(out, "%s%%%d ", i ? ", " : "", value->id);
    print_type(value, out);
    if (value->name) text_print(out, " %s", quote_for_c(out->cx, value->name));
    if (annotator) annotator->value(annotator->state, value, out);
  }
}

static void print_region(const Annotator *annotator, const Region *region, const char *title,
                         Text *out);

static void print_node(const Annotator *annotator, const Node *node, Text *out) {
  const Descriptor *descriptor = node_descriptor(node);
  Text line = text_new(out->cx);
  print_definitions(annotator, node->outputs, &line);
  text_print(&line, "%s%s(", node->outputs.count ? " = " : "", descriptor->name);
  int shown = node->inputs.count;
  while (shown > 0 && !node_input(node, shown - 1)) shown--;
  for (int slot = 0; slot < shown; slot++) {
    if (slot) text_print(&line, ", ");
    print_use(node_input(node, slot), &line);
  }
  text_print(&line, ")");
  if (descriptor->print) descriptor->print(node, &line);
  if (annotator) annotator->node(annotator->state, node, &line);
  if (node->origins.count)
    text_print(&line, "  ; %s", quote_for_terminal(out->cx, node_title(out->cx, node)));
  text_line(out, "%s", line.chars);
  for (int i = 0; i < 2 && node->regions[i]; i++)
    print_region(annotator, node->regions[i], descriptor->region_names[i], out);
}

static void print_region(const Annotator *annotator, const Region *region, const char *title,
                         Text *out) {
  Text parameters = text_new(out->cx);
  print_definitions(annotator, region->parameters, &parameters);
  text_line(out, "%s(%s) {", title, text_string(&parameters));
  for (int i = 0; i < region->requirements.count; i++)
    text_line(out, "require %s", requirement_text(out->cx, &region->requirements.items[i]));
  FOR_EACH_NODE (node, region) print_node(annotator, node, out);
  text_line(out, "}");
}

void graph_print_annotated(Graph *graph, const Annotator *annotator_or_null, Text *out) {
  const SymbolList symbols = symbols_list(graph->symbols);
  for (int i = 0; i < symbols.count; i++)
    text_line(out, "size %s = %lld..%s", symbols.items[i]->label,
              (long long)symbols.items[i]->least, extent_text(out->cx, symbols.items[i]->ceiling));
  print_region(annotator_or_null, graph->body, "graph", out);
}

void graph_print(Graph *graph, Text *out) { graph_print_annotated(graph, NULL, out); }

const char *node_title(Context *cx, const Node *node) {
  enum { SHOWN = 6 };
  Text title = text_new(cx);
  text_print(&title, "%s", node_name(node));
  for (int i = 1; i < node->origins.count && i < SHOWN; i++)
    text_print(&title, " + %s", node->origins.items[i]->name);
  if (node->origins.count > SHOWN) text_print(&title, " + %d more", node->origins.count - SHOWN);
  return text_string(&title);
}
