// The CUDA kernels for reductions and scans whose terms are many enough to share among threads.
#include "codegen/cuda/terms.h"

#include "base/words.h"

typedef struct {
  Extent jobs, terms;
} Counts;

static bool are_worth_sharing(Counts counts) {
  const int64_t jobs = extent_largest(counts.jobs);
  return jobs > 0 && jobs <= CUDA_MAX_ELEMENTS &&
         extent_largest(counts.terms) >= FEWEST_SHARED_TERMS;
}

static void write_operation(Nest *n, ScalarOp combine, DType total) {
  text_line(&n->body, "using Total = %s;", value_type(total));
  terms_open_method(n, "Total", "identity", "", NULL);
  text_line(&n->body, "return %s;", emit_literal(n->cx, total, scalar_identity(combine, total)));
  terms_open_method(n, "Total", "combine", "", "Total a, Total b");
  text_line(&n->body, "return %s;",
            print_operation(n, combine, total, (const char *[]){"a", "b", NULL}));
}

// The teams are formed for a state's greatest length, and then told how much there is to do.
static void finish_call(Nest *n, const char *function, Counts counts, bool terms_adjoin) {
  Emitter *e = n->emitter;
  const Late jobs = late_split_from_above(e, counts.jobs);
  const Late terms = late_split_from_above(e, counts.terms);
  nest_add_late(n, "teams.jobs", jobs.number);
  nest_add_late(n, "teams.terms", terms.number);
  if (n->late.length) {
    nest_close_to(n, 1);
    text_line(&n->body, "AC_DEVICE void add_late([[maybe_unused]] AcCudaTeams &teams) {");
    const Words lines = words_split(n->cx, n->late.chars, "\n");
    for (int i = 0; i < lines.count; i++)
      if (*lines.items[i]) text_print(&n->body, "  %s\n", lines.items[i]);
  }
  e->takes_no_work = true;
  emit_call(e, "%s(run, %s, %s, %s)", function, terms_finish(n, "runtime/cuda/teams.cuh"),
            teams_text(e, jobs.early, terms.early, terms_adjoin), emit_scratch(e, n->step));
}

// Reductions

static Counts reduction_counts(const Node *node) {
  return (Counts){shape_count(node_output(node, 0)->shape),
                  shape_count_of(terms_domain(node, 0), node->as.reduce.axes)};
}

static bool reduce_accepts(const Target *target, const Node *node) {
  (void)target;
  return are_worth_sharing(reduction_counts(node));
}

// Many like terms in a row lose too much in float32, but a GPU's doubles are dear. A thread's
// share is longest at the largest sizes.
static DType reduction_total(const Node *node, bool terms_adjoin) {
  enum { LONG_SUM = 1 << 16, LONG_SHARE = 1 << 9 };
  const Counts counts = reduction_counts(node);
  const AcCudaTeams teams =
      ac_cuda_teams(extent_largest(counts.jobs), extent_largest(counts.terms), terms_adjoin);
  const ScalarOp combine = node->as.reduce.combine;
  const DType total = total_type(node_output(node, 0)->type, combine);
  const bool is_long = teams.terms > LONG_SUM && teams.parts.each / teams.size > LONG_SHARE;
  return total == TYPE_F32 && combine == OP_ADD && is_long ? TYPE_F64 : total;
}

static void reduce_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  const Counts counts = reduction_counts(node);
  for (int adjoin = 0; adjoin < 2; adjoin++) {
    const int64_t bytes = most_part_totals(counts.jobs, counts.terms, adjoin) *
                          dtype_size(reduction_total(node, adjoin));
    out->least_workspace = out->preferred_workspace = max_i64(out->least_workspace, bytes);
  }
}

static void reduce_emit(Emitter *e, const Step *step) {
  const ReductionLayouts r = reduction_layouts(e->cx, step);
  const Counts counts = reduction_counts(step->node);
  const Axes reduced = axes_between(r.kept.rank, r.kept.rank + r.reduced.rank);
  const int count = step->input_count;
  Nest n = nest_begin(e, step);
  if (extent_largest(counts.terms) > CUDA_MAX_ELEMENTS) n.index_type = "int64_t";
  const char **elements = NEW_ARRAY(e->cx, const char *, count);
  for (int slot = 0; slot < count; slot++)
    elements[slot] = terms_element(&n, nest_input(&n, slot), &r.layouts[slot], reduced);
  const char *result = terms_element(&n, nest_output(&n), &r.layouts[count], reduced);

  write_operation(&n, step->node->as.reduce.combine,
                  reduction_total(step->node, r.neighbours_are_terms));
  terms_open_method(&n, "Total", "term", "job at", NULL);
  text_line(&n.body, "return %s;", nest_expression(&n, elements));
  terms_open_method(&n, "void", "store", "job", "Total total");
  nest_store(&n, step->outputs->value->type, result, "total");
  finish_call(&n, "ac_cuda_reduce", counts, r.neighbours_are_terms);
}

const Kernel cuda_reduce_kernel = {"cuda_reduce", PRIM_REDUCE, reduce_accepts, reduce_needs,
                                   .emit = reduce_emit};

// Scans

static Counts scan_counts(const Node *node) {
  const Shape shape = node_output(node, 0)->shape;
  const int axis = node->as.along.axis;
  return (Counts){shape_count(shape_with(shape, axis, 1)), shape.dims[axis]};
}

// A running product of floats stays in order. Regrouped, a stretch of it could overflow by itself,
// and would then turn an earlier zero into NaN.
static bool scan_accepts(const Target *target, const Node *node) {
  (void)target;
  return are_worth_sharing(scan_counts(node)) &&
         !(node->as.along.combine == OP_MUL && dtype_is_float(node_output(node, 0)->type));
}

static DType scan_total(const Node *node) {
  return total_type(node_output(node, 0)->type, node->as.along.combine);
}

static void scan_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  const Counts counts = scan_counts(node);
  out->inputs[0].overwritable = true;
  out->least_workspace = out->preferred_workspace =
      teams_most_totals(counts.jobs, counts.terms) * dtype_size(scan_total(node));
}

static void scan_emit(Emitter *e, const Step *step) {
  const DType type = step->outputs->value->type;
  Layout layouts[] = {step->inputs->layout, step->outputs->layout};
  const int axis = terms_arrange_lines(layouts, step->node->as.along.axis);
  Nest n = nest_begin(e, step);
  const char *x = terms_element(&n, nest_input(&n, 0), &layouts[0], axis_bit(axis));
  const char *y = terms_element(&n, nest_output(&n), &layouts[1], axis_bit(axis));

  write_operation(&n, step->node->as.along.combine, scan_total(step->node));
  terms_open_method(&n, "Total", "term", "job at", NULL);
  text_line(&n.body, "return %s;", print_load(&n, type, x));
  terms_open_method(&n, "void", "store", "job at", "Total total");
  nest_store(&n, type, y, "total");
  finish_call(&n, "ac_cuda_scan", scan_counts(step->node), innermost_axis(layouts) == axis);
}

const Kernel cuda_scan_kernel = {"cuda_scan", PRIM_SCAN, scan_accepts, scan_needs,
                                 .emit = scan_emit};
