#include "report/why/why.h"

#include "report/log.h"
#include "report/why/answers.h"
#include "report/why/phrases.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ANSWERED = 3, MOST_LISTED = 8 }; // the second is for each kind

static void answer(const Inquiry *inquiry, Subjects all, const Subject *subject, Text *out) {
  const Plan *plan = inquiry->report->plan;
  switch (subject->kind) {
  case SUBJECT_RULE: answer_rule(plan->graph, subject->name, out); break;
  case SUBJECT_MODULE: answer_module(plan, all, subject->module, out); break;
  case SUBJECT_NODE: answer_node(plan, all, subject, out); break;
  case SUBJECT_TENSOR: answer_tensor(inquiry, subject, out); break;
  default: answer_buffer(plan, subject->buffer, out); break;
  }
}

// A node without a name goes by its output's, whose answer says as much.
static Subjects without_namesakes(Context *cx, Subjects found) {
  Table makers = {0};
  for (int i = 0; i < found.count; i++)
    if (found.items[i]->kind == SUBJECT_TENSOR)
      table_set(cx, &makers, found.items[i]->name, (void *)found.items[i]->origin);
  Subjects kept = {0};
  for (int i = 0; i < found.count; i++) {
    const Subject *subject = found.items[i];
    if (subject->kind != SUBJECT_NODE || table_get(&makers, subject->name) != subject->origin)
      PUSH(cx, &kept, subject);
  }
  return kept;
}

// Lists

typedef struct {
  const Subject *subject;
  int64_t bytes;
  int position;
} Match;

static int64_t subject_bytes(const Subject *subject) {
  if (subject->module) return subject->module->weight_bytes + subject->module->peak_bytes;
  if (subject->buffer) return subject->buffer->size;
  return subject->value ? value_bytes(subject->value) : 0;
}

static int compare_sizes(const void *left, const void *right) {
  const Match *a = left, *b = right;
  return a->bytes != b->bytes ? (a->bytes < b->bytes ? 1 : -1) : a->position - b->position;
}

static void print_match(const Subject *subject, Text *out) {
  Context *cx = out->cx;
  text_print(out, "  %s%s", quote_for_terminal(cx, subject->name),
             module_note(cx, subject->name, subject->origin ? subject->origin->module : NULL));
  if (subject->kind == SUBJECT_NODE)
    text_print(out, ": %s", quote_for_terminal(cx, subject->origin->op_type));
  if (subject->module)
    text_print(out, ": %s of weights, %s at the peak", size_text(cx, subject->module->weight_bytes),
               size_text(cx, subject->module->peak_bytes));
  if (subject->value) text_print(out, ": %s", value_text(cx, subject->value));
  if (subject->buffer) text_print(out, ": %s", size_text(cx, subject->buffer->size));
  text_print(out, "\n");
}

static void list_kind(Subjects found, SubjectKind kind, Text *out) {
  static const char *const headings[] = {
      [SUBJECT_RULE] = "Rules",
      [SUBJECT_MODULE] = "Modules, largest first",
      [SUBJECT_NODE] = "Nodes",
      [SUBJECT_TENSOR] = "Tensors, largest first",
      [SUBJECT_BUFFER] = "Buffers, largest first",
  };
  VECTOR(Match) matches = {0};
  for (int i = 0; i < found.count; i++)
    if (found.items[i]->kind == kind)
      PUSH(out->cx, &matches, (Match){found.items[i], subject_bytes(found.items[i]), i});
  if (!matches.count) return;
  qsort(matches.items, (size_t)matches.count, sizeof(Match), compare_sizes);
  text_print(out, "%s\n", headings[kind]);
  const int shown = matches.count > MOST_LISTED + 1 ? MOST_LISTED : matches.count;
  for (int i = 0; i < shown; i++) print_match(matches.items[i].subject, out);
  if (shown < matches.count) text_print(out, "  and %d more\n", matches.count - shown);
}

static void list_near_misses(const Graph *graph, Subjects found, Text *out) {
  Words names = {0}, rules = {0};
  for (int i = 0; i < found.count; i++)
    PUSH(out->cx, found.items[i]->kind == SUBJECT_RULE ? &rules : &names, found.items[i]->name);
  const Remarks all = near_misses(graph);
  Remarks misses = {0}, of_other_rules = {0};
  for (int i = 0; i < all.count; i++)
    PUSH(out->cx, words_find(rules, all.items[i]->rule) >= 0 ? &misses : &of_other_rules,
         all.items[i]);
  const Remarks named = remarks_about(out->cx, of_other_rules, names);
  for (int i = 0; i < named.count; i++) PUSH(out->cx, &misses, named.items[i]);
  if (misses.count) text_print(out, "Near misses among them\n");
  log_print_remarks(misses, "  ", true, out);
}

static void list(const Graph *graph, Subjects found, const char *typed, Text *out) {
  text_print(out, "%d names match '%s'. Give one of them whole to see what became of it.\n",
             found.count, quote_for_terminal(out->cx, typed));
  for (SubjectKind kind = 0; kind < SUBJECT_KINDS; kind++) list_kind(found, kind, out);
  list_near_misses(graph, found, out);
}

static _Noreturn void refuse(Context *cx, Subjects all, const char *typed) {
  Words guesses = subjects_guess(cx, all, typed);
  for (int i = 0; i < guesses.count; i++) guesses.items[i] = shell_word(cx, guesses.items[i]);
  fail(cx, "--why: no tensor, node, module, buffer or rule has '%s' in its name%s",
       short_name(cx, typed),
       guesses.count ? pool_format(cx, "; did you mean %s?", words_join(cx, guesses, " or ")) : "");
}

void why_print(const Inquiry *inquiry, const char *typed, Text *out) {
  enum { MOST_NAMESAKES = 16 };
  Context *cx = out->cx;
  const Subjects all = subjects_list(inquiry->imported, inquiry->report->plan);
  Subjects found = subjects_called(cx, all, typed);
  const int most = found.count ? MOST_NAMESAKES : MOST_ANSWERED;
  if (!found.count) found = subjects_containing(cx, all, typed);
  if (!found.count) refuse(cx, all, typed);
  found = without_namesakes(cx, found);
  if (found.count > most) list(inquiry->report->plan->graph, found, typed, out);
  for (int i = 0; found.count <= most && i < found.count; i++) {
    if (out->length) text_print(out, "\n");
    answer(inquiry, all, found.items[i], out);
  }
}
