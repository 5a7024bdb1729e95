// The reports of `arenac plan`. They read the Plan and decide nothing.
#include "report/plan_report.h"

#include "base/files.h"
#include "ir/remark.h"
#include "passes/fuse/fuse.h"
#include "report/explain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { JSON_FORMAT = 1, SHOWN_BUFFERS = 6, SHOWN_CHAINS = 2, SHOWN_NAME_BYTES = 64 };

static const int64_t WORTH_STREAMING = 8 << 20; // the program itself takes a few MiB

// The arena's buffers at the step where the most bytes are alive.
typedef struct {
  VECTOR(const Buffer *) buffers; // largest first
  int64_t bytes[BUFFER_WEIGHT];   // by kind
} Peak;

static const char *size_text(Context *cx, int64_t bytes) {
  static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return pool_format(cx, "%" PRId64 " B", bytes);
  int unit = (int)min_i64((63 - __builtin_clzll((uint64_t)bytes)) / 10, COUNT_OF(units));
  return pool_format(cx, "%.2f %s", (double)bytes / (double)((int64_t)1 << (10 * unit)),
                     units[unit - 1]);
}

static const char *short_name(Context *cx, const char *name) {
  name = quote_for_terminal(cx, name);
  if (strlen(name) <= SHOWN_NAME_BYTES) return name;
  int length = SHOWN_NAME_BYTES;
  while (length && (name[length] & 0xc0) == 0x80) length--; // not inside a UTF-8 character
  return pool_format(cx, "%.*s...", length, name);
}

static void print_row(Text *out, const char *label, int64_t bytes, const char *comment) {
  text_print(out, "  %-20s %11s %13" PRId64 "%s%s\n", label, size_text(out->cx, bytes), bytes,
             *comment ? "  " : "", comment);
}

static int compare_largest_first(const void *a, const void *b) {
  const Buffer *x = *(const Buffer *const *)a, *y = *(const Buffer *const *)b;
  return x->size != y->size ? (x->size < y->size ? 1 : -1) : x->id - y->id;
}

static Peak find_peak(const Plan *plan) {
  Peak peak = {0};
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (buffer->space != SPACE_ARENA || buffer->kind == BUFFER_SPARE ||
        buffer->first > plan->peak_step || buffer->last < plan->peak_step)
      continue;
    PUSH(plan->graph->cx, &peak.buffers, buffer);
    peak.bytes[buffer->kind] += buffer->size;
  }
  if (peak.buffers.count)
    qsort((void *)peak.buffers.items, (size_t)peak.buffers.count, sizeof(const Buffer *),
          compare_largest_first);
  return peak;
}

static const char *device_name(const Target *target) {
  return target->device == DEVICE_CUDA ? "cuda" : "cpu";
}

static void print_totals(const Plan *plan, const Options *options, Text *out) {
  Context *cx = out->cx;
  const Target *target = plan->target;
  bool is_cuda = target->device == DEVICE_CUDA;
  text_print(out, "%s on %s (%s", short_name(cx, path_name(options->input)), device_name(target),
             target->arch ? target->arch : "any card");
  if (target->threads > 1) text_print(out, ", %d threads", target->threads);
  text_print(out, "): %d step%s\n\nMemory to run it\n", plan->steps.count,
             plan->steps.count == 1 ? "" : "s");
  print_row(out, "arena", plan->arena_bytes, "");
  int64_t streamed = plan->weight_bytes - plan->resident_bytes;
  const char *where = is_cuda ? "" : "mapped read-only from their file";
  if (streamed) where = pool_format(cx, "resident; %s more are streamed", size_text(cx, streamed));
  print_row(out, "weights", plan->resident_bytes, where);
  print_row(out, "inputs and outputs", plan->io_bytes, "");
  if (plan->reserved_bytes)
    print_row(out, "set aside", plan->reserved_bytes,
              is_cuda ? "for libraries and rounding" : "for the program itself");
  const char *beside =
      is_cuda ? "besides CUDA's context and libraries" : "besides the program itself";
  if (options->pipeline.limits_total)
    beside = pool_format(cx, "of a budget of %s%s", size_text(cx, options->pipeline.budget),
                         is_cuda ? ", besides CUDA's context" : "");
  print_row(out, "total",
            plan->arena_bytes + plan->resident_bytes + plan->io_bytes + plan->reserved_bytes,
            beside);
}

static const char *arena_verdict(Context *cx, const Plan *plan) {
  int64_t excess = plan->arena_bytes - plan->live_peak_bytes;
  if (!excess) return plan->optimal ? "optimal: it equals the live peak" : "equals the live peak";
  return pool_format(cx, "%s over the live peak%s", size_text(cx, excess),
                     plan->optimal ? ", and optimal: no layout is smaller"
                                   : ", in gaps or room lent to kernels");
}

static void print_arena(const Plan *plan, const Peak *peak, Text *out) {
  static const char *const kinds[] = {[BUFFER_ACTIVATION] = "  activations",
                                      [BUFFER_STATE] = "  carried state",
                                      [BUFFER_WORKSPACE] = "  workspace",
                                      [BUFFER_WINDOW] = "  streamed weights"};
  text_print(out, "\nThe arena\n");
  print_row(out, "all tensors", plan->total_tensor_bytes, "if no two shared any bytes");
  print_row(out, "live peak", plan->live_peak_bytes, "the most that is alive at one step");
  for (int kind = 0; kind < COUNT_OF(kinds); kind++)
    if (peak->bytes[kind]) print_row(out, kinds[kind], peak->bytes[kind], "");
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

static void print_peak(const Plan *plan, const Peak *peak, Text *out) {
  Context *cx = out->cx;
  text_print(out, "\nAlive at the peak, step %d: %s\n", plan->peak_step,
             short_name(cx, step_title(cx, plan->steps.items[plan->peak_step])));
  int64_t rest = 0;
  for (int i = 0; i < peak->buffers.count; i++) {
    const Buffer *buffer = peak->buffers.items[i];
    if (i >= SHOWN_BUFFERS)
      rest += buffer->size;
    else
      text_print(out, "  %11s  %-10s  steps %-9s  %s\n", size_text(cx, buffer->size),
                 buffer_kind_name(buffer->kind),
                 pool_format(cx, "%d-%d", buffer->first, buffer->last),
                 short_name(cx, buffer->name));
  }
  if (rest)
    text_print(out, "  %11s  in %d more\n", size_text(cx, rest),
               peak->buffers.count - SHOWN_BUFFERS);
}

static void print_fusions(const Graph *graph, Text *out) {
  Context *cx = out->cx;
  Words counts = {0};
  for (const char *const *rule = fuse_rule_names(cx); *rule; rule++) {
    int64_t count = explain_count(graph, *rule);
    if (count) PUSH(cx, &counts, pool_format(cx, "%s %" PRId64, *rule, count));
  }
  text_print(out, "\nFusions: %s\n", counts.count ? words_join(cx, counts, ", ") : "none");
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

// The first input that holds a batch of more than one, or NULL.
static const Value *batched_input(const Graph *graph, const Options *options) {
  const ImportOptions *pins = &options->import;
  if (!pins->dims.count && !pins->shapes.count) return NULL; // its shape may not be free to change
  for (int i = 0; i < graph->body->parameters.count; i++) {
    const Value *input = graph->body->parameters.items[i];
    if (input->shape.rank > 1 && input->shape.dims[0] > 1) return input;
  }
  return NULL;
}

static const char *advice(const Plan *plan, const Peak *peak, const Options *options) {
  Context *cx = plan->graph->cx;
  const Target *target = plan->target;
  const Value *batched = batched_input(plan->graph, options);
  if (options->pipeline.extra_workspace) return "--workspace min, which gives up speed for memory";
  if (!context_enabled(cx, "reuse")) return "without --disable reuse, so that tensors share bytes";
  const PipelineOptions *limits = &options->pipeline;
  if (!limits->limits_total && plan->weight_bytes > max_i64(4 * plan->arena_bytes, WORTH_STREAMING))
    return "--budget SIZE, which streams the weights that do not fit";
  if (!limits->limits_total && !limits->limits_arena && context_enabled(cx, "tile"))
    return "--max-arena SIZE or min; --tradeoff lists the sizes and what they cost";
  if (target->threads > 1 && peak->bytes[BUFFER_WORKSPACE])
    return "fewer --threads: each has a workspace of its own";
  if (batched)
    return pool_format(cx, "a leading dimension of less than %" PRId64 " for %s",
                       batched->shape.dims[0], short_name(cx, value_name(batched)));
  const Buffer *largest = NULL;
  for (int i = peak->buffers.count - 1; i >= 0; i--)
    if (peak->buffers.items[i]->kind <= BUFFER_STATE) largest = peak->buffers.items[i];
  if (!largest) return "-v, which lists what fused and what nearly did";
  return pool_format(cx, "--why '%s', to see why the largest tensor there is kept",
                     quote_for_terminal(cx, largest->name));
}

const char *plan_report_advice(const Plan *plan, const Options *options) {
  Peak peak = find_peak(plan);
  return peak.buffers.count ? advice(plan, &peak, options) : NULL;
}

void plan_report_text(const Plan *plan, const Alternatives *alternatives, const Options *options,
                      Text *out) {
  Peak peak = find_peak(plan);
  print_totals(plan, options, out);
  if (peak.buffers.count) {
    print_arena(plan, &peak, out);
    if (alternatives->knows_savings) print_savings(plan, alternatives, out);
    print_peak(plan, &peak, out);
  }
  print_fusions(plan->graph, out);
  print_tiling(plan->graph, out);
  if (peak.buffers.count) text_print(out, "To use less, try %s.\n", advice(plan, &peak, options));
}

static void print_buffers_json(const Plan *plan, Text *out) {
  const char *separator = "\n";
  text_print(out, " \"buffers\": [");
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (buffer->space != SPACE_ARENA) continue;
    text_print(out,
               "%s  {\"name\": %s, \"kind\": \"%s\", \"size\": %" PRId64 ", \"offset\": %" PRId64
               ", \"first\": %d, \"last\": %d}",
               separator, quote_for_json(out->cx, buffer->name), buffer_kind_name(buffer->kind),
               buffer->size, buffer->offset, buffer->first, buffer->last);
    separator = ",\n";
  }
  text_print(out, "]");
}

static void print_steps_json(const Plan *plan, Text *out) {
  Context *cx = out->cx;
  text_print(out, " \"steps\": [");
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    text_print(out, "%s  {\"name\": %s, \"kernel\": %s}", i ? ",\n" : "\n",
               quote_for_json(cx, step_title(cx, step)),
               step->kind == STEP_KERNEL ? quote_for_json(cx, step->kernel->name) : "null");
  }
  text_print(out, "]");
}

void plan_report_json(const Plan *plan, Text *out) {
  const Target *target = plan->target;
  text_print(out, "{\"format\": %d, \"target\": \"%s\", \"arch\": %s, \"threads\": %d,\n",
             JSON_FORMAT, device_name(target),
             target->arch ? quote_for_json(out->cx, target->arch) : "null", target->threads);
  text_print(out, " \"arena_bytes\": %" PRId64 ", \"live_peak_bytes\": %" PRId64, plan->arena_bytes,
             plan->live_peak_bytes);
  text_print(out, ", \"peak_step\": %d, \"optimal\": %s,\n", plan->peak_step,
             plan->optimal ? "true" : "false");
  text_print(out, " \"total_tensor_bytes\": %" PRId64 ", \"weight_bytes\": %" PRId64,
             plan->total_tensor_bytes, plan->weight_bytes);
  text_print(out, ", \"io_bytes\": %" PRId64 ",\n", plan->io_bytes);
  text_print(out, " \"resident_weight_bytes\": %" PRId64 ", \"reserved_bytes\": %" PRId64,
             plan->resident_bytes, plan->reserved_bytes);
  text_print(out, ", \"estimated_ns\": %.0f,\n \"fusions\": ", plan->estimated_ns);
  explain_counts_json(plan->graph, out);
  text_print(out, ",\n");
  print_steps_json(plan, out);
  text_print(out, ",\n");
  print_buffers_json(plan, out);
  text_print(out, "}\n");
}

static void print_tradeoffs_json(Tradeoffs tradeoffs, Text *out) {
  text_print(out, "{\"format\": %d, \"tradeoffs\": [", JSON_FORMAT);
  for (int i = 0; i < tradeoffs.count; i++) {
    const Tradeoff *plan = &tradeoffs.items[i];
    text_print(out,
               "%s  {\"arena_bytes\": %" PRId64 ", \"estimated_ns\": %.0f, \"tiled_chains\": %d, "
               "\"recomputes\": %s, \"default\": %s}",
               i ? ",\n" : "\n", plan->arena_bytes, plan->estimated_ns, plan->tiled_chains,
               plan->recomputes ? "true" : "false", plan->is_default ? "true" : "false");
  }
  text_print(out, "]}\n");
}

void plan_report_tradeoffs(Tradeoffs tradeoffs, bool as_json, Text *out) {
  if (as_json) {
    print_tradeoffs_json(tradeoffs, out);
    return;
  }
  text_print(out, "%11s %13s %15s %13s\n", "arena", "--max-arena", "estimated time",
             "tiled chains");
  for (int i = 0; i < tradeoffs.count; i++) {
    const Tradeoff *plan = &tradeoffs.items[i];
    double usual_ns = tradeoffs.items[0].estimated_ns;
    text_print(out, "%11s %13" PRId64 " %14.2fx %13d%s%s\n", size_text(out->cx, plan->arena_bytes),
               plan->arena_bytes, usual_ns > 0 ? plan->estimated_ns / usual_ns : 1,
               plan->tiled_chains, plan->is_default ? "  the default" : "",
               plan->recomputes ? "  recomputes" : "");
  }
}
