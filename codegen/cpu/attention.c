// Attention, through runtime/cpu/attention.h. Every operand may have any strides.
#include "codegen/cpu/kernels.h"

enum { Y, Q, K, V, MASK, OPERANDS };

typedef struct {
  Extent heads, queries, keys, depth, width;
} Sizes;

static Sizes sizes_of(const Node *node) {
  Shape q = node_input(node, ATTENTION_Q)->shape, v = node_input(node, ATTENTION_V)->shape;
  return (Sizes){shape_count(shape_range(q, 0, q.rank - 2)), q.dims[q.rank - 2], v.dims[v.rank - 2],
                 q.dims[q.rank - 1], v.dims[v.rank - 1]};
}

// Each takes whole spans of queries.
static int threads_of(const Target *target, Sizes sizes) {
  return (int)min_i64(target->threads, extent_largest(sizes.heads) *
                                           ceil_div(extent_largest(sizes.queries), CPU_SPAN));
}

static bool accepts(const Target *target, const Node *node) {
  (void)target;
  const Value *mask = node_input(node, ATTENTION_MASK);
  return cpu_takes_operands(node) && extent_least(sizes_of(node).depth) > 0 &&
         (!mask || mask->type == TYPE_BOOL || mask->type == TYPE_F32);
}

static void needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const CpuArch *arch = cpu_arch(target);
  Sizes sizes = sizes_of(node);
  int64_t row_bytes = min_i64(CPU_SPAN, round_up(extent_largest(sizes.queries), arch->lanes)) *
                      (int64_t)sizeof(float);
  out->inputs[ATTENTION_Q].overwritable = true;
  out->least_workspace = out->preferred_workspace =
      checked_mul(cx, threads_of(target, sizes) * row_bytes,
                  extent_largest(extent_add(sizes.depth, sizes.width)));
}

static void emit(Emitter *e, const Step *step) {
  const AttentionAttributes *attributes = &step->node->as.attention;
  const Operand *in = step->inputs, *mask = &in[ATTENTION_MASK];
  Sizes sizes = sizes_of(step->node);
  Layout layouts[OPERANDS] = {step->outputs[0].layout, in[ATTENTION_Q].layout,
                              in[ATTENTION_K].layout, in[ATTENTION_V].layout};
  int rank = layouts[Y].shape.rank;
  if (mask->value)
    layouts[MASK] =
        layout_broadcast(&mask->layout, shape_with(layouts[Y].shape, rank - 1, sizes.keys));

  Fields fields = cpu_fields(e, step, "runtime/cpu/attention.h");
  fields_line(&fields, ".queries = %s, .keys = %s, .depth = %s, .width = %s,",
              emit_argument(e, sizes.queries), emit_argument(e, sizes.keys),
              emit_argument(e, sizes.depth), emit_argument(e, sizes.width));
  fields_line(&fields, ".scale = %s,%s%s%s", float_literal(e->cx, attributes->scale),
              attributes->causal ? " .causal = true," : "",
              attributes->zero_nan ? " .zero_nan = true," : "",
              mask->value && mask->value->type == TYPE_BOOL ? " .bool_mask = true," : "");
  static const char *const names[OPERANDS] = {"y", "q", "k", "v", "mask"};
  for (int i = 0; i < OPERANDS; i++) fields_matrix(&fields, names[i], &layouts[i]);
  Batch batch = batch_of(layouts, OPERANDS, rank - 2);
  fields_batch(&fields, "batch", &batch);
  fields_line(&fields, ".threads = %d,", threads_of(e->target, sizes));
  emit_call(e, "ac_attention(run, &%s, %s, %s, %s, %s, %s, %s)", fields_end(&fields, "AcAttention"),
            emit_address(e, &step->outputs[0]), emit_address(e, &in[ATTENTION_Q]),
            emit_address(e, &in[ATTENTION_K]), emit_address(e, &in[ATTENTION_V]),
            emit_address(e, mask), emit_scratch(e, step));
}

const Kernel cpu_attention = {"attention", PRIM_ATTENTION, accepts, needs, NULL, emit};
