// Writes a library's public header, and the file that ties its names to runtime/library. The parts
// that every header shares are kept there, as types.h and functions.h.in.
#include "codegen/interface/interface.h"

#include "base/embedded.h"
#include "codegen/tables/tables.h"
#include "runtime/formats/weights_format.h"
#include "runtime/host/library.h"

#include <ctype.h>
#include <inttypes.h>

typedef struct {
  const char *name, *remark; // `remark` may be NULL
  const Value *value;
  int port;
  int64_t offset;
} PublicTensor;

typedef struct {
  const char *noun;
  VECTOR(PublicTensor) tensors;
} TensorList;

typedef struct {
  const char *member;
  int64_t value;
  const char *meaning;
} Figure;

enum { INPUTS, OUTPUTS, STATES, LIST_COUNT };

typedef struct {
  Context *cx;
  const Plan *plan;
  const char *name, *upper_name;
  TensorList lists[LIST_COUNT];
  VECTOR(Figure) figures;
} Writer;

static const char *upper(Context *cx, const char *text) {
  char *copy = pool_format(cx, "%s", text);
  for (char *at = copy; *at; at++) *at = (char)toupper((unsigned char)*at);
  return copy;
}

static void list_inputs(Writer *w) {
  const Graph *graph = w->plan->graph;
  for (int port = 0; port < graph->body->parameters.count; port++) {
    const Value *input = graph->body->parameters.items[port];
    if (!graph_state_of_input(graph, port))
      PUSH(w->cx, &w->lists[INPUTS].tensors, (PublicTensor){value_name(input), NULL, input, port});
  }
}

// The extents come last, so that the model's own outputs keep their numbers.
static void list_outputs(Writer *w) {
  const Graph *graph = w->plan->graph;
  const Values results = region_results(graph->body);
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    if (!graph_state_of_result(graph, output->result))
      PUSH(w->cx, &w->lists[OUTPUTS].tensors,
           (PublicTensor){output->name, NULL, results.items[output->result], output->result});
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    if (output->extent_result < 0) continue;
    const char *remark = pool_format(w->cx, "How much of axis %d of %s is filled.",
                                     output->extent_axis, quote_for_comment(w->cx, output->name));
    PUSH(w->cx, &w->lists[OUTPUTS].tensors,
         (PublicTensor){pool_format(w->cx, "%s:extent", output->name), remark,
                        results.items[output->extent_result], output->extent_result});
  }
}

// Returns the size of their memory.
static int64_t list_states(Writer *w) {
  const Graph *graph = w->plan->graph;
  int64_t end = 0;
  for (int i = 0; i < graph->states.count; i++) {
    const Value *input = graph->body->parameters.items[graph->states.items[i].input];
    const int64_t offset = round_up(end, w->plan->target->alignment);
    PUSH(w->cx, &w->lists[STATES].tensors,
         (PublicTensor){value_name(input), NULL, input, graph->states.items[i].result, offset});
    end = offset + value_bytes(input);
  }
  return end;
}

static void list_figures(Writer *w, int64_t state_bytes) {
  const Plan *plan = w->plan;
  const int64_t alignment = plan->target->alignment;
  const int64_t ports =
      plan->graph->body->parameters.count + region_results(plan->graph->body).count;
  const bool holds_fault = plan->target->device == DEVICE_CUDA && describe_can_fault(plan);
  const Figure figures[] = {
      {"alignment", alignment, "of the arena, the state and the weights"},
      {"arena_bytes", round_up(plan->arena_bytes, alignment) + (holds_fault ? alignment : 0)},
      {"state_bytes", state_bytes},
      {"resident_bytes", plan->resident_bytes, "the weights that stay in memory"},
      {"weights_file_bytes", AC_WEIGHTS_START + plan->weight_bytes},
      {"context_bytes", AC_LIBRARY_BYTES + ports * (int64_t)sizeof(uint64_t)},
  };
  for (int i = 0; i < COUNT_OF(figures); i++) PUSH(w->cx, &w->figures, figures[i]);
}

static const char *dims_text(Context *cx, const Shape *shape) {
  Text text = text_new(cx);
  for (int axis = 0; axis < shape->rank; axis++)
    text_print(&text, "%s%" PRId64, axis ? ", " : "", shape->dims[axis]);
  return shape->rank ? text.chars : "1"; // C has no empty initialiser
}

static const char *macro_stem(const Writer *w, const TensorList *list, int position) {
  return pool_format(w->cx, "%s_%s_%d", w->upper_name, upper(w->cx, list->noun), position);
}

static void define_tensors(const Writer *w, const TensorList *list, Text *out) {
  Context *cx = w->cx;
  text_print(out, "\n#define %s_%s_COUNT %d\n", w->upper_name, upper(cx, list->noun),
             list->tensors.count);
  for (int i = 0; i < list->tensors.count; i++) {
    const PublicTensor *tensor = &list->tensors.items[i];
    const Value *value = tensor->value;
    const char *stem = macro_stem(w, list, i);
    text_print(out, "\n");
    if (tensor->remark) text_print(out, "// %s\n", tensor->remark);
    text_print(out, "#define %s_NAME %s\n", stem, quote_for_c(cx, tensor->name));
    text_print(out, "#define %s_TYPE ARENAC_%s\n", stem, upper(cx, dtype_name(value->type)));
    text_print(out, "#define %s_RANK %d\n", stem, value->shape.rank);
    text_print(out, "#define %s_SHAPE {%s}\n", stem, dims_text(cx, &value->shape));
    text_print(out, "#define %s_ELEMENTS %" PRId64 "\n", stem, shape_count(value->shape));
    text_print(out, "#define %s_BYTES %" PRId64 "\n", stem, value_bytes(value));
    if (list == &w->lists[STATES])
      text_print(out, "#define %s_OFFSET %" PRId64 "\n", stem, tensor->offset);
  }
}

// With the model's name in place of @name@ and @NAME@.
static void print_template(const Writer *w, const char *text, Text *out) {
  for (const char *at; (at = strchr(text, '@')); text = at + strlen("@name@"))
    text_print(out, "%.*s%s", (int)(at - text), text, at[1] == 'n' ? w->name : w->upper_name);
  text_print(out, "%s", text);
}

extern const EmbeddedFile interface_templates[];

static const char *embedded_text(const char *path) {
  const EmbeddedFile *file = interface_templates;
  while (strcmp(file->path, path) != 0) file++;
  return file->text;
}

static void print_types(Text *out) {
  static const char include[] = "#include \"runtime/abi/element_type.h\"\n";
  const char *types = embedded_text("runtime/abi/types.h"), *at = strstr(types, include);
  text_print(out, "\n%.*s%s%s", (int)(at - types), types,
             embedded_text("runtime/abi/element_type.h"), at + strlen(include));
}

static const char *header_text(const Writer *w) {
  Text out = text_new(w->cx);
  const Target *target = w->plan->target;
  text_print(&out, HEADER_MARK ": the model %s, as a library for %s.\n", w->name,
             target->device == DEVICE_CUDA ? "CUDA"
                                           : pool_format(w->cx, "a CPU (%s)", target->arch));
  print_template(w,
                 "// Open a context on the weights, run it any number of times, and close it.\n"
                 "#ifndef ARENAC_MODEL_@name@_H\n#define ARENAC_MODEL_@name@_H\n\n",
                 &out);
  for (const Figure *f = w->figures.items; f < w->figures.items + w->figures.count; f++)
    text_print(&out, "#define %s_%s %" PRId64 "%s%s\n", w->upper_name, upper(w->cx, f->member),
               f->value, f->meaning ? " // " : "", f->meaning ? f->meaning : "");
  for (int i = 0; i < LIST_COUNT; i++) define_tensors(w, &w->lists[i], &out);
  print_types(&out);
  text_print(&out, "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n");
  print_template(w, embedded_text("codegen/interface/functions.h.in"), &out);
  text_print(&out, "\n#ifdef __cplusplus\n}\n#endif\n#endif\n");
  return out.chars;
}

static void print_list(const Writer *w, const TensorList *list, Text *out) {
  if (!list->tensors.count) return;
  Text ports = text_new(w->cx);
  text_line(out, ".description.%s_count = %d,", list->noun, list->tensors.count);
  text_line(out, ".description.%ss = (const arenac_tensor[]){", list->noun);
  for (int i = 0; i < list->tensors.count; i++) {
    text_line(out, "TENSOR(%s, %" PRId64 "),", macro_stem(w, list, i),
              list->tensors.items[i].offset);
    text_print(&ports, "%s%d", i ? ", " : "", list->tensors.items[i].port);
  }
  text_line(out, "},");
  text_line(out, ".%s_ports = (const int[]){%s},", list->noun, ports.chars);
}

static const char source_start[] =
    "// The functions of @name@.h.\n"
    "#include \"include/@name@.h\"\n\n"
    "#include \"runtime/host/library.h\"\n\n"
    "#define TENSOR(T, offset) \\\n"
    "  {T##_NAME, T##_TYPE, T##_RANK, (const int64_t[])T##_SHAPE, T##_BYTES, offset}\n\n";

static const char source_end[] =
    "\nAC_PUBLIC arenac_status @name@_open(@name@_context *context, const arenac_options *options) "
    "{\n"
    "  return ac_library_open(context, &interface, options);\n"
    "}\n\n"
    "AC_PUBLIC arenac_status @name@_run(\n"
    "    @name@_context *context, const void *const *inputs, void *const *outputs) {\n"
    "  return ac_library_run(context, inputs, outputs);\n"
    "}\n\n"
    "AC_PUBLIC arenac_status @name@_reset(@name@_context *context) {\n"
    "  return ac_library_reset(context);\n"
    "}\n\n"
    "AC_PUBLIC void @name@_close(@name@_context *context) { ac_library_close(context); }\n\n"
    "AC_PUBLIC const char *@name@_error(const @name@_context *context) {\n"
    "  return ac_library_error(context);\n"
    "}\n\n"
    "AC_PUBLIC const arenac_description *@name@_describe(void) { return &interface.description; "
    "}\n";

static const char *source_text(const Writer *w) {
  Text out = text_new(w->cx);
  print_template(w, source_start, &out);
  text_line(&out, "static const AcInterface interface = {");
  text_line(&out, ".model = &ac_model,");
  text_line(&out, ".can_fault = %s,", describe_can_fault(w->plan) ? "true" : "false");
  for (const Figure *f = w->figures.items; f < w->figures.items + w->figures.count; f++)
    text_line(&out, ".description.%s = %s_%s,", f->member, w->upper_name, upper(w->cx, f->member));
  for (int i = 0; i < LIST_COUNT; i++) print_list(w, &w->lists[i], &out);
  text_line(&out, "};");
  print_template(w, source_end, &out);
  return out.chars;
}

Interface interface_create(const Plan *plan, const char *name) {
  Context *cx = plan->graph->cx;
  Writer w = {cx, plan, name, upper(cx, name), {{"input"}, {"output"}, {"state"}}};
  list_inputs(&w);
  list_outputs(&w);
  list_figures(&w, list_states(&w));
  return (Interface){name, pool_format(cx, "include/%s.h", name), header_text(&w), source_text(&w)};
}
