// Tells the user, in the model's own names, which tensors share bytes and why the others do not.
#include "ir/remark.h"
#include "passes/memory/placement.h"

#include <string.h>

// The value itself, the tensors that it is a view of, and those that any of them is a piece of.
static void add_subjects(Graph *graph, Remark *made, const Value *value) {
  for (; value; value = value_lender(value)) {
    remark_about_value(graph, made, value);
    for (int i = 0; value->lineage && i < value->lineage->tensors.count; i++)
      PUSH(graph->cx, &made->subjects, value->lineage->tensors.items[i]);
  }
}

static const char *obstacle_text(Context *cx, const Sharing *s) {
  const Node *reader = s->later_reader;
  if (!reader) return s->obstacle;
  if (node_is_yield(reader))
    return reader->parent->owner ? "its loop or branch hands it on"
                                 : "it is an output of the model";
  return pool_format(cx, "%s, by %s", s->obstacle, node_name(reader));
}

// Two versions of one tensor, or two nameless results of one node, go by one phrase.
static const char *whole_phrase(Context *cx, const Sharing *s, const char *value) {
  if (!s->whole) return "the output";
  const char *whole = value_phrase(cx, s->whole);
  if (strcmp(whole, value) != 0) return whole;
  return s->whole->name || s->whole->lineage ? "its next version" : "another";
}

static const char *tensor_of(const Value *value) {
  value = value_known_as(value);
  return !value->name && value->lineage ? value->lineage->tensors.items[0] : value_name(value);
}

// Between two pieces of one tensor, only a copy is news.
static bool is_news(const Sharing *s) {
  return (s->saves_a_copy && s->obstacle) || !s->whole ||
         strcmp(tensor_of(s->value), tensor_of(s->whole)) != 0;
}

static Remark *remark_on(Graph *graph, const Sharing *s, const char *value, const char *whole,
                         const char *obstacle) {
  if (s->saves_a_copy && obstacle)
    return remark(graph, REMARK_MISSED, "reuse", s->node, "%s is copied into %s: %s", value, whole,
                  obstacle);
  if (s->saves_a_copy)
    return remark(graph, REMARK_DONE, "reuse", s->node, "%s is made inside %s", value, whole);
  if (obstacle)
    return remark(graph, REMARK_MISSED, "reuse", s->node, "%s is not overwritten by %s: %s", value,
                  whole, obstacle);
  return remark(graph, REMARK_DONE, "reuse", s->node, "%s is overwritten by %s", value, whole);
}

// Each trip that tiling writes out would say the same. Returns whether the latest remark stays.
static bool keep_if_new(Graph *graph, Table *said, Remark *made) {
  const bool is_new = !table_get(said, made->text);
  if (is_new) table_set(graph->cx, said, made->text, made);
  graph->remarks.count -= !is_new;
  return is_new;
}

void remark_on_sharing(const Placement *placement) {
  Graph *graph = placement->layouts->graph;
  Context *cx = graph->cx;
  Table said = {0};
  for (int i = placement->sharings.count - 1; i >= 0; i--) {
    const Sharing *s = &placement->sharings.items[i];
    if (!is_news(s)) continue;
    const char *value = value_phrase(cx, s->value);
    Remark *made = remark_on(graph, s, value, whole_phrase(cx, s, value), obstacle_text(cx, s));
    if (!keep_if_new(graph, &said, made)) continue;
    add_subjects(graph, made, s->value);
    add_subjects(graph, made, s->whole);
  }
  for (int i = placement->loans.count - 1; i >= 0; i--) {
    const Loan *loan = &placement->loans.items[i];
    Remark *made = remark(graph, REMARK_DONE, "reuse", loan->value->producer,
                          "%s lies in the output %s until that is written",
                          value_phrase(cx, loan->value), loan->output->name);
    if (keep_if_new(graph, &said, made)) add_subjects(graph, made, loan->value);
  }
}
