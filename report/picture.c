// The picture is drawn from two graphs: the imported one has the model's nodes and the tensors
// between them, and the planned one says which of them became one step.
#include "report/picture.h"

#include <string.h>

// An ONNX node, or one of the model's inputs or outputs.
typedef struct {
  int index;
  const char *name;
  const char *op_type; // NULL for an input or an output
} Vertex;

typedef struct {
  const Vertex *from, *to;
  const Value *value;
} Edge;

typedef struct {
  VECTOR(Vertex *) vertices;
  VECTOR(Edge) edges;
  Table by_origin; // by identity, since ONNX nodes need not have different names
} Outline;

static const char *origin_key(Context *cx, const Origin *origin) {
  return pool_format(cx, "%p", (const void *)origin);
}

static Vertex *add_vertex(Context *cx, Outline *outline, const char *name) {
  Vertex *vertex = NEW(cx, Vertex);
  *vertex = (Vertex){outline->vertices.count, name};
  PUSH(cx, &outline->vertices, vertex);
  return vertex;
}

static Vertex *vertex_of(Context *cx, Outline *outline, const Origin *origin) {
  const char *key = origin_key(cx, origin);
  Vertex *vertex = table_get(&outline->by_origin, key);
  if (vertex) return vertex;
  vertex = add_vertex(cx, outline, origin->name);
  vertex->op_type = origin->op_type;
  table_set(cx, &outline->by_origin, key, vertex);
  return vertex;
}

static void add_edge(Context *cx, Outline *outline, const Vertex *from, const Vertex *to,
                     const Value *value) {
  if (!from || from == to) return;
  // The primitives of one ONNX node are neighbours, and may each read the same tensor.
  const Edge *edges = outline->edges.items;
  for (int i = outline->edges.count - 1, left = 8; i >= 0 && left && edges[i].to == to; i--, left--)
    if (edges[i].value == value) return;
  PUSH(cx, &outline->edges, (Edge){from, to, value});
}

static Outline *outline_of(Graph *graph) {
  Context *cx = graph->cx;
  Outline *outline = NEW(cx, Outline);
  Vertex **makers = NEW_ARRAY(cx, Vertex *, graph->value_count);
  for (int i = 0; i < graph->body->parameters.count; i++) {
    const Value *input = graph->body->parameters.items[i];
    makers[input->id] = add_vertex(cx, outline, value_name(input));
  }
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    if (!node->origins.count || node == graph->body->last) continue;
    Vertex *vertex = vertex_of(cx, outline, node->origins.items[0]);
    for (int slot = 0; slot < node->inputs.count; slot++) {
      const Value *input = node_input(node, slot);
      if (input) add_edge(cx, outline, makers[input->id], vertex, input);
    }
    for (int slot = 0; slot < node->outputs.count; slot++)
      makers[node_output(node, slot)->id] = vertex;
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    const Value *result = region_results(graph->body).items[graph->outputs.items[i].result];
    add_edge(cx, outline, makers[result->id], add_vertex(cx, outline, graph->outputs.items[i].name),
             result);
  }
  return outline;
}

// Safe between double quotes in DOT.
static const char *quote_for_dot(Context *cx, const char *name) {
  Text text = text_new(cx);
  for (const char *c = quote_for_terminal(cx, name); *c; c++)
    if (*c == '&')
      text_print(&text, "&amp;");
    else
      text_print(&text, "%s%c", strchr("\"\\", *c) ? "\\" : "", *c);
  return text_string(&text);
}

static void draw_vertex(const Vertex *vertex, Text *out) {
  const char *name = quote_for_dot(out->cx, vertex->name);
  if (vertex->op_type)
    text_line(out, "n%d [label=\"%s\\n%s\"];", vertex->index,
              quote_for_dot(out->cx, vertex->op_type), name);
  else
    text_line(out, "n%d [label=\"%s\", shape=ellipse];", vertex->index, name);
}

// An ONNX node that several steps share goes in the box of the first.
static void draw_group(const Outline *outline, const Node *node, bool *drawn, Text *out) {
  Context *cx = out->cx;
  VECTOR(const Vertex *) members = {0};
  for (int i = 0; i < node->origins.count; i++) {
    const Vertex *vertex = table_get(&outline->by_origin, origin_key(cx, node->origins.items[i]));
    if (vertex && !drawn[vertex->index]) PUSH(cx, &members, vertex);
  }
  if (members.count < 2) return;
  text_line(out, "subgraph cluster_%d {", node->id);
  text_line(out, "label=\"%s, by %s\";", primitive_name(node->primitive), node->rule);
  for (int i = 0; i < members.count; i++) {
    draw_vertex(members.items[i], out);
    drawn[members.items[i]->index] = true;
  }
  text_line(out, "}");
}

void picture_print(Graph *imported, Graph *planned, Text *out) {
  Context *cx = out->cx;
  const Outline *outline = outline_of(imported);
  bool *drawn = NEW_ARRAY(cx, bool, outline->vertices.count);
  text_line(out, "digraph model {");
  text_line(out, "graph [style=\"rounded,filled\", fillcolor=\"#e3eefa\", labeljust=l];");
  text_line(out, "node [shape=box, style=filled, fillcolor=white, fontsize=11];");
  text_line(out, "edge [fontsize=9];");
  Nodes nodes = graph_nodes(planned);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    if (node->rule && node->origins.count > 1 && !primitive_is_view(node->primitive))
      draw_group(outline, node, drawn, out);
  }
  for (int i = 0; i < outline->vertices.count; i++)
    if (!drawn[i]) draw_vertex(outline->vertices.items[i], out);
  for (int i = 0; i < outline->edges.count; i++) {
    const Edge *edge = &outline->edges.items[i];
    text_line(out, "n%d -> n%d [label=\"%s\"];", edge->from->index, edge->to->index,
              shape_text(cx, edge->value->shape));
  }
  text_line(out, "}");
}
