// The verbose log, the fusion counts, --why and the picture, all read from the graph's remarks and
// from the origins that its nodes carry.
#include "report/explain.h"

#include "ir/remark.h"
#include "passes/fuse/fuse.h"

#include <inttypes.h>
#include <string.h>

static void print_remark(Text *out, const char *indent, const Remark *remark) {
  text_print(out, "%s%s: %s\n", indent, remark->rule, quote_for_terminal(out->cx, remark->text));
}

// The outline

// An ONNX node, or one of the model's inputs or outputs.
typedef struct Vertex {
  int index;
  const char *name;
  const char *op_type; // NULL for an input or an output
  const Origin *origin;
} Vertex;

typedef struct {
  const Vertex *from, *to;
  const Value *value;
} Edge;

struct Outline {
  VECTOR(Vertex *) vertices;
  VECTOR(Edge) edges;
  Table by_origin; // by identity, since ONNX nodes need not have different names
  Table by_name;
  Table tensors; // the vertex that makes each
};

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
  vertex->origin = origin;
  table_set(cx, &outline->by_origin, key, vertex);
  table_set(cx, &outline->by_name, origin->name, vertex);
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

static void set_maker(Context *cx, Outline *outline, Vertex **makers, const Value *value,
                      Vertex *vertex) {
  makers[value->id] = vertex;
  if (value->name) table_set(cx, &outline->tensors, value->name, vertex);
}

Outline *explain_outline(Graph *graph) {
  Context *cx = graph->cx;
  Outline *outline = NEW(cx, Outline);
  Vertex **makers = NEW_ARRAY(cx, Vertex *, graph->value_count);
  for (int i = 0; i < graph->body->parameters.count; i++) {
    const Value *input = graph->body->parameters.items[i];
    set_maker(cx, outline, makers, input, add_vertex(cx, outline, value_name(input)));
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
      set_maker(cx, outline, makers, node_output(node, slot), vertex);
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    const Value *result = region_results(graph->body).items[graph->outputs.items[i].result];
    add_edge(cx, outline, makers[result->id], add_vertex(cx, outline, graph->outputs.items[i].name),
             result);
  }
  return outline;
}

// --why

static bool is_about(const Remark *remark, const char *name) {
  for (int i = 0; i < remark->subjects.count; i++)
    if (!strcmp(remark->subjects.items[i], name)) return true;
  return false;
}

static bool does_work_of(const Node *node, const Origin *origin) {
  for (int i = 0; i < node->origins.count; i++)
    if (node->origins.items[i] == origin) return true;
  return false;
}

// The bands of a tiled node would each say the same.
static bool is_news(Context *cx, Table *said, const char *line) {
  if (table_get(said, line)) return false;
  table_set(cx, said, line, said);
  return true;
}

static void print_node_fate(Graph *graph, const Origin *origin, Text *out) {
  enum { MOST_SHOWN = 4 };
  Nodes nodes = graph_nodes(graph);
  Context *cx = graph->cx;
  Table said = {0};
  int steps = 0, views = 0;
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    if (node->primitive == PRIM_YIELD || !does_work_of(node, origin)) continue;
    if (primitive_is_view(node->primitive)) {
      views++;
      continue;
    }
    const char *step =
        pool_format(cx, "%s step %s", primitive_name(node->primitive), node_title(cx, node));
    if (is_news(cx, &said, step) && ++steps <= MOST_SHOWN)
      text_print(out, "  now in the %s\n", quote_for_terminal(cx, step));
  }
  if (steps > MOST_SHOWN) text_print(out, "  and in %d more steps\n", steps - MOST_SHOWN);
  if (!steps)
    text_print(out, views ? "  now a view, which runs no code\n" : "  nothing of it runs\n");
}

static bool tensor_survives(Graph *graph, const char *name) {
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    for (int slot = 0; slot < nodes.items[i]->outputs.count; slot++) {
      const Value *value = node_output(nodes.items[i], slot);
      if (value->name && !strcmp(value->name, name)) return true;
    }
  return false;
}

bool explain_why(Graph *graph, const Outline *outline, const char *name, Text *out) {
  Context *cx = graph->cx;
  const Vertex *node = table_get(&outline->by_name, name);
  const Vertex *maker = node ? node : table_get(&outline->tensors, name);
  Text remarks = text_new(cx);
  Table said = {0};
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *remark = graph->remarks.items[i];
    bool is_relevant =
        is_about(remark, name) || (maker && maker->origin && is_about(remark, maker->name));
    if (is_relevant && is_news(cx, &said, remark->text)) print_remark(&remarks, "  ", remark);
  }
  if (!maker && !remarks.length) return false;

  text_print(out, "%s", quote_for_terminal(cx, name));
  if (maker && !maker->origin) text_print(out, ", an input");
  if (maker && !node && maker->origin)
    text_print(out, ", made by %s", quote_for_terminal(cx, maker->name));
  if (maker && maker->origin) text_print(out, " (%s)", quote_for_terminal(cx, maker->op_type));
  text_print(out, "\n%s", remarks.length ? text_string(&remarks) : "  no rule came near it\n");
  if (!maker || !maker->origin) return true;
  print_node_fate(graph, maker->origin, out);
  if (!node && !tensor_survives(graph, name))
    text_print(out, "  the tensor is never stored whole\n");
  return true;
}
