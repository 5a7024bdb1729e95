#include "report/why/phrases.h"

#include <string.h>

void print_field(Text *out, const char *label, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_print(out, "  %-11s %s\n", label, pool_vformat(out->cx, format, arguments));
  va_end(arguments);
}

static bool is_new(Context *cx, Table *seen, const char *key) {
  if (table_get(seen, key)) return false;
  table_set(cx, seen, key, seen);
  return true;
}

static bool is_about(const Remark *remark, const Table *subjects) {
  for (int i = 0; i < remark->subjects.count; i++)
    if (table_get(subjects, remark->subjects.items[i])) return true;
  return false;
}

Remarks remarks_about(Context *cx, Remarks among, Words subjects) {
  Table wanted = {0}, said = {0};
  for (int i = 0; i < subjects.count; i++) table_set(cx, &wanted, subjects.items[i], &wanted);
  Remarks found = {0};
  for (int i = 0; i < among.count; i++)
    if (is_about(among.items[i], &wanted) && is_new(cx, &said, among.items[i]->text))
      PUSH(cx, &found, among.items[i]);
  return found;
}

void print_remarks_about(const Graph *graph, Words subjects, Text *out) {
  const Remarks remarks = remarks_about(out->cx, all_remarks(graph), subjects);
  if (!remarks.count) text_print(out, "  no rule came near it\n");
  log_print_remarks(remarks, "  ", true, out);
}

const char *names_text(Context *cx, Words names) {
  enum { SHOWN = 3, WIDTH = 80 };
  Table seen = {0};
  Words distinct = {0};
  for (int i = 0; i < names.count; i++)
    if (is_new(cx, &seen, names.items[i]))
      PUSH(cx, &distinct, quote_for_terminal(cx, names.items[i]));
  if (distinct.count < 2) return words_join(cx, distinct, "");
  int leading = 1;
  for (size_t width = strlen(distinct.items[0]); leading < min_i64(distinct.count - 1, SHOWN);
       leading++)
    if ((width += strlen(distinct.items[leading])) > WIDTH) break;
  const int rest = distinct.count - leading;
  return pool_format(cx, "%s and %s", words_join(cx, (Words){distinct.items, leading}, ", "),
                     rest == 1 ? distinct.items[leading] : pool_format(cx, "%d more", rest));
}

const char *value_text(Context *cx, const Value *value) {
  return pool_format(cx, "%s, %s", type_text(cx, value), size_text(cx, value_bytes(value)));
}

const char *origin_text(Context *cx, const Origin *origin) {
  return pool_format(cx, "%s (%s)%s%s", quote_for_terminal(cx, origin->name),
                     quote_for_terminal(cx, origin->op_type),
                     origin->module ? ", in the module " : "",
                     origin->module ? quote_for_terminal(cx, origin->module) : "");
}

const char *origin_label(Context *cx, const Origin *origin) {
  return pool_format(cx, "%s%s", quote_for_terminal(cx, origin->name),
                     module_note(cx, origin->name, origin->module));
}

const char *span_text(Context *cx, int first, int last) {
  if (first == last) return pool_format(cx, "step %d", first);
  return pool_format(cx, "steps %d to %d", first, last);
}

static const char *step_work(Context *cx, const Step *step) {
  const char *title = step_label(cx, step);
  switch (step->kind) {
  case STEP_KERNEL: return step_is_copy(step) ? pool_format(cx, "a copy for %s", title) : title;
  case STEP_LOAD: return pool_format(cx, "a load for %s", title);
  case STEP_LOOP: return pool_format(cx, "the loop of %s", title);
  case STEP_END: return pool_format(cx, "the end of %s", title);
  default: return pool_format(cx, "a branch of %s", title);
  }
}

const char *step_text(Context *cx, const Step *step) {
  return pool_format(cx, "step %d (%s)", step->index, step_work(cx, step));
}

const char *steps_text(Context *cx, Steps steps) {
  if (steps.count == 1) return step_text(cx, steps.items[0]);
  return pool_format(cx, "%d steps, from %s to step %d", steps.count, step_text(cx, steps.items[0]),
                     steps.items[steps.count - 1]->index);
}
