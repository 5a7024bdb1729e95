// The text of `arenac plan`: one screen that says whether the model will fit, and what is in the
// way.
#include "report/summary.h"

#include "passes/fuse/fuse.h"
#include "report/advice.h"
#include "report/log.h"
#include "report/modules.h"
#include "report/phases.h"
#include "report/sizes.h"
#include "report/wording.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_BUFFERS = 6, SHOWN_CHAINS = 2 };

static void print_row(Text *out, const char *label, int64_t bytes, const char *comment) {
  text_print(out, "  %-20s %11s %13" PRId64 "%s%s\n", label, size_text(out->cx, bytes), bytes,
             *comment ? "  " : "", comment);
}

static const char *budget_text(Context *cx, int64_t budget) {
  if (budget == BUDGET_SMALLEST) return "the smallest budget";
  return pool_format(cx, "of a budget of %s", size_text(cx, budget));
}

static void print_totals(const Report *report, Text *out) {
  Context *cx = out->cx;
  const Plan *plan = report->plan;
  const Target *target = plan->target;
  bool is_cuda = target->device == DEVICE_CUDA;
  text_print(out, "%s on %s (%s", short_name(cx, report->model), device_name(target),
             target->arch ? target->arch : "any card");
  if (target->threads > 1) text_print(out, ", %d threads", target->threads);
  text_print(out, "): %s\n\nMemory to run it\n", counted(cx, plan->steps.count, "step"));
  print_row(out, "arena", plan->arena_bytes, "");
  int64_t streamed = plan->weight_bytes - plan->resident_bytes;
  const char *where = is_cuda ? "" : "mapped read-only from their file";
  if (streamed) where = pool_format(cx, "resident; %s more are streamed", size_text(cx, streamed));
  const bool trains = graph_trains(plan->graph);
  if (trains) {
    print_row(out, "trained weights", plan->trained_bytes, "with running statistics");
    print_row(out, "optimizer state", plan->optimizer_bytes, "");
  }
  print_row(out, trains ? "frozen weights" : "weights", plan->resident_bytes, where);
  const int64_t carried = graph_carried_bytes(plan->graph, NULL);
  if (carried)
    print_row(out, "state", carried,
              graph_grows(plan->graph) ? "at its capacity" : "from run to run");
  print_row(out, "inputs and outputs", plan->io_bytes - carried, "");
  const char *purpose =
      report->is_library ? "to mark the arena as in use" : "for the program itself";
  if (plan->row_window_bytes) purpose = "for the program itself, and a window onto its tables";
  if (plan->reserved_bytes)
    print_row(out, "set aside", plan->reserved_bytes,
              is_cuda ? "for libraries and rounding" : purpose);
  const char *beside =
      is_cuda ? "besides CUDA's context and libraries" : "besides the program itself";
  if (report->limits->limits_total)
    beside = pool_format(cx, "%s%s", budget_text(cx, report->limits->budget),
                         is_cuda ? ", besides CUDA's context" : "");
  print_row(out, "total", plan_total_bytes(plan), beside);
}

static const char *arena_verdict(Context *cx, const Plan *plan) {
  int64_t excess = plan->arena_bytes - plan->live_peak_bytes;
  if (!excess) return plan->optimal ? "optimal: it equals the live peak" : "equals the live peak";
  return pool_format(cx, "%s over the live peak%s", size_text(cx, excess),
                     plan->optimal ? ", and optimal: no layout is smaller"
                                   : ", in gaps or room lent to kernels");
}

// A training step's are told by category instead.
static void print_kinds(Buffers peak, Text *out) {
  static const char *const kinds[] = {[BUFFER_ACTIVATION] = "  activations",
                                      [BUFFER_STATE] = "  carried state",
                                      [BUFFER_WORKSPACE] = "  workspace",
                                      [BUFFER_STAGING] = "  streamed weights"};
  int64_t bytes[COUNT_OF(kinds)] = {0};
  for (int i = 0; i < peak.count; i++) bytes[peak.items[i]->kind] += peak.items[i]->size;
  for (int kind = 0; kind < COUNT_OF(kinds); kind++)
    if (bytes[kind]) print_row(out, kinds[kind], bytes[kind], "");
}

static void print_arena(const Plan *plan, Buffers peak, Text *out) {
  text_print(out, "\nThe arena\n");
  print_row(out, "all tensors", plan->total_tensor_bytes, "if no two shared any bytes");
  print_row(out, "live peak", plan->live_peak_bytes, "the most that is alive at one step");
  if (!graph_trains(plan->graph)) print_kinds(peak, out);
  print_row(out, "arena", plan->arena_bytes, arena_verdict(out->cx, plan));
}

static void print_savings(const Plan *plan, const Alternatives *alternatives, Text *out) {
  Context *cx = out->cx;
  Words parts = {0};
  for (Technique technique = 0; technique < TECHNIQUE_COUNT; technique++) {
    const Saving saving = alternatives_saving(alternatives, plan, technique);
    PUSH(cx, &parts,
         pool_format(cx, "%s %s%s", saving.name, saving.bytes < 0 ? "cost " : "",
                     saving.bytes ? size_text(cx, llabs(saving.bytes)) : "nothing"));
  }
  text_print(out, "Saved by each in turn, from an arena of %s with none of them:\n  %s\n",
             size_text(cx, alternatives->arena_before[0]), words_join(cx, parts, ", "));
}

// "float32[1,64,56,56]", with the buffer's kind unless it is an activation.
static const char *contents_text(Context *cx, const Buffer *buffer) {
  const char *kind = buffer_kind_name(buffer->kind);
  if (!buffer->value) return kind;
  const char *type = type_text(cx, buffer->value);
  return buffer->kind == BUFFER_ACTIVATION ? type : pool_format(cx, "%s %s", type, kind);
}

static void print_peak(const Plan *plan, Buffers peak, Text *out) {
  Context *cx = out->cx;
  const Step *step = plan->steps.items[plan->peak_step];
  text_print(out, "\nAlive at the peak, step %d: %s%s\n", plan->peak_step, step_label(cx, step),
             module_note(cx, node_name(step->node), step_module(step)));
  const int shown = peak.count > SHOWN_BUFFERS + 1 ? SHOWN_BUFFERS : peak.count;
  int64_t width = 0, rest = plan->live_peak_bytes;
  for (int i = 0; i < shown; i++)
    width = max_i64(width, (int64_t)strlen(contents_text(cx, peak.items[i])));
  for (int i = 0; i < shown; i++) {
    const Buffer *buffer = peak.items[i];
    text_print(out, "  %11s  %-*s  steps %-7s  %s%s\n", size_text(cx, buffer->size), (int)width,
               contents_text(cx, buffer), pool_format(cx, "%d-%d", buffer->first, buffer->last),
               short_name(cx, buffer->name), module_note(cx, buffer->name, buffer->module));
    rest -= buffer->size;
  }
  if (rest) text_print(out, "  %11s  in %d more\n", size_text(cx, rest), peak.count - shown);
}

// "batchnorm 53, epilogue 49"
static const char *counts_by_rule(const Graph *graph, RemarkKind kind) {
  Context *cx = graph->cx;
  Words counts = {0};
  for (const char *const *rule = fuse_rule_names(cx); *rule; rule++) {
    const int64_t count = remarks_count(graph, kind, *rule);
    if (count) PUSH(cx, &counts, pool_format(cx, "%s %" PRId64, *rule, count));
  }
  return counts.count ? words_join(cx, counts, ", ") : "none";
}

static void print_fusions(const Graph *graph, Text *out) {
  const Remarks misses = near_misses(graph);
  const int steps = total_miss_cost(misses).steps;
  text_print(out, "\nFusions: %s\n", counts_by_rule(graph, REMARK_DONE));
  text_print(out, "Near misses: %s", counts_by_rule(graph, REMARK_MISSED));
  if (misses.count)
    text_print(out, ", at a cost of %s; --why RULE explains each",
               steps ? counted(out->cx, steps, "step") : "no steps");
  text_print(out, "\n");
}

static void print_tiling(const Graph *graph, Text *out) {
  int chains = 0;
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *remark = graph->remarks.items[i];
    if (remark->kind != REMARK_DONE || strcmp(remark->rule, "tile") != 0) continue;
    if (chains++ < SHOWN_CHAINS)
      text_print(out, "Tiled: %s\n", quote_for_terminal(out->cx, remark->text));
  }
  if (chains > SHOWN_CHAINS)
    text_print(out, "Tiled: %d more, which -v lists\n", chains - SHOWN_CHAINS);
}

void summary_print(const Report *report, Text *out) {
  const Plan *plan = report->plan;
  const Buffers peak = plan_live_buffers(plan, plan->peak_step);
  print_totals(report, out);
  if (peak.count) {
    print_arena(plan, peak, out);
    if (report->alternatives.knows_savings) print_savings(plan, &report->alternatives, out);
    phases_print(plan, out);
    print_peak(plan, peak, out);
  }
  sizes_print(report, out);
  module_print_parts(modules_of_plan(plan).items[0], "\nBy module", out);
  print_fusions(plan->graph, out);
  print_tiling(plan->graph, out);
  if (peak.count) text_print(out, "To use less, try %s.\n", advice_for_less_memory(report));
}
