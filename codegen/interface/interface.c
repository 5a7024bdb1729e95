// Writes a library's public header, and the file that ties its names to runtime/host, from the
// templates beside this file.
#include "codegen/interface/interface.h"

#include "base/embedded.h"
#include "codegen/tables/boundary.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

extern const EmbeddedFile interface_templates[];

static const char *replace(Context *cx, const char *text, const char *old, const char *new) {
  Text out = text_new(cx);
  for (const char *at; (at = strstr(text, old)); text = at + strlen(old))
    text_print(&out, "%.*s%s", (int)(at - text), text, new);
  text_print(&out, "%s", text);
  return text_string(&out);
}

// A public header stands alone, so the files that it includes are pasted into it.
static const char *template_text(Context *cx, const char *path) {
  const EmbeddedFile *file = interface_templates;
  while (strcmp(file->path, path) != 0) file++;
  const char *text = file->text;
  for (file = interface_templates; file->path; file++) {
    const char *line = pool_format(cx, "#include \"%s\"\n", file->path);
    if (strstr(text, line)) text = replace(cx, text, line, template_text(cx, file->path));
  }
  return text;
}

static const char *named_template(Context *cx, const char *path, const char *name) {
  char *upper = pool_format(cx, "%s", name);
  for (char *at = upper; *at; at++) *at = (char)toupper((unsigned char)*at);
  return replace(cx, replace(cx, template_text(cx, path), "@name@", name), "@NAME@", upper);
}

static void define_tensor(Text *out, const char *stem, const PublicTensor *tensor) {
  Context *cx = out->cx;
  const Value *value = tensor->value;
  text_print(out, "#define %s_NAME %s\n", stem, quote_for_c(cx, tensor->name));
  text_print(out, "#define %s_TYPE %s\n", stem,
             constant_name(cx, "arenac", dtype_name(value->type)));
  text_print(out, "#define %s_RANK %d\n", stem, value->shape.rank);
  text_print(out, "#define %s_SHAPE {%s}\n", stem, boundary_dims(cx, &tensor->largest));
  text_print(out, "#define %s_ELEMENTS %" PRId64 "\n", stem, shape_largest_count(value->shape));
  text_print(out, "#define %s_BYTES %" PRId64 "\n", stem, value_bytes(value));
}

static void define_state(Text *out, const char *stem, const PublicTensor *tensor) {
  const GraphState *state = tensor->state;
  text_print(out, "#define %s_OFFSET %" PRId64 "\n", stem, tensor->offset);
  if (state->role != STATE_CARRIED)
    text_print(out, "#define %s_ROLE %s\n", stem, role_constant(state->role));
  if (state->order.rank)
    text_print(out, "#define %s_ORDER {%s} // which of the model's axes each is\n", stem,
               boundary_dims(out->cx, &state->order));
  if (state->length)
    text_print(out, "#define %s_GROWS_ALONG %d // the dimension that is its length\n", stem,
               state->length->index);
}

static void define_tensors(Text *out, const char *name, const TensorList *list, bool are_states) {
  const char *prefix = constant_name(out->cx, name, list->noun);
  text_print(out, "\n#define %s_COUNT %d\n", prefix, list->tensors.count);
  for (int i = 0; i < list->tensors.count; i++) {
    const PublicTensor *tensor = &list->tensors.items[i];
    const char *stem = pool_format(out->cx, "%s_%d", prefix, i);
    text_print(out, "\n");
    if (tensor->extent >= 0)
      text_print(out, "// Output %d says how much of its axis %d is filled.\n", tensor->extent,
                 tensor->extent_axis);
    if (shape_varies(tensor->value->shape))
      text_print(out, "// Its shape is %s, and these are at the largest sizes.\n",
                 shape_text(out->cx, tensor->value->shape));
    define_tensor(out, stem, tensor);
    if (are_states) define_state(out, stem, tensor);
  }
}

static void define_dimensions(Text *out, const char *name, SymbolList symbols) {
  const char *prefix = constant_name(out->cx, name, "dimension");
  text_print(out, "\n#define %s_COUNT %d\n", prefix, symbols.count);
  for (int i = 0; i < symbols.count; i++) {
    const Symbol *symbol = symbols.items[i];
    text_print(out, "\n%s", symbol->kind == SYMBOL_MEASURED ? "// It depends on the data.\n" : "");
    text_print(out, "#define %s_%d_NAME %s\n", prefix, i, quote_for_c(out->cx, symbol->name));
    text_print(out, "#define %s_%d_LEAST %" PRId64 "\n", prefix, i, symbol->least);
    text_print(out, "#define %s_%d_LARGEST %" PRId64 "\n", prefix, i, symbol->largest);
  }
}

static const char *constants_text(const Plan *plan, const char *name) {
  Context *cx = plan->graph->cx;
  const Boundary boundary = boundary_of(plan);
  Text out = text_new(cx);
  for (int i = 0; i < boundary.figures.count; i++) {
    const Figure *figure = &boundary.figures.items[i];
    text_print(&out, "#define %s %" PRId64, constant_name(cx, name, figure->member), figure->value);
    text_print(&out, "%s%s\n", figure->meaning ? " // " : "",
               figure->meaning ? figure->meaning : "");
  }
  text_print(&out, "#define %s %d // the most that ARENAC_THREADS may ask for\n",
             constant_name(cx, name, "threads"), plan->target->threads);
  define_dimensions(&out, name, symbols_list(plan->graph->symbols));
  for (int i = 0; i < LIST_COUNT; i++)
    define_tensors(&out, name, &boundary.lists[i], i == LIST_STATES);
  return text_string(&out);
}

// The templates that only some models need, without their endings.
static Words parts_for(const Graph *graph) {
  Words parts = {0};
  if (graph_trains(graph)) PUSH(graph->cx, &parts, "training");
  if (graph_carries(graph)) PUSH(graph->cx, &parts, "carried");
  if (graph->states.count) PUSH(graph->cx, &parts, "states");
  return parts;
}

static const char *parts_text(Context *cx, Words parts, const char *ending, const char *name) {
  Text text = text_new(cx);
  for (int i = 0; i < parts.count; i++) {
    const char *path = pool_format(cx, "codegen/interface/%s.%s.in", parts.items[i], ending);
    text_print(&text, "%s", named_template(cx, path, name));
  }
  return text_string(&text);
}

// Each is the last word before the parenthesis that follows AC_PUBLIC.
static Words functions_defined_in(Context *cx, const char *source) {
  Words functions = {0};
  for (const char *at = source; (at = strstr(at, "\nAC_PUBLIC "));) {
    const char *start = at = strchr(at, '(');
    while (start[-1] != ' ' && start[-1] != '*') start--;
    PUSH(cx, &functions, pool_format(cx, "%.*s", (int)(at - start), start));
  }
  return functions;
}

Interface interface_create(const Plan *plan, const char *name) {
  Context *cx = plan->graph->cx;
  const Target *target = plan->target;
  const char *device =
      target->device == DEVICE_CUDA ? "CUDA" : pool_format(cx, "a CPU (%s)", target->arch);
  const Words parts = parts_for(plan->graph);
  const char *header = replace(cx, named_template(cx, "codegen/interface/header.h.in", name),
                               "@parts@", parts_text(cx, parts, "h", name));
  // The constants go in last, since a tensor's name may hold anything.
  header = replace(cx, header, "@constants@", constants_text(plan, name));
  const char *source =
      pool_format(cx, "%s%s", named_template(cx, "codegen/interface/source.c.in", name),
                  parts_text(cx, parts, "c", name));
  return (Interface){
      name, pool_format(cx, "include/%s.h", name),
      pool_format(cx, HEADER_MARK ": the model %s, as a library for %s.\n%s", name, device, header),
      source, functions_defined_in(cx, source)};
}
