#include "report/tradeoffs.h"

#include "report/json.h"
#include "report/wording.h"

#include <inttypes.h>

// The columns that both tables end with.
static void print_cost(Tradeoffs plans, int row, Text *out) {
  const Tradeoff *plan = &plans.items[row];
  const double usual_ns = plans.items[0].estimated_ns;
  text_print(out, " %14.2fx %13d%s%s%s%s\n", usual_ns > 0 ? plan->estimated_ns / usual_ns : 1,
             plan->tiled_chains, plan->is_default ? "  the default" : "",
             plan->recomputes ? "  recomputes" : "", plan->drops_cudnn ? "  no cuDNN" : "",
             plan->drops_cublas ? "  no cuBLAS" : "");
}

static void print_arenas(Tradeoffs plans, Text *out) {
  text_print(out, "The arena alone, with all the weights in memory\n%11s %13s %15s %13s\n", "arena",
             "--max-arena", "estimated time", "tiled chains");
  for (int i = 0; i < plans.count; i++) {
    const int64_t bytes = plans.items[i].arena_bytes;
    text_print(out, "%11s %13" PRId64, size_text(out->cx, bytes), bytes);
    print_cost(plans, i, out);
  }
}

static void print_budgets(Tradeoffs plans, Text *out) {
  Context *cx = out->cx;
  text_print(out, "\nEverything, with the weights that do not fit streamed\n");
  text_print(out, "%11s %13s %11s %11s %11s %15s %13s\n", "total", "--budget", "arena", "weights",
             "streamed", "estimated time", "tiled chains");
  for (int i = 0; i < plans.count; i++) {
    const Tradeoff *plan = &plans.items[i];
    text_print(out, "%11s %13" PRId64 " %11s %11s %11s", size_text(cx, plan->total_bytes),
               plan->total_bytes, size_text(cx, plan->arena_bytes),
               size_text(cx, plan->resident_bytes), size_text(cx, plan->streamed_bytes));
    print_cost(plans, i, out);
  }
}

void tradeoffs_print(const Alternatives *alternatives, Text *out) {
  print_arenas(alternatives->tradeoffs, out);
  if (alternatives->budgets.count) print_budgets(alternatives->budgets, out);
}

static json_t *arena_json(Context *cx, const Tradeoff *plan) {
  json_t *row = json_object();
  json_put(cx, row, "arena_bytes", json_integer(plan->arena_bytes));
  json_put(cx, row, "estimated_ns", json_whole_number(plan->estimated_ns));
  json_put(cx, row, "tiled_chains", json_integer(plan->tiled_chains));
  json_put(cx, row, "recomputes", json_boolean(plan->recomputes));
  json_put(cx, row, "default", json_boolean(plan->is_default));
  return row;
}

static json_t *budget_json(Context *cx, const Tradeoff *plan) {
  json_t *row = arena_json(cx, plan);
  json_put(cx, row, "total_bytes", json_integer(plan->total_bytes));
  json_put(cx, row, "resident_weight_bytes", json_integer(plan->resident_bytes));
  json_put(cx, row, "streamed_weight_bytes", json_integer(plan->streamed_bytes));
  json_put(cx, row, "drops_cudnn", json_boolean(plan->drops_cudnn));
  json_put(cx, row, "drops_cublas", json_boolean(plan->drops_cublas));
  return row;
}

static void print_list(JsonLines *lines, const char *key, Tradeoffs plans,
                       json_t *(*row_json)(Context *, const Tradeoff *)) {
  json_begin_list(lines, key);
  for (int i = 0; i < plans.count; i++)
    json_print_row(lines, row_json(lines->out->cx, &plans.items[i]));
  json_end_list(lines);
}

void tradeoffs_print_json(const Alternatives *alternatives, Text *out) {
  JsonLines lines = json_begin(json_pack("{si}", "format", JSON_FORMAT), out);
  lines.between_fields = ", "; // the default is on the second line
  print_list(&lines, "tradeoffs", alternatives->tradeoffs, arena_json);
  print_list(&lines, "budgets", alternatives->budgets, budget_json);
  json_end(&lines);
}
