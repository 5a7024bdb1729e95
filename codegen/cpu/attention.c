// Attention, through runtime/cpu/attention.h. Every operand may have any strides.
#include "codegen/cpu/kernels.h"

#include "runtime/cpu/attention.h"

enum { Y, Q, K, V, MASK, OPERANDS };
enum { LEAST_SPAN = 24 }; // of queries, which still fill a register tile

typedef struct {
  Extent heads, queries, keys, depth, width;
  Extent whole_queries; // of which these may be a band
} Sizes;

static Sizes sizes_of(const Node *node) {
  Shape q = node_input(node, ATTENTION_Q)->shape, v = node_input(node, ATTENTION_V)->shape;
  const Extent whole = node->as.attention.whole_queries;
  return (Sizes){shape_count(shape_range(q, 0, q.rank - 2)),
                 q.dims[q.rank - 2],
                 v.dims[v.rank - 2],
                 q.dims[q.rank - 1],
                 v.dims[v.rank - 1],
                 whole != 0 ? whole : q.dims[q.rank - 2]};
}

// Each takes whole spans of queries.
static int threads_of(const Target *target, Sizes sizes) {
  return (int)min_i64(target->threads, extent_largest(sizes.heads) *
                                           ceil_div(extent_largest(sizes.queries), LEAST_SPAN));
}

static bool accepts(const Target *target, const Node *node) {
  (void)target;
  const Value *mask = node_input(node, ATTENTION_MASK);
  return cpu_takes_operands(node) && extent_least(sizes_of(node).depth) > 0 &&
         (!mask || mask->type == TYPE_BOOL || mask->type == TYPE_F32);
}

// What the kernel for few queries takes at a time: no rows where it would never run, or only on a
// sequence's own few keys.
static int few_rows(const Target *target, Sizes sizes) {
  const int lanes = cpu_arch(target)->lanes;
  if (sizes.whole_queries == sizes.keys ||
      !ac_attention_is_few(extent_least(sizes.whole_queries), extent_largest(sizes.keys), lanes))
    return 0;
  const int64_t queries = min_i64(extent_largest(sizes.queries), lanes / 2);
  return (int)min_i64(AC_FEW_ROWS, extent_largest(sizes.heads) * queries);
}

static int few_threads(const Target *target, Sizes sizes) {
  return (int)min_i64(target->threads, AC_FEW_STRETCHES * (int64_t)few_rows(target, sizes));
}

// The queries that a thread takes at a time, if it may take so many.
static int64_t span_of(const Target *target, const Node *node, int64_t most) {
  return round_up(min_i64(most, extent_largest(sizes_of(node).queries)), cpu_arch(target)->lanes);
}

static int64_t workspace_bytes(Context *cx, const Target *target, const Node *node, int64_t span) {
  const int lanes = cpu_arch(target)->lanes;
  const Sizes sizes = sizes_of(node);
  const int64_t depth = extent_largest(sizes.depth), width = extent_largest(sizes.width);
  const bool is_narrow = node_input(node, ATTENTION_K)->type != TYPE_F32 ||
                         node_input(node, ATTENTION_V)->type != TYPE_F32;
  const int64_t span_room = ac_attention_span_room(span, depth, width, is_narrow, lanes);
  const int64_t few_room = ac_attention_few_room(few_rows(target, sizes),
                                                 few_threads(target, sizes), depth, width, lanes);
  return checked_mul(cx, max_i64(checked_mul(cx, threads_of(target, sizes), span_room), few_room),
                     sizeof(float));
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  out->inputs[ATTENTION_Q].overwritable = true;
  out->least_workspace = workspace_bytes(cx, target, node, span_of(target, node, LEAST_SPAN));
  out->preferred_workspace =
      workspace_bytes(cx, target, node, span_of(target, node, AC_QUERY_SPAN));
}

// An AcAttention, whose fields' names start with `prefix`.
static void fields_attention(Fields *fields, const char *prefix, const Step *step, const Operand *y,
                             int threads) {
  Context *cx = fields->text.cx;
  const AttentionAttributes *attributes = &step->node->as.attention;
  const Operand *in = step->inputs, *mask = &in[ATTENTION_MASK];
  Sizes sizes = sizes_of(step->node);
  Layout layouts[OPERANDS] = {y->layout, in[ATTENTION_Q].layout, in[ATTENTION_K].layout,
                              in[ATTENTION_V].layout};
  int rank = layouts[Y].shape.rank;
  if (mask->value)
    layouts[MASK] =
        layout_broadcast(&mask->layout, shape_with(layouts[Y].shape, rank - 1, sizes.keys));

  fields_line(fields, ".%squeries = %s, .%skeys = %s, .%sdepth = %s, .%swidth = %s,", prefix,
              field_value(fields, sizes.queries), prefix, field_value(fields, sizes.keys), prefix,
              field_value(fields, sizes.depth), prefix, field_value(fields, sizes.width));
  fields_float(fields, pool_format(cx, "%sscale", prefix), attributes->scale);
  fields_flag(fields, pool_format(cx, "%scausal", prefix), attributes->causal);
  fields_flag(fields, pool_format(cx, "%szero_nan", prefix), attributes->zero_nan);
  fields_flag(fields, pool_format(cx, "%sbool_mask", prefix),
              mask->value && mask->value->type == TYPE_BOOL);
  if (attributes->past != 0) fields_extent(fields, "past", attributes->past);
  if (attributes->window) fields_extent(fields, "window", attributes->window);
  if (attributes->cap > 0) fields_float(fields, "cap", attributes->cap);
  static const char *const names[OPERANDS] = {"y", "q", "k", "v", "mask"};
  for (int i = 0; i < OPERANDS; i++)
    fields_matrix(fields, pool_format(cx, "%s%s", prefix, names[i]), &layouts[i]);
  Batch batch = batch_of(layouts, OPERANDS, rank - 2);
  fields_batch(fields, pool_format(cx, "%sbatch", prefix), &batch);
  fields_line(fields, ".%sthreads = %d,", prefix, threads);
}

static const char *key_type_constant(DType type) {
  switch (type) {
  case TYPE_F16: return "AC_KEYS_FLOAT16";
  case TYPE_BF16: return "AC_KEYS_BFLOAT16";
  case TYPE_I8: return "AC_KEYS_INT8";
  default: return "AC_KEYS_FLOAT32";
  }
}

static void fields_narrow_keys(Fields *fields, const Step *step) {
  static const char *const names[] = {"k", "v"};
  const Layout *y = &step->outputs[0].layout;
  Layout scales[COUNT_OF(names)] = {{{0}}};
  bool has_scales = false;
  for (int i = 0; i < COUNT_OF(names); i++) {
    const DType type = step->inputs[ATTENTION_K + i].value->type;
    if (type != TYPE_F32) fields_line(fields, ".%s_type = %s,", names[i], key_type_constant(type));
    const Operand *scale = &step->inputs[ATTENTION_K_SCALE + i];
    scales[i] = (Layout){y->shape};
    if (!scale->value) continue;
    has_scales = true;
    scales[i] = layout_broadcast(
        &scale->layout, shape_with(y->shape, y->shape.rank - 2, sizes_of(step->node).keys));
    fields_line(fields, ".%s_scales = %s,", names[i],
                field_value(fields, stride_of(&scales[i], y->shape.rank - 2)));
  }
  const Batch batch = batch_of(scales, COUNT_OF(scales), y->shape.rank - 2);
  if (has_scales) fields_batch(fields, "scale_batch", &batch);
}

static void fields_few(Fields *fields, const Target *target, const Node *node) {
  const AttentionAttributes *how = &node->as.attention;
  fields_line(fields, ".few_rows = %d, .few_threads = %d,", few_rows(target, sizes_of(node)),
              few_threads(target, sizes_of(node)));
  if (how->whole_queries != 0) fields_extent(fields, "whole_queries", how->whole_queries);
  if (how->first_query != 0) fields_extent(fields, "first_query", how->first_query);
}

static void emit(Emitter *e, const Step *step) {
  const Sizes sizes = sizes_of(step->node);
  Fields fields = cpu_fields(e, step, "runtime/cpu/attention.h");
  fields_attention(&fields, "", step, &step->outputs[0], threads_of(e->target, sizes));
  const bool has_all_room = step_scratch_bytes(step) >= step->needs.preferred_workspace;
  fields_extent(&fields, "span",
                span_of(e->target, step->node, has_all_room ? AC_QUERY_SPAN : LEAST_SPAN));
  fields_narrow_keys(&fields, step);
  if (few_rows(e->target, sizes)) fields_few(&fields, e->target, step->node);
  const char *parameters = fields_end(&fields, "AcAttention");
  emit_call(e, "ac_attention(run, &%s, &(AcAttentionOperands){%s, %s})", parameters,
            operand_addresses(e, step, ATTENTION_SCALED_INPUTS), emit_scratch(e, step));
}

const Kernel cpu_attention = {"attention", PRIM_ATTENTION, accepts, needs, NULL, emit};

// Each takes whole heads.
static int gradient_threads(const Target *target, Sizes sizes) {
  return (int)min_i64(target->threads, extent_largest(sizes.heads));
}

static void gradient_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const Sizes s = sizes_of(node);
  for (int i = 0; i < node->outputs.count; i++)
    out->outputs[i].unit_axes = last_axis_of(node_output(node, i));
  out->inputs[ATTENTION_Q].overwritable = out->inputs[ATTENTION_DY].overwritable = true;
  out->least_workspace = out->preferred_workspace =
      checked_mul(cx, gradient_threads(target, s) * (int64_t)sizeof(float),
                  ac_attention_gradient_room(extent_largest(s.queries), extent_largest(s.keys),
                                             extent_largest(s.depth), extent_largest(s.width)));
}

static bool gradient_accepts(const Target *target, const Node *node) {
  return attention_is_plain(&node->as.attention) && accepts(target, node) &&
         extent_least(sizes_of(node).width) > 0;
}

static void gradient_emit(Emitter *e, const Step *step) {
  static const char *const names[] = {"dq", "dk", "dv"};
  Fields fields = cpu_fields(e, step, "runtime/cpu/attention.h");
  fields_attention(&fields, "attention.", step, &step->inputs[ATTENTION_DY],
                   gradient_threads(e->target, sizes_of(step->node)));
  const int leading = step->outputs[0].layout.shape.rank - 2;
  Layout layouts[COUNT_OF(names)];
  for (int i = 0; i < COUNT_OF(names); i++) {
    layouts[i] = step->outputs[i].layout;
    fields_extent(&fields, names[i], stride_of(&layouts[i], leading));
  }
  const Batch batch = batch_of(layouts, COUNT_OF(layouts), leading);
  fields_batch(&fields, "batch", &batch);
  const char *parameters = fields_end(&fields, "AcAttentionGradient");
  emit_call(e, "ac_attention_gradient(run, &%s, %s, %s)", parameters,
            operand_addresses(e, step, ATTENTION_GRADIENT_INPUTS), emit_scratch(e, step));
}

const Kernel cpu_attention_gradient = {
    "attention_gradient", PRIM_ATTENTION_GRADIENT, gradient_accepts, gradient_needs, NULL,
    gradient_emit};
