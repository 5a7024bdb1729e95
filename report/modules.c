#include "report/modules.h"

#include "report/wording.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_DEPTH = 16 }; // what lies deeper is one module, so that a name of dots costs little

enum { SHOWN_PARTS = 5 };

typedef struct {
  Context *cx;
  Module *whole;
  Table by_name;
} Tree;

static Module *child_called(Tree *tree, Module *parent, const char *name) {
  Module *module = table_get(&tree->by_name, name);
  if (module) return module;
  module = NEW(tree->cx, Module);
  *module = (Module){name, parent};
  table_set(tree->cx, &tree->by_name, name, module);
  PUSH(tree->cx, &parent->children, module);
  return module;
}

static Module *module_called(Tree *tree, const char *name) {
  if (!name) return tree->whole;
  Module *module = table_get(&tree->by_name, name);
  if (module) return module;
  module = tree->whole;
  const char *dot = strchr(name, '.');
  for (int depth = 1; dot && depth < MOST_DEPTH; depth++, dot = strchr(dot + 1, '.'))
    module = child_called(tree, module, pool_format(tree->cx, "%.*s", (int)(dot - name), name));
  return child_called(tree, module, name);
}

static void list_in_order(Context *cx, Module *module, Modules *out) {
  PUSH(cx, out, module);
  for (int i = 0; i < module->children.count; i++)
    list_in_order(cx, module->children.items[i], out);
}

// Each belongs to the first step that reads it, as a constant does.
static void add_trained_weights(Tree *tree, const Plan *plan) {
  bool *counted = NEW_ARRAY(tree->cx, bool, plan->buffers.count);
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    for (int slot = 0; slot < step->input_count; slot++) {
      const Buffer *buffer = step->inputs[slot].buffer;
      if (!buffer || !buffer_is_trained(buffer) || counted[buffer->id]) continue;
      counted[buffer->id] = true;
      for (Module *m = module_called(tree, step_module(step)); m; m = m->parent)
        m->weight_bytes += buffer->size;
    }
  }
}

Modules modules_of_plan(const Plan *plan) {
  Context *cx = plan->graph->cx;
  Tree tree = {cx, NEW(cx, Module)};
  const int64_t *live = plan_live_bytes(plan);
  for (int i = 0; i < plan->steps.count; i++) {
    if (plan->steps.items[i]->kind != STEP_KERNEL) continue;
    for (Module *m = module_called(&tree, step_module(plan->steps.items[i])); m; m = m->parent)
      if (!m->step_count++ || live[i] > m->live_bytes) m->live_bytes = live[i], m->fullest_step = i;
  }
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (buffer->space == SPACE_IO) continue;
    for (Module *m = module_called(&tree, buffer->module); m; m = m->parent)
      if (buffer->kind == BUFFER_WEIGHT) m->weight_bytes += buffer->size;
  }
  add_trained_weights(&tree, plan);
  const Buffers peak = plan_live_buffers(plan, plan->peak_step);
  for (int i = 0; i < peak.count; i++)
    for (Module *m = module_called(&tree, peak.items[i]->module); m; m = m->parent)
      m->peak_bytes += peak.items[i]->size;
  Modules modules = {0};
  list_in_order(cx, tree.whole, &modules);
  return modules;
}

bool module_is_within(const char *name, const char *outer) {
  return name && starts_with(name, outer) && strchr(".", name[strlen(outer)]);
}

// A module, with its share of the weights or of the peak, whichever is greater.
typedef struct {
  Module *module;
  double share;
  int position;
} Part;
typedef VECTOR(Part) Parts;

static double fraction(int64_t part, int64_t whole) {
  return whole ? (double)part / (double)whole : 0;
}

// Such as a transformer's layers, which are better seen as one.
static bool is_many_alike(Modules modules) {
  int64_t least = INT64_MAX, most = 0;
  for (int i = 0; i < modules.count; i++) {
    least = min_i64(least, modules.items[i]->weight_bytes);
    most = max_i64(most, modules.items[i]->weight_bytes);
  }
  return modules.count > SHOWN_PARTS && most && most - least <= most / 16;
}

// A module that makes most of the steps only wraps the others, and gives way to its own parts.
static void collect_parts(Context *cx, const Module *outer, const Module *whole, Parts *out) {
  for (int i = 0; i < outer->children.count; i++) {
    Module *module = outer->children.items[i];
    const double weights = fraction(module->weight_bytes, whole->weight_bytes),
                 peak = fraction(module->peak_bytes, whole->peak_bytes);
    if (module->children.count && 3 * module->step_count > 2 * whole->step_count &&
        !is_many_alike(module->children))
      collect_parts(cx, module, whole, out);
    else
      PUSH(cx, out, (Part){module, weights > peak ? weights : peak, out->count});
  }
}

static int compare_shares(const void *left, const void *right) {
  const Part *a = left, *b = right;
  return a->share != b->share ? (a->share < b->share ? 1 : -1) : a->position - b->position;
}

Modules module_parts(Context *cx, const Module *whole) {
  Parts parts = {0};
  collect_parts(cx, whole, whole, &parts);
  if (parts.count) qsort(parts.items, (size_t)parts.count, sizeof(Part), compare_shares);
  Modules modules = {0};
  for (int i = 0; i < parts.count; i++) PUSH(cx, &modules, parts.items[i].module);
  return modules;
}

void module_print_parts(const Module *whole, const char *title, Text *out) {
  Context *cx = out->cx;
  const Modules parts = module_parts(cx, whole);
  if (!parts.count) return;
  text_print(out, "%s\n  %11s  %11s  %13s\n", title, "weights", "at the peak", "while it runs");
  Module rest = *whole;
  for (int i = 0; i < parts.count && i < SHOWN_PARTS; i++) {
    const Module *part = parts.items[i];
    text_print(out, "  %11s  %11s  %13s  %s\n", size_text(cx, part->weight_bytes),
               size_text(cx, part->peak_bytes), size_text(cx, part->live_bytes),
               short_name(cx, part->name));
    rest.weight_bytes -= part->weight_bytes;
    rest.peak_bytes -= part->peak_bytes;
  }
  if (rest.weight_bytes || rest.peak_bytes)
    text_print(out, "  %11s  %11s  %13s  the rest\n", size_text(cx, rest.weight_bytes),
               size_text(cx, rest.peak_bytes), "");
}
