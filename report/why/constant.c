// Where a constant ends up. Folding, packing and streaming make new weights of it, and each of
// their buffers lists the initializers that it came from.
#include "report/why/answers.h"

#include "report/why/phrases.h"

#include <string.h>

static bool lists(const Buffer *buffer, const char *name) {
  for (int i = 0; i < buffer->tensors.count && name; i++)
    if (!strcmp(buffer->tensors.items[i].name, name)) return true;
  return false;
}

static bool *buffers_read_by(const Plan *plan, Steps steps) {
  bool *is_read = NEW_ARRAY(plan->graph->cx, bool, plan->buffers.count);
  for (int i = 0; i < steps.count; i++) {
    const Step *step = steps.items[i];
    for (int slot = 0; slot < step->input_count; slot++)
      if (step->inputs[slot].buffer) is_read[step->inputs[slot].buffer->id] = true;
  }
  return is_read;
}

// One that was itself computed from initializers is in whatever its readers read of those. Windows
// are included.
static Buffers buffers_holding(const Plan *plan, const Value *constant, Steps readers) {
  const char *source = constant->lineage ? constant->lineage->tensors.items[0] : NULL;
  const bool *is_read = buffers_read_by(plan, readers);
  Buffers found = {0};
  for (int i = 0; i < plan->buffers.count; i++) {
    Buffer *buffer = plan->buffers.items[i];
    if (buffer->kind != BUFFER_WEIGHT && buffer->kind != BUFFER_STAGING) continue;
    if (lists(buffer, constant->name) ||
        (lists(buffer, source) && (is_read[i] || buffer->streamed)))
      PUSH(plan->graph->cx, &found, buffer);
  }
  return found;
}

static void print_weights(const Report *report, Buffers buffers, Text *out) {
  Context *cx = out->cx;
  Words names = {0};
  int64_t bytes = 0, streamed = 0, widest_window = 0;
  bool is_packed = false;
  for (int i = 0; i < buffers.count; i++) {
    const Buffer *buffer = buffers.items[i];
    if (buffer->kind == BUFFER_STAGING) {
      widest_window = max_i64(widest_window, buffer->size);
      continue;
    }
    PUSH(cx, &names, buffer->name);
    bytes += buffer->size;
    streamed += buffer->streamed ? buffer->size : 0;
    is_packed |= buffer->packer != NULL;
  }
  print_field(out, "stored", "in %s among the weights, as %s%s", size_text(cx, bytes),
              names_text(cx, names), is_packed ? ", packed for its kernel" : "");
  if (streamed) {
    print_field(out, "streamed", "%s of it, %s", size_text(cx, streamed),
                widest_window ? pool_format(cx, "through windows of at most %s in the arena",
                                            size_text(cx, widest_window))
                              : "by the rows that are asked for");
    return;
  }
  print_field(out, "alive", "through the whole run, outside the arena");
  if (report->limits->limits_total && report->limits->budget == BUDGET_SMALLEST) return;
  print_field(out, "to free it", "%s streams the weights that do not fit",
              report->limits->limits_total ? "a smaller --budget" : "--budget SIZE");
}

void answer_constant(const Report *report, const Value *constant, Origins readers, Text *out) {
  Context *cx = out->cx;
  const Lineage *lineage = constant->lineage;
  if (lineage)
    print_field(out, "computed", "while compiling, from %s",
                names_text(cx, (Words){lineage->tensors.items, lineage->tensors.count}));
  const Steps steps = steps_doing(report->plan, readers);
  const Buffers buffers = buffers_holding(report->plan, constant, steps);
  if (buffers.count)
    print_weights(report, buffers, out);
  else if (steps.count)
    print_field(out, "stored", "nowhere by itself: it is built into %s", steps_text(cx, steps));
  else
    print_field(out, "stored", "nowhere by itself: what needs it is settled while compiling");
}
