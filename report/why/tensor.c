// The answer for a tensor says who makes and reads it, and then takes one of these ways:
//
//   answer_constant  a weight, or what was computed from weights while compiling
//   print_whole      it lies in a buffer: where, for how long, and which reader keeps it there
//   print_bands      tiling makes it a band at a time
//
// Any other is computed on the way to something else, or not at all. For one in the arena,
// answer_relief then adds its part in the peak, and what would free it.
#include "report/why/answers.h"

#include "report/why/phrases.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
  Context *cx;
  const Inquiry *inquiry;
  const Plan *plan;
  const Value *value; // as imported
  const Origin *maker;
  Origins readers;
  Text *out;
} Answer;

// In the model

// A folded view of a constant has the same bytes.
static bool is_read_as(const Value *input, const Value *tensor) {
  if (!input || input == tensor) return input;
  return input->constant && tensor->constant && input->constant->data == tensor->constant->data;
}

static Origins readers_of(Graph *imported, const Value *tensor) {
  Context *cx = imported->cx;
  const Nodes nodes = graph_nodes(imported);
  Origins readers = {0};
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    if (node_is_yield(node) || !node->origins.count) continue;
    const Origin *origin = node->origins.items[0];
    for (int slot = 0; slot < node->inputs.count; slot++)
      if (is_read_as(node_input(node, slot), tensor)) PUSH(cx, &readers, origin);
  }
  return readers;
}

static bool is_output(const Graph *imported, const Subject *tensor) {
  for (int i = 0; i < imported->outputs.count; i++)
    if (!strcmp(imported->outputs.items[i].name, tensor->name)) return true;
  return false;
}

static const char *role_of(const Graph *imported, const Subject *tensor) {
  const Value *value = tensor->value;
  if (is_output(imported, tensor)) return "an output";
  if (value->constant)
    return tensor->origin || shape_count(value->shape) <= 1 ? "a constant" : "a weight";
  if (tensor->origin || !value->parameter_of) return "a tensor";
  return value->parameter_of->owner ? "a loop's parameter" : "an input";
}

static void print_heading(const Answer *a, const Subject *tensor) {
  Context *cx = a->cx;
  text_print(a->out, "%s: %s, %s\n", quote_for_terminal(cx, tensor->name),
             role_of(a->inquiry->imported, tensor), value_text(cx, a->value));
  if (tensor->origin) print_field(a->out, "made by", "%s", origin_text(cx, tensor->origin));
  if (a->value->name && strcmp(a->value->name, tensor->name) != 0)
    print_field(a->out, "the same as", "%s", quote_for_terminal(cx, a->value->name));
  Words readers = {0};
  for (int i = 0; i < a->readers.count; i++)
    PUSH(cx, &readers, origin_label(cx, a->readers.items[i]));
  if (readers.count) print_field(a->out, "read by", "%s", names_text(cx, readers));
}

// A whole tensor

static const Step *step_at(const Answer *a, int index) { return a->plan->steps.items[index]; }

static const char *tensor_name(Context *cx, const Value *value) {
  if (!value->name && value->lineage)
    return quote_for_terminal(cx, value->lineage->tensors.items[0]);
  return quote_for_terminal(cx, value_name(value));
}

static bool is_another_tensor(Context *cx, const Value *value, const Value *tensor) {
  return (value->name || value->lineage) &&
         strcmp(tensor_name(cx, value), tensor_name(cx, tensor)) != 0;
}

static const char *place_text(const Answer *a, const Stay *stay) {
  Context *cx = a->cx;
  const Buffer *buffer = stay->buffer;
  const char *name = quote_for_terminal(cx, buffer->name);
  if (buffer->kind == BUFFER_INPUT)
    return pool_format(cx, "outside the arena, in the input %s", name);
  if (buffer->kind == BUFFER_OUTPUT)
    return pool_format(cx, "outside the arena, in the output %s", name);
  if (buffer->space == SPACE_WEIGHTS) return pool_format(cx, "among the weights, in %s", name);
  const bool is_own = a->value->name && !strcmp(buffer->name, a->value->name);
  return pool_format(cx, "in a buffer of %s at offset %" PRId64 " of the arena%s%s",
                     size_text(cx, buffer->size), buffer->offset, is_own ? "" : ", called ",
                     is_own ? "" : name);
}

static void print_place(const Answer *a, const Stay *stay, const char *label) {
  Context *cx = a->cx;
  const Value *root = value_root(stay->value);
  Text form = text_new(cx);
  if (stay->value->type != a->value->type)
    text_print(&form, "as %s, ", dtype_name(stay->value->type));
  if (is_another_tensor(cx, root, stay->value))
    text_print(&form, "as a view of %s, ", tensor_name(cx, root));
  print_field(a->out, label, "%s%s", text_string(&form), place_text(a, stay));
  const Words all = buffer_tensor_names(cx, stay->buffer);
  Words others = {0};
  for (int i = 0; i < all.count; i++)
    if (!a->value->name || strcmp(all.items[i], a->value->name) != 0)
      PUSH(cx, &others, all.items[i]);
  if (others.count) print_field(a->out, "shared with", "%s", names_text(cx, others));
}

// The ONNX node for which a step reads the tensor, if it is one of the tensor's own readers.
static const char *reader_name(const Answer *a, const Step *step) {
  for (int i = a->readers.count - 1; i >= 0; i--)
    if (node_does_work_of(step->node, a->readers.items[i]))
      return origin_label(a->cx, a->readers.items[i]);
  return quote_for_terminal(a->cx, node_name(step->node));
}

static const char *reading_text(const Answer *a, const Stay *stay, const Step *step) {
  Context *cx = a->cx;
  const Value *read = stay->read_as;
  const char *verb = step->kind == STEP_END ? "hands it on"
                     : step_is_copy(step)   ? "copies it"
                                            : "reads it";
  if (!is_another_tensor(cx, read, stay->value)) return verb;
  const bool is_part = value_root(read) != value_root(stay->value);
  return pool_format(cx, "%s %s %s", verb, is_part ? "as a part of" : "through",
                     tensor_name(cx, read));
}

static void print_last_reader(const Answer *a, const Stay *stay) {
  if (!stay->reads.count) return;
  const Step *step = stay->reads.items[stay->reads.count - 1];
  const char *reader = reader_name(a, step);
  const bool is_in_arena = stay->buffer->space == SPACE_ARENA;
  print_field(a->out, is_in_arena ? "kept by" : "last read", "%s, which %s at step %d%s", reader,
              reading_text(a, stay, step), step->index,
              is_in_arena && stay->last > step->index ? ", on every trip of its loop" : "");
  for (int i = stay->reads.count - 2; is_in_arena && i >= 0; i--) {
    const Step *other = stay->reads.items[i];
    if (other->kind != STEP_KERNEL || !strcmp(reader_name(a, other), reader)) continue;
    print_field(a->out, "", "the last of its other readers is %s, at step %d",
                reader_name(a, other), other->index);
    return;
  }
}

// Its buffer may be held for longer, for the tensors that share it.
static void print_buffer_life(const Answer *a, const Stay *stay) {
  const Buffer *buffer = stay->buffer;
  if (buffer->first >= stay->first && buffer->last <= stay->last) return;
  print_field(a->out, "its buffer", "is held from step %d to %s", buffer->first,
              step_text(a->cx, step_at(a, buffer->last)));
}

static void print_whole(const Answer *a, const Stay *stay, const char *label) {
  print_place(a, stay, label);
  const bool is_in_arena = stay->buffer->space == SPACE_ARENA;
  if (is_in_arena)
    print_field(a->out, "alive", "%s, of %d%s", span_text(a->cx, stay->first, stay->last),
                a->plan->steps.count,
                step_at(a, stay->first)->loop_depth ? ", on each trip of a loop" : "");
  else
    print_field(a->out, "alive", "its memory is held through the whole run");
  print_last_reader(a, stay);
  if (is_in_arena) print_buffer_life(a, stay);
}

// Bands

static void print_bands(const Answer *a, const Fate *fate) {
  const Stay *latest = &fate->bands.items[0];
  int first = latest->first, last = latest->last;
  for (int i = 1; i < fate->bands.count; i++) {
    const Stay *band = &fate->bands.items[i];
    if (band->reads.count && (!latest->reads.count || band->last > latest->last)) latest = band;
    first = (int)min_i64(first, band->first);
    last = (int)max_i64(last, band->last);
  }
  print_field(a->out, fate->wholes.count ? "and also" : "stored", "%sin bands of at most %s",
              fate->wholes.count ? "" : "never whole, but ",
              value_text(a->cx, fate_largest_band(fate)));
  print_field(a->out, "alive", "a band at a time, within %s, of %d", span_text(a->cx, first, last),
              a->plan->steps.count);
  print_last_reader(a, latest);
}

// Choosing among them

static Origins readers_through_views(Graph *imported, const Value *tensor) {
  const Nodes nodes = graph_nodes(imported);
  Origins readers = {0};
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    for (int slot = 0; slot < node->inputs.count && node->origins.count; slot++)
      if (node_input(node, slot) && value_root(node_input(node, slot)) == value_root(tensor))
        PUSH(imported->cx, &readers, node->origins.items[0]);
  }
  return readers;
}

static bool is_fused_with_a_reader(const Answer *a, Steps steps) {
  const Steps readers = steps_doing(a->plan, readers_through_views(a->inquiry->imported, a->value));
  for (int i = 0, k = 0; i < steps.count; i++) {
    while (k < readers.count && readers.items[k]->index < steps.items[i]->index) k++;
    if (k < readers.count && readers.items[k] == steps.items[i]) return true;
  }
  return false;
}

static void print_unstored(const Answer *a, Steps steps) {
  if (!steps.count)
    print_field(a->out, "stored", "never: no step needs it once the graph is simplified and fused");
  else if (is_fused_with_a_reader(a, steps))
    print_field(a->out, "stored", "never: it is fused into %s", steps_text(a->cx, steps));
  else
    print_field(a->out, "stored", "only in another form, among the results of %s",
                steps_text(a->cx, steps));
}

static void print_fate(const Answer *a, const Fate *fate) {
  enum { MOST_COPIES = 3 };
  const Steps steps = steps_doing_one(a->plan, a->maker);
  if (!fate->wholes.count && !fate->bands.count) {
    print_unstored(a, steps);
    return;
  }
  if (steps.count) print_field(a->out, "made in", "%s", steps_text(a->cx, steps));
  for (int i = 0; i < fate->wholes.count && i < MOST_COPIES; i++)
    print_whole(a, &fate->wholes.items[i], i ? "and again" : "stored");
  if (fate->wholes.count > MOST_COPIES)
    print_field(a->out, "and again", "%s",
                counted(a->cx, fate->wholes.count - MOST_COPIES, "more time"));
  if (fate->bands.count) print_bands(a, fate);
  if (fate_is_in_arena(fate)) answer_relief(a->inquiry, fate, a->out);
}

static Answer answer_about(const Inquiry *inquiry, const Value *value, const Origin *maker,
                           Text *out) {
  return (Answer){out->cx, inquiry, inquiry->report->plan,
                  value,   maker,   readers_of(inquiry->imported, value),
                  out};
}

static void print_storage(Answer a) {
  const Fate fate = a.value->constant ? (Fate){a.value} : fate_of(a.plan, a.value);
  if (fate.tensor != a.value) {
    print_field(a.out, "a view of", "%s, which the lines below are about",
                tensor_name(a.cx, fate.tensor));
    a = answer_about(a.inquiry, fate.tensor, maker_of(fate.tensor), a.out);
  }
  if (a.value->constant)
    answer_constant(a.inquiry->report, a.value, a.readers, a.out);
  else
    print_fate(&a, &fate);
}

// How its maker's other tensors share bytes is not about this one.
static void print_remarks(const Answer *a, const char *name) {
  Words names = {0};
  PUSH(a->cx, &names, name);
  if (a->value->name) PUSH(a->cx, &names, a->value->name);
  const Remarks all = all_remarks(a->plan->graph);
  Remarks memory = {0}, rewrites = {0};
  for (int i = 0; i < all.count; i++)
    PUSH(a->cx, remark_is_about_memory(all.items[i]) ? &memory : &rewrites, all.items[i]);
  memory = remarks_about(a->cx, memory, names);
  if (a->maker) PUSH(a->cx, &names, a->maker->name);
  log_print_remarks(remarks_about(a->cx, rewrites, names), "  ", true, a->out);
  log_print_remarks(memory, "  ", true, a->out);
}

void answer_tensor(const Inquiry *inquiry, const Subject *tensor, Text *out) {
  if (!tensor->value) {
    text_print(out, "%s: no tensor of the run\n", quote_for_terminal(out->cx, tensor->name));
    if (tensor->origin) print_field(out, "made by", "%s", origin_text(out->cx, tensor->origin));
    print_field(out, "stored",
                "never: no output depends on it, or it is a sequence or an optional");
    return;
  }
  const Answer a = answer_about(inquiry, tensor->value, tensor->origin, out);
  print_heading(&a, tensor);
  if (!value_bytes(a.value))
    print_field(out, "stored", "nowhere: it has no elements");
  else if (!tensor->is_needed && !a.value->constant)
    print_field(out, "stored", "never: no output depends on its elements");
  else
    print_storage(a);
  print_remarks(&a, tensor->name);
}
