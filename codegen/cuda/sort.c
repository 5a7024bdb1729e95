// The CUDA kernels for sorts of long lines, and for scatters of many indices.
#include "codegen/cuda/terms.h"

#define SORT_HEADER "runtime/cuda/sort.cuh"

// Sorts

typedef struct {
  Extent lines, length, count; // the first `count` of each line are wanted
} SortCounts;

static SortCounts sort_counts(const Node *node) {
  const Shape shape = node_input(node, 0)->shape;
  const int axis = node->as.along.axis;
  return (SortCounts){shape_count_of(shape, ~axis_bit(axis)), shape.dims[axis],
                      node->as.along.count};
}

// Whether a reduction finds all that is wanted. A run that wants nothing skips the step.
static bool wants_only_first(SortCounts counts) { return extent_largest(counts.count) == 1; }

static bool sort_accepts(const Target *target, const Node *node) {
  (void)target;
  return shape_largest_count(node_output(node, 0)->shape) > 0 &&
         shape_largest_count(node_input(node, 0)->shape) <= CUDA_MAX_ELEMENTS &&
         extent_largest(sort_counts(node).length) >= FEWEST_SHARED_TERMS;
}

static void sort_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  const SortCounts counts = sort_counts(node);
  out->least_workspace = out->preferred_workspace =
      wants_only_first(counts)
          ? teams_most_totals(counts.lines, counts.length) * AC_CUDA_RANKED_BYTES
          : most_sort_workspace(counts.lines, counts.length, counts.count, false);
}

static void sort_emit(Emitter *e, const Step *step) {
  const SortCounts counts = sort_counts(step->node);
  Layout layouts[] = {step->inputs->layout, step->outputs->layout};
  const int axis = terms_arrange_lines(layouts, step->node->as.along.axis);
  Nest n = nest_begin(e, step);
  n.holds_lengths = true;
  const char *x = terms_element(&n, nest_input(&n, 0), &layouts[0], axis_bit(axis));
  const char *y = terms_element(&n, nest_output(&n), &layouts[1], axis_bit(axis));

  terms_open_method(&n, "uint64_t", "key", "job at", NULL);
  text_line(&n.body, "return %s;", print_sort_key(&n, x));
  terms_open_method(&n, "void", "put", "job at position", NULL);
  text_line(&n.body, "%s = position;", y);
  const char *keys = terms_finish(&n, SORT_HEADER);
  if (wants_only_first(counts))
    emit_call(e, "ac_cuda_find_first(run, %s, %s, %s)", keys,
              teams_text(e, counts.lines, counts.length, innermost_axis(layouts) == axis),
              emit_scratch(e, step));
  else
    emit_call(e, "ac_cuda_sort(run, %s, ac_cuda_first_runs(%s, %s, %s), %s)", keys,
              emit_argument(e, counts.lines), emit_argument(e, counts.length),
              emit_argument(e, counts.count), emit_scratch(e, step));
}

const Kernel cuda_sort_kernel = {"cuda_sort", PRIM_SORT, sort_accepts, sort_needs,
                                 .emit = sort_emit};

// Scatters

enum { UPDATES = 1, FIRST_INDEX }; // slots

typedef struct {
  Extent indices, copies; // each index stands for so many elements
} ScatterCounts;

static ScatterCounts scatter_counts(const Node *node) {
  const Shape data = node_input(node, 0)->shape;
  const int first = node->as.along.axis, end = first + node->inputs.count - FIRST_INDEX;
  return (ScatterCounts){shape_count(terms_domain(node, FIRST_INDEX)),
                         shape_count_of(data, ~axes_between(first, end))};
}

// The loop nest takes the indices in turn, with a thread for each copy.
static bool scatter_accepts(const Target *target, const Node *node) {
  enum { BUSY_COPIES = AC_CUDA_BUSY_BLOCKS * AC_CUDA_TEAM_BLOCK };
  (void)target;
  const ScatterCounts counts = scatter_counts(node);
  const int64_t indices = extent_largest(counts.indices), copies = extent_largest(counts.copies);
  return shape_largest_count(node_output(node, 0)->shape) > 0 && copies < BUSY_COPIES &&
         indices >= FEWEST_SHARED_TERMS && indices <= CUDA_MAX_ELEMENTS / copies;
}

static void scatter_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  const Extent count = scatter_counts(node).indices;
  out->least_workspace = out->preferred_workspace = most_sort_workspace(1, count, count, true);
}

// The key of an index is the offset that it picks in the output.
static void write_key(Nest *n, const Indexing *indexing) {
  const Step *step = n->step;
  const char *offset = "0";
  terms_open_method(n, "uint64_t", "key", "job at", NULL);
  for (int k = 0; k < indexing->count; k++) {
    const int slot = indexing->first_slot + k;
    const Layout layout = layout_broadcast(&step->inputs[slot].layout, indexing->indices);
    const char *index = terms_element(n, nest_input(n, slot), &layout, ~(Axes)0);
    offset = nest_sum(n, offset, nest_pick(n, index, &step->outputs->layout, indexing->axis + k));
  }
  nest_fault(n);
  text_line(&n->body, "return (uint64_t)(%s);", offset);
}

// The plan has put the data into the output.
static void scatter_emit(Emitter *e, const Step *step) {
  const Indexing indexing = node_indexing(e->cx, step->node);
  const Axes axes = axes_between(indexing.axis, indexing.axis + indexing.indices.rank);
  const Layout data = indexing_data_layout(&indexing, &step->outputs->layout);
  const Layout updates = layout_broadcast(&step->inputs[UPDATES].layout, indexing.domain);
  const ScatterCounts counts = scatter_counts(step->node);
  const ScalarOp combine = step->node->as.along.combine;
  const DType type = step->outputs->value->type;
  Nest n = nest_begin(e, step);
  n.holds_lengths = true;

  text_line(&n.body, "using Element = %s;", emit_storage_type(type));
  text_line(&n.body, "static constexpr bool replaces = %s;", combine ? "false" : "true");
  write_key(&n, &indexing);
  terms_open_method(&n, "Element &", "target", "job", "uint64_t key");
  text_line(&n.body, "return %s[%s];", nest_output(&n),
            nest_sum(&n, "(int64_t)key", terms_offset(&n, &data, ~axes, "job")));
  terms_open_method(&n, "Element", "update", "job at", NULL);
  text_line(&n.body, "return %s;", terms_element(&n, nest_input(&n, UPDATES), &updates, axes));
  if (combine) {
    terms_open_method(&n, "Element", "combine", "", "Element a, Element b");
    nest_combine_into(&n, combine, type, "a", "b");
    text_line(&n.body, "return a;");
  }
  emit_call(e, "ac_cuda_scatter(run, %s, %s, %s, %s)", terms_finish(&n, SORT_HEADER),
            cuda_int(e, counts.indices), cuda_int(e, counts.copies), emit_scratch(e, step));
}

const Kernel cuda_scatter_kernel = {"cuda_scatter", PRIM_SCATTER, scatter_accepts, scatter_needs,
                                    .emit = scatter_emit};
