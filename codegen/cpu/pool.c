// Pooling and its gradient, through runtime/cpu/channelwise.h and unpool.h.
#include "codegen/cpu/image.h"

static const char *const pool_names[] = {[POOL_MAX] = "AC_POOL_MAX",
                                         [POOL_SUM] = "AC_POOL_SUM",
                                         [POOL_AVERAGE] = "AC_POOL_AVERAGE",
                                         [POOL_AVERAGE_PADDED] = "AC_POOL_AVERAGE_PADDED"};

// Whether a window may reach past the padding, and whether there may be any padding.
static void pool_edges(const Node *node, bool *out_overhangs, bool *out_padded) {
  const Window *w = &node->as.pool.window;
  *out_overhangs = *out_padded = false;
  for (int i = 0; i < w->rank; i++) {
    const Extent inputs = node_input(node, 0)->shape.dims[FIRST_SPATIAL_AXIS + i];
    const Extent outputs = node_output(node, 0)->shape.dims[FIRST_SPATIAL_AXIS + i];
    const Extent reach = extent_mul_add(extent_sub(outputs, 1), w->stride[i], window_span(w, i));
    const Extent padded = extent_add(inputs, extent_add(w->pad_begin[i], w->pad_end[i]));
    *out_overhangs |= node->as.pool.overhang[i] != 0 && !extent_at_most(reach, padded);
    *out_padded |= w->pad_begin[i] != 0 || w->pad_end[i] != 0;
  }
}

// The runtime divides by all the taps or by those on the input. NULL where neither is right.
static const char *pool_name(const Node *node) {
  bool overhangs, padded;
  pool_edges(node, &overhangs, &padded);
  if (node->as.pool.kind != POOL_AVERAGE_PADDED || !overhangs)
    return pool_names[node->as.pool.kind];
  return padded ? NULL : pool_names[POOL_AVERAGE];
}

static bool pool_accepts(const Target *target, const Node *node) {
  (void)target;
  const Value *x = node_input(node, 0);
  return cpu_takes_operands(node) && node->as.pool.window.rank > 0 && pool_name(node) &&
         extent_largest(x->shape.dims[CHANNEL_AXIS]) >= FEW_CHANNELS && !is_model_input(x);
}

static void pool_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  out->outputs[0].unit_axes = out->inputs[0].unit_axes = axis_bit(CHANNEL_AXIS);
}

static void pool_emit(Emitter *e, const Step *step) {
  Fields fields = cpu_fields(e, step, "runtime/cpu/channelwise.h");
  fields_line(&fields, ".kind = %s, .channels = %s,", pool_name(step->node),
              emit_argument(e, step->inputs[0].layout.shape.dims[CHANNEL_AXIS]));
  fields_window(&fields, &step->node->as.pool.window, false, NULL);
  emit_call(e, "ac_pool(run, &%s, %s, %s)", fields_end(&fields, "AcPool"),
            emit_address(e, &step->outputs[0]), emit_address(e, &step->inputs[0]));
}

const Kernel cpu_pool = {"pool", PRIM_POOL, pool_accepts, pool_needs, NULL, pool_emit};

static bool suits_bytes(const Value *x, const Window *window) {
  return x->type == TYPE_F32 && shape_count(x->shape) != 0 && window_tap_type(window) == TYPE_U8 &&
         extent_largest(x->shape.dims[CHANNEL_AXIS]) >= FEW_CHANNELS && !is_model_input(x);
}

static const char *define_channel_window(Emitter *e, const Step *step, const Window *window,
                                         bool transposed) {
  Fields fields = cpu_fields(e, step, "runtime/cpu/unpool.h");
  fields_extent(&fields, "channels", step->inputs[0].layout.shape.dims[CHANNEL_AXIS]);
  fields_window(&fields, window, transposed, NULL);
  return fields_end(&fields, "AcChannelWindow");
}

static bool taps_accepts(const Target *target, const Node *node) {
  (void)target;
  return node->as.pool.kind == POOL_TAP && suits_bytes(node_input(node, 0), &node->as.pool.window);
}

static void taps_emit(Emitter *e, const Step *step) {
  const char *name = define_channel_window(e, step, &step->node->as.pool.window, false);
  emit_call(e, "ac_pool_taps(run, &%s, %s)", name, operand_addresses(e, step, 1));
}

const Kernel cpu_pool_taps = {"pool_taps", PRIM_POOL, taps_accepts, pool_needs, NULL, taps_emit};

static bool unpool_accepts(const Target *target, const Node *node) {
  (void)target;
  return suits_bytes(node_input(node, UNPOOL_X), &node->as.unpool);
}

static void unpool_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  pool_needs(cx, target, node, out);
  if (!node_input(node, UNPOOL_TAPS)) return;
  out->inputs[UNPOOL_X].dense = true;
  out->inputs[UNPOOL_TAPS] = out->inputs[UNPOOL_X];
}

static void unpool_emit(Emitter *e, const Step *step) {
  const char *name = define_channel_window(e, step, &step->node->as.unpool, true);
  emit_call(e, "ac_unpool(run, &%s, %s)", name, operand_addresses(e, step, UNPOOL_INPUTS));
}

const Kernel cpu_unpool = {"unpool", PRIM_UNPOOL, unpool_accepts, unpool_needs, NULL, unpool_emit};
