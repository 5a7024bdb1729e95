#include "report/why/subjects.h"

#include "ir/remark.h"
#include "passes/fuse/fuse.h"

#include <string.h>
#include <strings.h>

typedef struct {
  Context *cx;
  Subjects all;
  Table origins, node_names, tensors;
} Lister;

static Subject *add(Lister *l, Subject subject) {
  Subject *added = pool_copy(l->cx, &subject, 1, sizeof subject);
  PUSH(l->cx, &l->all, added);
  return added;
}

const Origin *maker_of(const Value *imported) {
  const Node *producer = imported->producer;
  return producer && producer->origins.count ? producer->origins.items[0] : NULL;
}

static void add_rules(Lister *l, const Graph *planned) {
  Words rules = {0};
  words_add(l->cx, &rules, fuse_rule_names(l->cx));
  ADD_WORDS(l->cx, &rules, "layout", "tile", "recompute", "stream", "reuse"); // they remark too
  for (int i = 0; i < planned->remarks.count; i++)
    if (words_find(rules, planned->remarks.items[i]->rule) < 0)
      PUSH(l->cx, &rules, planned->remarks.items[i]->rule);
  for (int i = 0; i < rules.count; i++) add(l, (Subject){SUBJECT_RULE, rules.items[i]});
}

// By identity, since ONNX nodes need not have different names.
static void add_node(Lister *l, const Origin *origin) {
  const char *key = pool_format(l->cx, "%p", (const void *)origin);
  if (table_get(&l->origins, key)) return;
  Subject *node = add(l, (Subject){SUBJECT_NODE, origin->name, origin});
  table_set(l->cx, &l->origins, key, node);
  table_set(l->cx, &l->node_names, origin->name, node);
}

static void note_values(const Value **by_id, Values values) {
  for (int i = 0; i < values.count; i++)
    if (values.items[i]) by_id[values.items[i]->id] = values.items[i];
}

// A loop's body may be imported several times on trial, so a later tensor of a name replaces an
// earlier one that is not in the graph. The two branches of an If may each keep theirs.
static void add_tensor(Lister *l, const FileTensor *tensor, const Value *const *imported) {
  const Value *needed = tensor->value ? imported[tensor->value->id] : NULL;
  const Subject subject = {SUBJECT_TENSOR, tensor->name, tensor->maker,
                           needed ? needed : tensor->value, needed != NULL};
  Subject *earlier = table_get(&l->tensors, tensor->name);
  if (earlier && !earlier->is_needed)
    *earlier = subject;
  else if (!earlier || (needed && needed != earlier->value))
    table_set(l->cx, &l->tensors, tensor->name, add(l, subject));
}

static void add_nodes_and_tensors(Lister *l, Graph *imported) {
  const Value **by_id = NEW_ARRAY(l->cx, const Value *, imported->value_count);
  const Nodes nodes = graph_nodes(imported);
  note_values(by_id, imported->body->parameters);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    for (int k = 0; k < node->origins.count; k++) add_node(l, node->origins.items[k]);
    note_values(by_id, node->inputs);
    note_values(by_id, node->outputs);
    if (node->regions[0]) note_values(by_id, node->regions[0]->parameters);
  }
  for (int i = 0; i < imported->file_tensors.count; i++) {
    const FileTensor *tensor = &imported->file_tensors.items[i];
    add_tensor(l, tensor, by_id);
    if (tensor->maker && !table_get(&l->node_names, tensor->maker->name))
      add_node(l, tensor->maker); // nothing of it was left to run
  }
  for (int id = 0; id < imported->value_count; id++) { // a graph need not come from a file
    const Value *value = by_id[id];
    if (value && value->name && !table_get(&l->tensors, value->name))
      add_tensor(l, &(FileTensor){value->name, maker_of(value), value}, by_id);
  }
}

Subjects subjects_list(Graph *imported, const Plan *plan) {
  Lister l = {imported->cx};
  add_rules(&l, plan->graph);
  const Modules modules = modules_of_plan(plan);
  for (int i = 1; i < modules.count; i++)
    add(&l, (Subject){SUBJECT_MODULE, modules.items[i]->name, .module = modules.items[i]});
  add_nodes_and_tensors(&l, imported);
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (!table_get(&l.tensors, buffer->name))
      add(&l, (Subject){SUBJECT_BUFFER, buffer->name, .buffer = buffer});
  }
  return l.all;
}

Subjects subjects_called(Context *cx, Subjects all, const char *typed) {
  const bool may_be_escaped = strchr(typed, '\\');
  Subjects found = {0};
  for (int i = 0; i < all.count; i++) {
    const char *name = all.items[i]->name;
    if (!strcmp(name, typed) || (may_be_escaped && !strcmp(quote_for_terminal(cx, name), typed)))
      PUSH(cx, &found, all.items[i]);
  }
  return found;
}

static bool contains(const char *name, const char *part) {
  const size_t length = strlen(part);
  for (; *name; name++)
    if (!strncasecmp(name, part, length)) return true;
  return false;
}

// Most buffers are called after a node or a tensor, so they are listed only when nothing else is.
Subjects subjects_containing(Context *cx, Subjects all, const char *typed) {
  Subjects found = {0}, buffers = {0};
  for (int i = 0; i < all.count; i++)
    if (contains(all.items[i]->name, typed))
      PUSH(cx, all.items[i]->kind == SUBJECT_BUFFER ? &buffers : &found, all.items[i]);
  return found.count ? found : buffers;
}

static Words guess_among(Context *cx, Words candidates, const char *typed) {
  enum { MOST_GUESSES = 3 };
  Words guesses = {0};
  for (const char *guess;
       guesses.count < MOST_GUESSES && (guess = words_guess(candidates, typed));) {
    PUSH(cx, &guesses, guess);
    Words others = {0};
    for (int i = 0; i < candidates.count; i++)
      if (strcmp(candidates.items[i], guess) != 0) PUSH(cx, &others, candidates.items[i]);
    candidates = others;
  }
  return guesses;
}

// An exporter may have renamed the parameter fc.weight, but not the module fc.
static Words modules_owning(Context *cx, Subjects all, const char *typed) {
  const char *dot = strrchr(typed, '.');
  const char *owner = pool_format(cx, "%.*s", dot ? (int)(dot - typed) : 0, typed);
  Words found = {0};
  for (int i = 0; i < all.count; i++)
    if (all.items[i]->module && !strcmp(all.items[i]->name, owner)) PUSH(cx, &found, owner);
  return found;
}

Words subjects_guess(Context *cx, Subjects all, const char *typed) {
  Words names = {0}, parts = {0};
  for (int i = 0; i < all.count; i++) PUSH(cx, &names, all.items[i]->name);
  Words guesses = modules_owning(cx, all, typed);
  words_append(cx, &guesses, guess_among(cx, names, typed));
  if (guesses.count) return guesses;
  for (int i = 0; i < names.count; i++)
    for (const char *at = names.items[i]; *(at += strspn(at, "/.")); at += strcspn(at, "/."))
      PUSH(cx, &parts, pool_format(cx, "%.*s", (int)strcspn(at, "/."), at));
  return guess_among(cx, parts, typed);
}
