// The verbose log, the fusion counts, --why and the picture, all read from the graph's remarks and
// from the origins that its nodes carry.
#include "report/explain.h"

#include "ir/remark.h"
#include "passes/fuse/fuse.h"

#include <inttypes.h>
#include <string.h>

// How many repeats of a remark -v shows. -vv shows all.
enum { SHOWN_REPEATS = 3 };

// The log

typedef VECTOR(const Remark *) Repeats;
typedef VECTOR(Repeats *) Groups;

static void print_remark(Text *out, const char *indent, const Remark *remark) {
  text_print(out, "%s%s: %s\n", indent, remark->rule, quote_for_terminal(out->cx, remark->text));
}

bool explain_is_about_memory(const Remark *remark) {
  return !strcmp(remark->rule, "reuse") || !strcmp(remark->rule, "layout");
}

// Repeats are gathered where the first of them was made.
static Groups group_repeats(Context *cx, const Graph *graph) {
  Groups groups = {0};
  Table kinds = {0};
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *remark = graph->remarks.items[i];
    if (explain_is_about_memory(remark)) continue;
    const char *key = pool_format(cx, "%s %s", remark->rule, remark->format);
    Repeats *repeats = table_get(&kinds, key);
    if (!repeats) {
      table_set(cx, &kinds, key, repeats = NEW(cx, Repeats));
      PUSH(cx, &groups, repeats);
    }
    PUSH(cx, repeats, remark);
  }
  return groups;
}

static void print_collapsed(const Graph *graph, Text *out) {
  Groups groups = group_repeats(graph->cx, graph);
  for (int i = 0; i < groups.count; i++) {
    const Repeats *repeats = groups.items[i];
    int shown = repeats->count > SHOWN_REPEATS + 1 ? SHOWN_REPEATS : repeats->count;
    for (int j = 0; j < shown; j++) print_remark(out, "", repeats->items[j]);
    if (shown < repeats->count)
      text_print(out, "%s: ... and %d more like it\n", repeats->items[0]->rule,
                 repeats->count - shown);
  }
}

int64_t explain_count(const Graph *graph, const char *rule) {
  int64_t count = 0;
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *remark = graph->remarks.items[i];
    if (remark->kind == REMARK_DONE && !strcmp(remark->rule, rule)) count += remark->count;
  }
  return count;
}

static int count_misses(const Graph *graph, const char *rule) {
  int count = 0;
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *remark = graph->remarks.items[i];
    count += remark->kind == REMARK_MISSED && !strcmp(remark->rule, rule);
  }
  return count;
}

static void print_counts(const Graph *graph, Text *out) {
  text_print(out, "%-12s %8s %8s\n", "rule", "fused", "missed");
  for (const char *const *rule = fuse_rule_names(graph->cx); *rule; rule++)
    if (context_enabled(graph->cx, *rule))
      text_print(out, "%-12s %8" PRId64 " %8d\n", *rule, explain_count(graph, *rule),
                 count_misses(graph, *rule));
    else
      text_print(out, "%-12s %8s\n", *rule, "disabled");
}

void explain_log(const Graph *graph, Text *out) {
  if (graph->cx->verbosity < 2)
    print_collapsed(graph, out);
  else
    for (int i = 0; i < graph->remarks.count; i++) print_remark(out, "", graph->remarks.items[i]);
  print_counts(graph, out);
}

void explain_counts_json(const Graph *graph, Text *out) {
  const char *separator = "{";
  for (const char *const *rule = fuse_rule_names(graph->cx); *rule; rule++, separator = ", ")
    text_print(out, "%s\"%s\": %" PRId64, separator, *rule, explain_count(graph, *rule));
  text_print(out, "}");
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

// The picture

// Safe between double quotes in DOT, and ASCII wherever the name is not valid UTF-8.
static const char *quote_for_dot(Context *cx, const char *name) {
  const char *json = quote_for_json(cx, quote_for_terminal(cx, name));
  Text text = text_new(cx);
  for (const char *c = json + 1; c[1]; c++)
    if (*c == '&')
      text_print(&text, "&amp;");
    else
      text_append(&text, c, 1);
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

void explain_picture(Graph *graph, const Outline *outline, Text *out) {
  Context *cx = graph->cx;
  bool *drawn = NEW_ARRAY(cx, bool, outline->vertices.count);
  text_line(out, "digraph model {");
  text_line(out, "graph [style=\"rounded,filled\", fillcolor=\"#e3eefa\", labeljust=l];");
  text_line(out, "node [shape=box, style=filled, fillcolor=white, fontsize=11];");
  text_line(out, "edge [fontsize=9];");
  Nodes nodes = graph_nodes(graph);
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
