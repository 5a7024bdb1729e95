// The table of operators: looking one up, listing them all, and naming those that a model needs
// and the table lacks.
#include "frontend/import.h"
#include "frontend/importer.h"

#include <stdlib.h>
#include <string.h>

typedef VECTOR(const Operator *) Operators;

static void add_rows(Context *cx, Operators *all, const Operator *rows) {
  for (; rows->name; rows++) PUSH(cx, all, rows);
}

static Operators all_operators(Context *cx) {
  Operators all = {0};
  add_rows(cx, &all, plumbing_operators);
  add_rows(cx, &all, control_operators);
  add_rows(cx, &all, sequence_operators);
  for (int i = 0; tensor_operator_tables[i]; i++) add_rows(cx, &all, tensor_operator_tables[i]);
  return all;
}

Table registry_create(Context *cx) {
  Table registry = {0};
  Operators all = all_operators(cx);
  for (int i = 0; i < all.count; i++) {
    Operators *versions = table_get(&registry, all.items[i]->name);
    if (!versions) versions = NEW(cx, Operators);
    table_set(cx, &registry, all.items[i]->name, versions);
    PUSH(cx, versions, all.items[i]);
  }
  return registry;
}

const Operator *registry_find(const Table *registry, const char *name, int opset) {
  const Operators *versions = table_get(registry, name);
  const Operator *newest = NULL;
  for (int i = 0; versions && i < versions->count; i++) {
    const Operator *op = versions->items[i];
    if (op->since <= opset && (!newest || op->since > newest->since)) newest = op;
  }
  return newest;
}

// The listing.

const char *type_set_text(Context *cx, TypeSet types) {
  static const struct {
    TypeSet types;
    const char *name;
  } groups[] = {{TYPES_ANY, "any"},
                {TYPES_FLOAT, "floats"},
                {TYPES_INTEGER, "integers"},
                {TYPES_SIGNED, "signed integers"},
                {TYPES_UNSIGNED, "unsigned integers"}};
  Text text = text_new(cx);
  for (int i = 0; i < COUNT_OF(groups); i++) {
    if ((types & groups[i].types) != groups[i].types) continue;
    text_print(&text, "%s%s", text.length ? ", " : "", groups[i].name);
    types &= ~groups[i].types;
  }
  for (int type = 0; type < TYPE_LIMIT; type++)
    if (types >> type & 1) text_print(&text, "%s%s", text.length ? ", " : "", dtype_name(type));
  return text_string(&text);
}

static int by_name_and_opset(const void *left, const void *right) {
  const Operator *a = *(const Operator *const *)left, *b = *(const Operator *const *)right;
  int order = strcmp(a->name, b->name);
  return order ? order : a->since - b->since;
}

static void print_row(Text *out, const char *name, const char *opsets, const char *types) {
  text_print(out, "| %-26s | %-8s | %-32s |\n", name, opsets, types);
}

void import_list_operators(Text *out) {
  Operators all = all_operators(out->cx);
  qsort(all.items, (size_t)all.count, sizeof(const Operator *), by_name_and_opset);
  print_row(out, "Operator", "Opsets", "Types of the first input");
  print_row(out, "--------------------------", "--------", "--------------------------------");
  for (int i = 0; i < all.count; i++) {
    const Operator *op = all.items[i], *next = i + 1 < all.count ? all.items[i + 1] : NULL;
    int first = (int)max_i64(op->since, OLDEST_OPSET);
    int last = next && strcmp(next->name, op->name) == 0 ? next->since - 1 : NEWEST_OPSET;
    print_row(out, op->name, pool_format(out->cx, "%d to %d", first, last),
              op->max_inputs ? type_set_text(out->cx, op->types) : "no input");
  }
}

// The refusal.

typedef struct {
  const char *name;
  const Step *first;
  int count;
} Gap;

typedef struct {
  Context *cx;
  Table registry, gap_by_name;
  VECTOR(Gap *) gaps;
} Survey;

static const char *gap_name(const Survey *survey, const NodeProto *node, int opset) {
  Context *cx = survey->cx;
  const char *name = quote_for_terminal(cx, or_empty(node->op_type));
  if (!is_default_domain(node->domain))
    return pool_format(cx, "%s.%s", quote_for_terminal(cx, node->domain), name);
  if (registry_find(&survey->registry, or_empty(node->op_type), NEWEST_OPSET))
    return pool_format(cx, "%s in opset %d", name, opset);
  return name;
}

static void record_gap(Survey *survey, const Step *step, int opset) {
  const char *name = gap_name(survey, step->proto, opset);
  Gap *gap = table_get(&survey->gap_by_name, name);
  if (!gap) {
    gap = NEW(survey->cx, Gap);
    *gap = (Gap){name, step};
    table_set(survey->cx, &survey->gap_by_name, name, gap);
    PUSH(survey->cx, &survey->gaps, gap);
  }
  gap->count++;
}

static void survey_model(Survey *survey, const Body *model) {
  VECTOR(const Body *) bodies = {0};
  PUSH(survey->cx, &bodies, model);
  for (int next = 0; next < bodies.count; next++) {
    const Body *body = bodies.items[next];
    for (int i = 0; i < body->steps.count; i++) {
      const Step *step = body->steps.items[i];
      if (!step->op && !step->function) record_gap(survey, step, body->opset);
      if (step->function && !step->function->is_surveyed) {
        step->function->is_surveyed = true;
        PUSH(survey->cx, &bodies, step->function->body);
      }
      for (size_t k = 0; k < step->proto->n_attribute; k++)
        if (step->subgraphs[k]) PUSH(survey->cx, &bodies, step->subgraphs[k]);
    }
  }
}

const char *unsupported_operators_text(Context *cx, const Body *model) {
  enum { MAX_PLACES = 12 }; // past it, bare names leave room for more of them
  Survey survey = {cx, registry_create(cx)};
  survey_model(&survey, model);
  Text text = text_new(cx);
  text_print(&text, "unsupported operator%s: ", survey.gaps.count == 1 ? "" : "s");
  for (int i = 0; i < survey.gaps.count; i++) {
    const Gap *gap = survey.gaps.items[i];
    text_print(&text, "%s%s", i ? ", " : "", gap->name);
    if (survey.gaps.count > MAX_PLACES) continue;
    text_print(&text, " (node '%.100s'", quote_for_terminal(cx, gap->first->name));
    if (gap->count > 1) text_print(&text, " and %d more", gap->count - 1);
    text_print(&text, ")");
  }
  text_print(&text, "; export the model with only the operators that `arenac ops` lists");
  return text_string(&text);
}
