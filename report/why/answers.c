#include "report/why/answers.h"

#include "passes/fuse/fuse.h"
#include "report/log.h"
#include "report/why/phrases.h"

#include <inttypes.h>
#include <string.h>

// Nodes

static const char *why_no_step(const Plan *plan, const Origin *origin, bool makes_constants) {
  const Nodes nodes = graph_nodes(plan->graph);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    if (!node->outputs.count || node->regions[0] || !node_does_work_of(node, origin)) continue;
    return value_lender(node_output(node, 0)) ? "it is a view, which only changes strides"
                                              : "its inputs are made where it needs them";
  }
  return makes_constants ? "it is computed while compiling" : "nothing of it is left to run";
}

void answer_node(const Plan *plan, Subjects all, const Subject *node, Text *out) {
  Context *cx = out->cx;
  text_print(out, "%s\n", origin_text(cx, node->origin));
  bool makes_constants = false;
  for (int i = 0; i < all.count; i++) {
    const Subject *tensor = all.items[i];
    if (tensor->kind != SUBJECT_TENSOR || tensor->origin != node->origin || !tensor->value)
      continue;
    print_field(out, "makes", "%s: %s", quote_for_terminal(cx, tensor->name),
                value_text(cx, tensor->value));
    makes_constants = tensor->value->constant;
  }
  const Steps steps = steps_doing_one(plan, node->origin);
  if (!steps.count)
    print_field(out, "runs in", "no step: %s", why_no_step(plan, node->origin, makes_constants));
  else
    print_field(out, "runs in", "%s", steps_text(cx, steps));
  Words kernels = {0};
  for (int i = 0; i < steps.count; i++)
    if (steps.items[i]->kind == STEP_KERNEL) PUSH(cx, &kernels, steps.items[i]->kernel->name);
  if (kernels.count) print_field(out, "kernel", "%s", names_text(cx, kernels));
  print_remarks_about(plan->graph, (Words){(const char *[]){node->name}, 1}, out);
}

// Modules

static void print_largest_buffers(const Plan *plan, const Module *module, Text *out) {
  const Buffer *largest[2] = {0}; // in the arena, and among the weights
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (buffer->space == SPACE_IO || !buffer->value || buffer->kind == BUFFER_STAGING) continue;
    const Buffer **best = &largest[buffer->space == SPACE_WEIGHTS];
    if (module_is_within(buffer->module, module->name) && (!*best || buffer->size > (*best)->size))
      *best = buffer;
  }
  for (int i = 0; i < COUNT_OF(largest); i++)
    if (largest[i])
      print_field(out, "largest", "%s %s: %s", i ? "weight" : "buffer",
                  quote_for_terminal(out->cx, largest[i]->name),
                  value_text(out->cx, largest[i]->value));
}

void answer_module(const Plan *plan, Subjects all, const Module *module, Text *out) {
  Context *cx = out->cx;
  Words nodes = {0};
  for (int i = 0; i < all.count; i++)
    if (all.items[i]->kind == SUBJECT_NODE &&
        module_is_within(all.items[i]->origin->module, module->name))
      PUSH(cx, &nodes, all.items[i]->name);
  text_print(out, "%s: a module of %s\n", quote_for_terminal(cx, module->name),
             counted(cx, nodes.count, "node"));
  if (module->step_count)
    print_field(out, "runs in", "%s, with at most %s alive, at step %d",
                counted(cx, module->step_count, "step"), size_text(cx, module->live_bytes),
                module->fullest_step);
  else
    print_field(out, "runs in", "no step of its own");
  print_field(out, "weights", "%s", size_text(cx, module->weight_bytes));
  print_field(out, "at the peak", "%s of the %s alive at step %d",
              size_text(cx, module->peak_bytes), size_text(cx, plan->live_peak_bytes),
              plan->peak_step);
  print_largest_buffers(plan, module, out);
  print_remarks_about(plan->graph, nodes, out);
  module_print_parts(module, "  Its parts", out);
}

// Buffers

static const char *buffer_purpose(BufferKind kind) {
  switch (kind) {
  case BUFFER_STATE: return "a buffer of carried state";
  case BUFFER_WORKSPACE: return "a kernel's workspace";
  case BUFFER_SPARE: return "free room lent to a kernel";
  case BUFFER_STAGING: return "the window of a streamed weight";
  case BUFFER_WEIGHT: return "a weight";
  default: return "a buffer";
  }
}

void answer_buffer(const Plan *plan, const Buffer *buffer, Text *out) {
  Context *cx = out->cx;
  text_print(out, "%s: %s, %s\n", quote_for_terminal(cx, buffer->name),
             buffer_purpose(buffer->kind), size_text(cx, buffer->size));
  if (buffer->value) print_field(out, "made for", "%s", value_text(cx, buffer->value));
  if (buffer->tensors.count)
    print_field(out, "holds", "all or part of %s", names_text(cx, buffer_tensor_names(cx, buffer)));
  print_field(out, "stored", "at offset %" PRId64 " of the %s%s", buffer->offset,
              space_name(buffer->space), buffer->streamed ? ", and streamed" : "");
  if (buffer->space == SPACE_ARENA) {
    const bool is_at_peak = buffer->first <= plan->peak_step && plan->peak_step <= buffer->last;
    print_field(out, "alive", "%s; the peak is %sat step %d",
                span_text(cx, buffer->first, buffer->last), is_at_peak ? "among them, " : "",
                plan->peak_step);
  }
  const Steps steps = steps_touching(plan, buffer);
  if (steps.count) print_field(out, "first use", "%s", step_text(cx, steps.items[0]));
  if (steps.count > 1)
    print_field(out, "last use", "%s", step_text(cx, steps.items[steps.count - 1]));
}

// Rules

static Remarks remarks_of(const Graph *graph, RemarkKind kind, const char *rule) {
  Remarks remarks = {0};
  for (int i = 0; i < graph->remarks.count; i++)
    if (graph->remarks.items[i]->kind == kind && !strcmp(graph->remarks.items[i]->rule, rule))
      PUSH(graph->cx, &remarks, graph->remarks.items[i]);
  return remarks;
}

void answer_rule(const Graph *graph, const char *rule, Text *out) {
  Context *cx = out->cx;
  const char *title = fuse_rule_title(rule);
  if (title)
    text_print(out, "%s: the rule that %s\n", rule, title);
  else
    text_print(out, "%s: a pass of the planner\n", rule);
  if (!context_enabled(cx, rule)) {
    print_field(out, "disabled", "by --disable %s", rule);
    return;
  }
  const Remarks done = remarks_of(graph, REMARK_DONE, rule);
  const Remarks missed = remarks_of(graph, REMARK_MISSED, rule);
  const char *cost = miss_cost_text(cx, total_miss_cost(missed));
  print_field(out, "applied", "%s", counted(cx, remarks_count(graph, REMARK_DONE, rule), "time"));
  log_print_remarks(done, "    ", true, out);
  print_field(out, "missed", "%s%s%s", counted(cx, missed.count, "time"),
              cost ? ", at a cost of " : "", cost ? cost : "");
  log_print_remarks(missed, "    ", false, out);
}
