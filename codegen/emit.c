#include "codegen/emit.h"

#include "base/words.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void emit_include(Emitter *e, const char *runtime_header) {
  if (table_get(&e->included, runtime_header)) return;
  table_set(e->cx, &e->included, runtime_header, e);
  text_line(&e->includes, "#include \"%s\"", runtime_header);
}

// The kernel's name goes first, so that no name from a model can be a keyword or one of libc's.
const char *emit_definition(Emitter *e, const Step *step, const char *before, const char *after) {
  const char *key = pool_format(e->cx, "%s %s", before, after);
  const char *name = table_get(&e->defined, key);
  if (name) return name;
  name = pool_format(e->cx, "%s_of_%s", identifier_from(e->cx, step->kernel->name),
                     identifier_from(e->cx, node_name(step->node)));
  name = table_claim(e->cx, &e->identifiers, name, '_');
  table_set(e->cx, &e->defined, key, (void *)name);
  const size_t length = strlen(before);
  const bool joined = length == 0 || strchr(" (*", before[length - 1]);
  text_print(&e->definitions, "%s%s%s%s", before, joined ? "" : " ", name, after);
  text_print(&e->definitions, "%s",
             e->definitions.chars[e->definitions.length - 1] == '\n' ? "\n" : "\n\n");
  return name;
}

const char *emit_storage_type(DType type) {
  switch (type) {
  case TYPE_F32: return "float";
  case TYPE_F64: return "double";
  case TYPE_F16: return "AcHalf";
  case TYPE_BF16: return "AcBFloat";
  case TYPE_I8: return "int8_t";
  case TYPE_I16: return "int16_t";
  case TYPE_I32: return "int32_t";
  case TYPE_I64: return "int64_t";
  case TYPE_U16: return "uint16_t";
  case TYPE_U32: return "uint32_t";
  case TYPE_U64: return "uint64_t";
  default: return "uint8_t";
  }
}

static const char *size_in_run(Context *cx, const Symbol *symbol, void *emitter) {
  const Emitter *e = emitter;
  if (symbol->kind == SYMBOL_TRIP) return "trip0";
  if (e->size_holders && !e->size_holders[symbol->index])
    e->size_holders[symbol->index] = e->step_number;
  return pool_format(cx, "AC_SIZE(%d)", symbol->index);
}

// The formulas of bands repeat their minima and maxima many times over, so long ones get names.
static const char *name_if_long(Context *cx, const char *call, void *emitter) {
  enum { LONGEST_CALL = 32 };
  Emitter *e = emitter;
  if (strlen(call) <= LONGEST_CALL || !e->plan) return call; // names need a program to be in
  const char *name = table_get(&e->named_sizes, call);
  if (name) return name;
  name = pool_format(cx, "SIZE_%d", e->named_sizes.count);
  table_set(cx, &e->named_sizes, call, (void *)name);
  text_print(&e->size_names, "#define %s %s\n", name, call);
  return name;
}

static const char *spell_extent(Emitter *e, Extent extent, bool as_factor) {
  const Notation in_c = {size_in_run,   e,   "ac_size_div", "ac_size_min",
                         "ac_size_max", " ", name_if_long};
  e->varying_extents += extent_varies(extent);
  return extent_spell(e->cx, extent, &in_c, as_factor);
}

const char *emit_extent(Emitter *e, Extent extent) { return spell_extent(e, extent, true); }

const char *emit_argument(Emitter *e, Extent extent) { return spell_extent(e, extent, false); }

const char *emit_advance(Emitter *e, const Advance *advance) {
  Text text = text_new(e->cx);
  for (; advance; advance = advance->next) {
    const bool back = stride_is_negative(advance->stride);
    text_print(&text, advance->alternates ? " %c trip%d %% 2 * %s" : " %c trip%d * %s",
               back ? '-' : '+', advance->depth,
               emit_extent(e, back ? extent_negate(advance->stride) : advance->stride));
  }
  return text_string(&text);
}

const char *emit_address(Emitter *e, const Operand *operand) {
  const Buffer *buffer = operand->buffer;
  if (!buffer) return "NULL";
  const char *type = emit_storage_type(operand->value->type);
  const Extent within = extent_mul(operand->layout.offset, dtype_size(operand->value->type));
  Text text = text_new(e->cx);
  if (buffer->space == SPACE_IO)
    text_print(&text, "AC_%s(%s, %d, %s)", buffer->kind == BUFFER_INPUT ? "INPUT" : "OUTPUT", type,
               buffer->port, emit_argument(e, within));
  else
    text_print(&text, "AC_%s(%s, %s)", buffer->space == SPACE_ARENA ? "ARENA" : "WEIGHT", type,
               emit_argument(e, extent_add(buffer->offset, within)));
  text_print(&text, "%s", emit_advance(e, operand->advance));
  return text.chars;
}

const char *emit_scratch(Emitter *e, const Step *step) {
  if (step_scratch_bytes(step) == 0) return "NULL";
  return pool_format(e->cx, "AC_ARENA(void, %lld)", (long long)step_scratch_offset(step));
}

// The fewest digits that read back as the same number.
static const char *shortest_literal(Context *cx, double number, bool single) {
  if (isnan(number)) return "NAN";
  if (isinf(number)) return number < 0 ? "-INFINITY" : "INFINITY";
  char digits[32];
  for (int precision = 6; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, number);
    if (single ? strtof(digits, NULL) == (float)number : strtod(digits, NULL) == number) break;
  }
  return pool_format(cx, "%s%s%s", digits, strpbrk(digits, ".e") ? "" : ".0", single ? "f" : "");
}

const char *emit_literal(Context *cx, DType type, Scalar value) {
  if (dtype_is_float(type))
    return shortest_literal(cx, type == TYPE_F64 ? value.f : (float)value.f, type != TYPE_F64);
  if (dtype_class(type) == CLASS_UNSIGNED)
    return pool_format(cx, "%llu%s", (unsigned long long)value.u, value.u > INT32_MAX ? "u" : "");
  return value.i == INT64_MIN ? "INT64_MIN" : pool_format(cx, "%lld", (long long)value.i);
}

void emit_call(Emitter *e, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_print(&e->call, "%s", pool_vformat(e->cx, format, arguments));
  va_end(arguments);
}

const char *float_literal(Context *cx, double number) {
  return emit_literal(cx, TYPE_F32, scalar_of(TYPE_F32, number));
}

Fields fields_begin(Emitter *e, const Step *step, const char *runtime_header) {
  emit_include(e, runtime_header);
  Fields fields = {e, step, text_new(e->cx), e->varying_extents};
  fields.text.indent = 1;
  return fields;
}

void fields_line(Fields *fields, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *line = pool_vformat(fields->text.cx, format, arguments);
  va_end(arguments);
  fields->text.indent -= line[0] == '}';
  text_line(&fields->text, "%s", line);
  fields->text.indent += line[0] && line[strlen(line) - 1] == '{';
}

void fields_flag(Fields *fields, const char *name, bool value) {
  if (value) fields_line(fields, ".%s = true,", name);
}

void fields_extent(Fields *fields, const char *name, Extent value) {
  fields_line(fields, ".%s = %s,", name, emit_argument(fields->emitter, value));
}

void fields_float(Fields *fields, const char *name, double value) {
  fields_line(fields, ".%s = %s,", name, float_literal(fields->text.cx, value));
}

// A function fills it in, so that steps with the same parameters share their code.
static const char *define_for_each_call(Fields *fields, const char *type) {
  Emitter *e = fields->emitter;
  const bool in_loop = fields->step->loop_depth > 0;
  Text body = text_new(e->cx);
  text_line(&body, "(const AcRun *run%s) {",
            in_loop ? ", __attribute__((unused)) int64_t trip0" : "");
  text_line(&body, "const %s fields = {", type);
  const Words lines = words_split(e->cx, text_string(&fields->text), "\n");
  for (int i = 0; i < lines.count; i++)
    if (*lines.items[i]) text_print(&body, "  %s\n", lines.items[i]);
  text_line(&body, "};");
  text_line(&body, "return fields;");
  text_line(&body, "}");
  const char *function = emit_definition(
      e, fields->step, pool_format(e->cx, "static __attribute__((noinline)) %s", type), body.chars);
  const char *name = table_claim(e->cx, &e->local_names, "fields", '_');
  text_line(&e->locals, "const %s %s = %s(run%s);", type, name, function, in_loop ? ", trip0" : "");
  return name;
}

const char *fields_end(Fields *fields, const char *type) {
  Context *cx = fields->text.cx;
  if (fields->emitter->varying_extents > fields->varying_extents)
    return define_for_each_call(fields, type);
  return emit_definition(fields->emitter, fields->step, pool_format(cx, "static const %s ", type),
                         pool_format(cx, " = {\n%s};\n", text_string(&fields->text)));
}

static const ScalarOp activation_ops[] = {
    [AC_IDENTITY] = OP_NONE,
    [AC_RELU] = OP_RELU,
    [AC_CLAMP] = OP_CLAMP,
    [AC_LEAKY_RELU] = OP_LEAKY_RELU,
    [AC_SIGMOID] = OP_SIGMOID,
    [AC_TANH] = OP_TANH,
    [AC_SILU] = OP_SILU,
    [AC_GELU] = OP_GELU,
    [AC_GELU_TANH] = OP_GELU_TANH,
    [AC_HARD_SIGMOID] = OP_HARD_SIGMOID,
    [AC_HARD_SWISH] = OP_HARD_SWISH,
};

AcActivation kernel_activation(Activation activation) {
  int function = COUNT_OF(activation_ops) - 1;
  while (function != AC_IDENTITY && activation_ops[function] != activation.op) function--;
  return (AcActivation){(AcFunction)function, (float)activation.alpha, (float)activation.beta};
}

bool kernels_take_activation(Activation activation) {
  return activation_ops[kernel_activation(activation).function] == activation.op;
}

const char *activation_literal(Context *cx, AcActivation activation) {
  const ScalarOp op = activation_ops[activation.function];
  const ScalarOpInfo *info = scalar_op_info(op);
  Text text = text_new(cx);
  text_print(&text, "{AC_%s", op == OP_NONE ? "IDENTITY" : info->name);
  if (info->arity > 1) text_print(&text, ", %s", float_literal(cx, activation.alpha));
  if (info->arity > 2) text_print(&text, ", %s", float_literal(cx, activation.beta));
  text_print(&text, "}");
  return text_string(&text);
}
