// Products, pools and sums of 8-bit codes, through runtime/cpu/narrow/integer.h.
#include "codegen/cpu/narrow.h"
#include "codegen/generic/nest.h"

#include <inttypes.h>

#define HEADER "runtime/cpu/narrow/integer.h"

static bool is_signed(const Value *value) { return value->type == TYPE_I8; }

// Weights are packed signed. Nibbles are so as they are.
static uint8_t flip_of(const Node *node) {
  const bool suits = is_signed(node_input(node, NARROW_WEIGHTS)) || node_quantization(node)->bits;
  return suits ? 0 : AC_SIGN_BIT;
}

static bool accepts_integers(const Node *node) {
  return narrow_is_integer(node) && narrow_takes_operands(node);
}

// `axis_of` gives an image's or a matrix's axis of columns.
static void need_columns_adjacent(const Node *node, Axes (*axis_of)(const Value *),
                                  KernelNeeds *out) {
  out->outputs[0].unit_axes = axis_of(node_output(node, 0));
  out->inputs[NARROW_X].unit_axes = axis_of(node_input(node, NARROW_X));
  out->inputs[NARROW_RESIDUAL] = (OperandNeeds){out->outputs[0].unit_axes, .overwritable = true};
  static const int vectors[] = {NARROW_BIAS, NARROW_SCALE, NARROW_ZERO};
  for (int i = 0; i < COUNT_OF(vectors); i++)
    out->inputs[vectors[i]].unit_axes = last_axis_of(node_input(node, vectors[i]));
}

static const char *codes_literal(Context *cx, AcCodes codes) {
  return pool_format(cx, "{.zero = %d, .low = %d, .high = %d}", codes.zero, codes.low, codes.high);
}

static void fields_sum(Fields *fields, const AcCodeSum *sum) {
  Context *cx = fields->text.cx;
  fields_line(fields, ".sum = {{%d, %d}, %d, %s, %s},", sum->weights[0], sum->weights[1],
              sum->offset, float_literal(cx, sum->factor), codes_literal(cx, sum->codes));
}

static void fields_form(Fields *fields) {
  Context *cx = fields->text.cx;
  const Node *node = fields->step->node;
  const Quantization *q = node_quantization(node);
  const Value *y = node_output(node, 0);
  fields_line(fields, ".form = {");
  fields_line(fields, ".finish = ac_finish_as_%s,",
              y->type == TYPE_F32   ? "floats"
              : y->type == TYPE_I32 ? "integers"
                                    : "codes");
  fields_flag(fields, "signed_input", is_signed(node_input(node, NARROW_X)));
  fields_flag(fields, "signed_weights", is_signed(node_input(node, NARROW_WEIGHTS)));
  fields_flag(fields, "signed_result", is_signed(y));
  fields_flag(fields, "nibbles", q->bits);
  fields_flag(fields, "gives_floats", y->type == TYPE_F32);
  fields_line(fields, ".input_zero = %d, .weight_zero = %d,", q->input_zero, q->weight_zero);
  fields_activation(fields, "activation", narrow_activation(node));
  if (dtype_is_byte(y->type)) fields_line(fields, ".codes = %s,", codes_literal(cx, q->codes));
  if (dtype_is_byte(y->type) && node_input(node, NARROW_RESIDUAL)) fields_sum(fields, &q->sum);
  fields_line(fields, "},");
}

static const char *operands_of(Emitter *e, const Step *step) {
  return pool_format(e->cx, "&(AcIntegerOperands){%s}", operand_addresses(e, step, NARROW_INPUTS));
}

// Matrix products

static bool has_packed_weights(const Node *node) {
  const Value *weights = node_input(node, NARROW_WEIGHTS);
  return weights->constant && weights->shape.rank == 2;
}

static AcCodeMatrix matmul_matrix(const Target *target, const Node *node) {
  const Shape x = node_input(node, NARROW_X)->shape, y = node_output(node, 0)->shape;
  return code_matrix(target, extent_largest(x.dims[x.rank - 1]), extent_largest(y.dims[y.rank - 1]),
                     node_quantization(node)->bits, true);
}

static bool matmul_accepts(const Target *target, const Node *node) {
  (void)target;
  const Shape x = node_input(node, NARROW_X)->shape;
  return accepts_integers(node) && extent_least(x.dims[x.rank - 1]) > 0 &&
         (has_packed_weights(node) ||
          (!node_quantization(node)->bits && !node_quantization(node)->quantizes_input));
}

// Each band reads all the weights again, so each thread should have a few tiles of rows in it.
static int64_t rows_quantized_at_once(const Target *target, const Node *node) {
  enum { ROWS_FOR_A_THREAD = 36 };
  const Shape x = node_input(node, NARROW_X)->shape;
  return min_i64((int64_t)ROWS_FOR_A_THREAD * target->threads,
                 shape_largest_count(shape_range(x, 0, x.rank - 1)));
}

static void matmul_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const AcCodeMatrix matrix = matmul_matrix(target, node);
  need_columns_adjacent(node, last_axis_of, out);
  if (!has_packed_weights(node)) {
    out->least_workspace = out->preferred_workspace = ac_code_matrix_bytes(&matrix);
    return;
  }
  out->inputs[NARROW_WEIGHTS].packing = pool_format(cx, "codes, %" PRId64 " deep, %d bits",
                                                    matrix.depth, node_quantization(node)->bits);
  out->inputs[NARROW_WEIGHTS].packed_bytes = ac_code_matrix_bytes(&matrix);
  if (node_quantization(node)->quantizes_input)
    out->least_workspace = out->preferred_workspace =
        rows_quantized_at_once(target, node) * matrix.depth;
}

static void matmul_pack(Context *cx, const Target *target, const Node *node, int slot,
                        void *zeroed_out) {
  (void)cx;
  const AcCodeMatrix matrix = matmul_matrix(target, node);
  AcCodeSource source =
      code_source(panel_source(node_input(node, slot)->constant, 0), flip_of(node));
  source.rows = matrix.depth;
  source.has_paired_rows = matrix.nibbles;
  ac_pack_codes(&matrix, source, zeroed_out);
}

static void matmul_emit(Emitter *e, const Step *step) {
  const MatmulShape m = matmul_shape(e, step);
  Fields fields = cpu_fields(e, step, HEADER);
  fields_form(&fields);
  fields_line(&fields, ".rows = %s, .depth = %s, .columns = %s,", emit_argument(e, m.rows.extent),
              emit_argument(e, m.depth), emit_argument(e, m.columns));
  fields_line(&fields, ".y = %s, .x = %s, .residual = %s,",
              emit_argument(e, m.rows.strides[PRODUCT_C]),
              emit_argument(e, m.rows.strides[PRODUCT_A]),
              emit_argument(e, m.rows.strides[PRODUCT_RESIDUAL]));
  const bool is_packed = has_packed_weights(step->node);
  if (!is_packed) fields_matrix(&fields, "weights", &m.layouts[PRODUCT_B]);
  fields_batch(&fields, "batch", &m.batch);
  const char *matmul = fields_end(&fields, "AcIntegerMatmul");
  if (node_quantization(step->node)->quantizes_input)
    emit_call(e, "ac_quantizing_matmul(run, &%s, %s, %s, %" PRId64 ")", matmul,
              operands_of(e, step), emit_scratch(e, step),
              rows_quantized_at_once(e->target, step->node));
  else
    emit_call(e, "ac_integer_matmul(run, &%s, %s, %s)", matmul, operands_of(e, step),
              is_packed ? "NULL" : emit_scratch(e, step));
}

const Kernel cpu_integer_matmul = {"integer_matmul", PRIM_NARROW_MATMUL, matmul_accepts,
                                   matmul_needs,     matmul_pack,        matmul_emit};

// Convolutions

static Axes channel_axis_of(const Value *image) {
  (void)image;
  return axis_bit(CHANNEL_AXIS);
}

static bool conv_accepts_integers(const Target *target, const Node *node) {
  (void)target;
  return accepts_integers(node) && node_input(node, NARROW_WEIGHTS)->constant;
}

static Shape phases_of(const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  Shape phases = shape_filled(conv->window.rank, 1);
  for (int i = 0; conv->transposed && i < phases.rank; i++)
    phases.dims[i] = min_i64(conv->window.size[i],
                             ac_phase_count(conv->window.stride[i], conv->window.dilation[i]));
  return phases;
}

// Packs one group's matrix for a phase, unless `zeroed_out` is NULL, and returns its size.
static int64_t pack_phase(const Target *target, const Node *node, int64_t group, const Shape *phase,
                          uint8_t *zeroed_out) {
  const ConvAttributes *conv = &node->as.conv;
  const Shape phases = phases_of(node);
  Shape taps = phases;
  for (int i = 0; i < taps.rank; i++)
    taps.dims[i] =
        ac_phase_taps(conv->window.size[i], shape_number(&phases, i), shape_number(phase, i));
  const int64_t channels = channels_of(node_input(node, NARROW_X)) / conv->groups;
  const AcCodeMatrix matrix =
      code_matrix(target, shape_largest_count(taps) * channels,
                  channels_of(node_output(node, 0)) / conv->groups, conv->quantization.bits, true);
  if (!zeroed_out) return ac_code_matrix_bytes(&matrix);
  int64_t row = 0;
  FOR_EACH_INDEX (within, taps) {
    Shape tap = within;
    for (int i = 0; i < tap.rank; i++)
      tap.dims[i] = extent_mul_add(within.dims[i], phases.dims[i], phase->dims[i]);
    PanelSource source = conv_tap_source(node, group, &tap);
    source.first_row = row;
    ac_pack_codes(&matrix, code_source(source, flip_of(node)), zeroed_out);
    row += channels;
  }
  return ac_code_matrix_bytes(&matrix);
}

static int64_t pack_group(const Target *target, const Node *node, int64_t group,
                          uint8_t *zeroed_out) {
  const Shape phases = phases_of(node);
  int64_t bytes = 0;
  FOR_EACH_INDEX (phase, phases)
    bytes += pack_phase(target, node, group, &phase, zeroed_out ? zeroed_out + bytes : NULL);
  return bytes;
}

static void conv_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const ConvAttributes *conv = &node->as.conv;
  need_columns_adjacent(node, channel_axis_of, out);
  out->inputs[NARROW_WEIGHTS].packing =
      pool_format(cx, "codes of %" PRId64 " groups, %d bits%s", conv->groups,
                  conv->quantization.bits, conv->transposed ? shape_text(cx, phases_of(node)) : "");
  out->inputs[NARROW_WEIGHTS].packed_bytes =
      checked_mul(cx, conv->groups, pack_group(target, node, 0, NULL));
}

static void conv_pack_codes(Context *cx, const Target *target, const Node *node, int slot,
                            void *zeroed_out) {
  (void)cx, (void)slot;
  uint8_t *out = zeroed_out;
  for (int64_t group = 0; group < node->as.conv.groups; group++)
    out += pack_group(target, node, group, out);
}

static void emit_window_product(Emitter *e, const Step *step, const char *function) {
  const ConvAttributes *conv = &step->node->as.conv;
  Fields fields = cpu_fields(e, step, HEADER);
  fields_form(&fields);
  fields_line(&fields, ".groups = %" PRId64 ", .channels = %" PRId64 ", .filters = %" PRId64 ",",
              conv->groups, channels_of(step->inputs[NARROW_X].value) / conv->groups,
              channels_of(step->outputs[0].value) / conv->groups);
  fields_window(&fields, &conv->window, conv->transposed, &step->inputs[NARROW_RESIDUAL]);
  emit_call(e, "%s(run, &%s, %s)", function, fields_end(&fields, "AcIntegerConv"),
            operands_of(e, step));
}

static void conv_emit(Emitter *e, const Step *step) {
  emit_window_product(e, step, "ac_integer_conv");
}

const Kernel cpu_integer_conv = {"integer_conv", PRIM_NARROW_CONV, conv_accepts_integers,
                                 conv_needs,     conv_pack_codes,  conv_emit};

// Depthwise convolutions

static int64_t vector_bytes(const Target *target) {
  return (int64_t)AC_WORD * cpu_arch(target)->lanes;
}

static bool depthwise_accepts(const Target *target, const Node *node) {
  const int64_t groups = node->as.conv.groups;
  return conv_accepts_integers(target, node) && groups > 1 &&
         channels_of(node_input(node, NARROW_X)) == groups &&
         channels_of(node_output(node, 0)) == groups;
}

static void depthwise_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  const ConvAttributes *conv = &node->as.conv;
  need_columns_adjacent(node, channel_axis_of, out);
  out->inputs[NARROW_WEIGHTS].packing =
      pool_format(cx, "depthwise codes, flipped by %d%s", flip_of(node),
                  conv->transposed ? ", transposed" : "");
  out->inputs[NARROW_WEIGHTS].packed_bytes =
      checked_mul(cx, round_up(conv->groups, vector_bytes(target)), window_taps(&conv->window));
}

static void depthwise_pack(Context *cx, const Target *target, const Node *node, int slot,
                           void *zeroed_out) {
  (void)cx, (void)slot;
  const Shape taps = conv_taps(node);
  const int64_t unit = vector_bytes(target);
  for (int64_t channel = 0; channel < node->as.conv.groups; channel++) {
    int64_t at = channel / unit * unit * shape_largest_count(taps) + channel % unit;
    FOR_EACH_INDEX (tap, taps) {
      const AcCodeSource source = code_source(conv_tap_source(node, channel, &tap), flip_of(node));
      ((uint8_t *)zeroed_out)[at] = ac_source_code(&source, 0, 0);
      at += unit;
    }
  }
}

static void depthwise_emit(Emitter *e, const Step *step) {
  emit_window_product(e, step, "ac_integer_depthwise");
}

const Kernel cpu_integer_depthwise = {"integer_depthwise", PRIM_NARROW_CONV, depthwise_accepts,
                                      depthwise_needs,     depthwise_pack,   depthwise_emit};

// Pools

static bool pool_accepts(const Target *target, const Node *node) {
  (void)target;
  const Value *x = node_input(node, 0);
  const PoolKind kind = node->as.pool.kind;
  return dtype_is_byte(x->type) && (kind == POOL_MAX || kind == POOL_SUM) &&
         shape_count(x->shape) != 0 && shape_count(node_output(node, 0)->shape) != 0 &&
         extent_largest(x->shape.dims[CHANNEL_AXIS]) >= FEW_CHANNELS && !is_model_input(x);
}

static void pool_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  out->outputs[0].unit_axes = out->inputs[0].unit_axes = axis_bit(CHANNEL_AXIS);
}

// A sum is a depthwise convolution by ones.
static void pool_emit(Emitter *e, const Step *step) {
  const Operand *x = step->inputs;
  const bool sums = step->node->as.pool.kind == POOL_SUM;
  Fields fields = cpu_fields(e, step, HEADER);
  if (sums)
    fields_line(&fields, ".form.finish = ac_finish_as_integers, .form.signed_weights = true,");
  fields_flag(&fields, sums ? "form.signed_input" : "is_signed", is_signed(x->value));
  fields_extent(&fields, sums ? "groups" : "channels", x->layout.shape.dims[CHANNEL_AXIS]);
  fields_window(&fields, &step->node->as.pool.window, false, NULL);
  if (sums)
    emit_call(e, "ac_integer_depthwise(run, &%s, &(AcIntegerOperands){.y = %s, .x = %s})",
              fields_end(&fields, "AcIntegerConv"), emit_address(e, step->outputs),
              emit_address(e, x));
  else
    emit_call(e, "ac_byte_max_pool(run, &%s, %s)", fields_end(&fields, "AcBytePool"),
              operand_addresses(e, step, 1));
}

const Kernel cpu_byte_pool = {"byte_pool", PRIM_POOL, pool_accepts, pool_needs, NULL, pool_emit};

// Sums

static void sum_emit(Emitter *e, const Step *step) {
  const int count = 1 + step->input_count;
  Layout layouts[3] = {step->outputs->layout};
  for (int i = 1; i < count; i++)
    layouts[i] = layout_broadcast(&step->inputs[i - 1].layout, layouts[0].shape);
  arrange_layouts(layouts, count, layout_order(layouts));
  const int last = layouts[0].shape.rank - 1;
  Fields fields = cpu_fields(e, step, HEADER);
  fields_sum(&fields, &step->node->as.code_sum.sum);
  fields_extent(&fields, "length", layouts[0].shape.dims[last]);
  for (int i = 0; i < count; i++) {
    fields_extent(&fields, pool_format(e->cx, "steps[%d]", i), inner_stride_of(&layouts[i], last));
    fields_flag(&fields, pool_format(e->cx, "is_signed[%d]", i - 1),
                i && is_signed(step->inputs[i - 1].value));
  }
  const Batch rows = batch_of(layouts, count, last);
  fields_batch(&fields, "rows", &rows);
  emit_call(e, "ac_byte_sum(run, &%s, %s%s)", fields_end(&fields, "AcByteSum"),
            operand_addresses(e, step, step->input_count), step->input_count > 1 ? "" : ", NULL");
}

const Kernel cpu_byte_sum = {"byte_sum", PRIM_CODE_SUM, .needs = map_needs, .emit = sum_emit};
