// The refusal of a model for the operators that arenac lacks. It names them all at once, so that
// the user need not meet them one by one.
#include "frontend/body.h"

#include <string.h>

// The nodes of one missing operator.
typedef struct {
  const char *name;
  const OnnxNode *first;
  int count;
} Gap;

typedef struct {
  Context *cx;
  Table registry, gap_by_name;
  VECTOR(Gap *) gaps;
} Survey;

static const char *gap_name(const Survey *survey, const OnnxNode *node) {
  Context *cx = survey->cx;
  const Domain *domain = node->domain;
  const char *type = or_empty(node->proto->op_type);
  const char *name = quote_for_terminal(cx, qualified_name(cx, node->proto->domain, type));
  if (domain && registry_find(cx, &survey->registry, domain, type, domain->newest_opset))
    return pool_format(cx, "%s in opset %d", name, node->opset);
  return name;
}

static void record_gap(Survey *survey, const OnnxNode *node) {
  const char *name = gap_name(survey, node);
  Gap *gap = table_get(&survey->gap_by_name, name);
  if (!gap) {
    gap = NEW(survey->cx, Gap);
    *gap = (Gap){name, node};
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
    for (int i = 0; i < body->nodes.count; i++) {
      const OnnxNode *node = body->nodes.items[i];
      if (!node->op && !node->function) record_gap(survey, node);
      if (node->function && !node->function->is_surveyed) {
        node->function->is_surveyed = true;
        PUSH(survey->cx, &bodies, node->function->body);
      }
      for (size_t k = 0; k < node->proto->n_attribute; k++)
        if (node->subgraphs[k]) PUSH(survey->cx, &bodies, node->subgraphs[k]);
    }
  }
}

// What is known of why a file holds such a node, or NULL.
static const char *advice_for(Context *cx, const OnnxNode *node) {
  static const char calls_pytorch[] =
      "ATen stands for a call into PyTorch, which only PyTorch can run: export with "
      "operator_export_type left at its default";
  static const char needs_tensors[] = "strings and maps are not supported; " STRINGS_ADVICE;
  static const struct {
    const char *name, *advice;
  } known[] = {
      {"ATen", calls_pytorch},           {"CastMap", needs_tensors},
      {"CategoryMapper", needs_tensors}, {"DictVectorizer", needs_tensors},
      {"Tokenizer", needs_tensors},      {"StringNormalizer", needs_tensors},
  };
  for (int i = 0; i < COUNT_OF(known); i++)
    if (strcmp(or_empty(node->proto->op_type), known[i].name) == 0) return known[i].advice;
  return old_opset_advice(cx, node);
}

const char *unsupported_operators_text(Context *cx, const Body *model) {
  enum { MAX_PLACES = 12 }; // past it, bare names leave room for more of them
  Survey survey = {cx, registry_create(cx)};
  survey_model(&survey, model);
  Text text = text_new(cx);
  const char *advice = NULL;
  text_print(&text, "unsupported operator%s: ", survey.gaps.count == 1 ? "" : "s");
  for (int i = 0; i < survey.gaps.count; i++) {
    const Gap *gap = survey.gaps.items[i];
    if (!advice) advice = advice_for(cx, gap->first);
    text_print(&text, "%s%s", i ? ", " : "", gap->name);
    if (survey.gaps.count > MAX_PLACES) continue;
    text_print(&text, " (node '%.100s'", quote_for_terminal(cx, gap->first->name));
    if (gap->count > 1) text_print(&text, " and %d more", gap->count - 1);
    text_print(&text, ")");
  }
  text_print(&text, "; export the model with only the operators that `arenac ops` lists");
  if (advice) text_print(&text, "; %s", advice);
  return text_string(&text);
}
