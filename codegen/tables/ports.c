// Writes the tables of the inputs, the outputs and the states.
#include "codegen/tables/tables.h"
#include "codegen/tables/writer.h"
#include "runtime/formats/element.h"

#include <inttypes.h>

static void write_tensors(Tables *tables, const TensorList *tensors) {
  Context *cx = tables->cx;
  for (int i = 0; i < tensors->tensors.count; i++) {
    const PublicTensor *tensor = &tensors->tensors.items[i];
    const Value *value = tensor->value;
    tables_add_row(tables, "%s, %s, %d, LIST(%s), %" PRId64 ", %" PRId64,
                   quote_for_c(cx, tensor->name),
                   constant_name(cx, "arenac", dtype_name(value->type)), value->shape.rank,
                   boundary_dims(cx, &tensor->largest), value_bytes(value), tensor->offset);
  }
  const char *member = pool_format(cx, "description.%s", tensors->noun);
  const int count =
      tables_finish(tables, "arenac_tensor", pool_format(cx, "%ss", tensors->noun),
                    pool_format(cx, "%ss", member), "name, type, rank, shape, bytes, offset");
  tables_set_member(tables, pool_format(cx, "%s_count", member), count);
}

static void write_axes(Tables *tables, const TensorList *tensors) {
  Context *cx = tables->cx;
  Text *out = &tables->out;
  if (!tensors->tensors.count) return;
  text_print(out, "// formula, least, largest, dimension, depends on the data\n");
  text_print(out, "static const arenac_axis *const %s_axes[] = {\n", tensors->noun);
  for (int i = 0; i < tensors->tensors.count; i++) {
    const PublicTensor *tensor = &tensors->tensors.items[i];
    const Shape *shape = &tensor->value->shape;
    text_print(out, "    %s", shape->rank ? "(const arenac_axis[]){" : "NULL");
    for (int axis = 0; axis < shape->rank; axis++) {
      const Extent dim = shape->dims[axis];
      const Symbol *symbol = extent_symbol(dim);
      const bool is_partly_filled = tensor->extent >= 0 && axis == tensor->extent_axis;
      text_print(out, "%s{%s, %" PRId64 ", %" PRId64 ", %d, %d}", axis ? ", " : "",
                 quote_for_c(cx, extent_text(cx, dim)),
                 is_partly_filled ? 0 : max_i64(extent_least(dim), 0), extent_largest(dim),
                 symbol ? symbol->index : -1,
                 is_partly_filled || extent_mentions(dim, SYMBOL_MEASURED));
    }
    text_print(out, "%s,\n", shape->rank ? "}" : "");
  }
  text_print(out, "};\n\n");
  text_print(&tables->summary, "    .shapes.%ss = %s_axes,\n", tensors->noun, tensors->noun);
}

static const char *varying_shape(Tables *tables, const PublicTensor *tensor) {
  const Shape *shape = &tensor->value->shape;
  if (!shape_varies(*shape)) return "NULL, NULL, 0";
  const char *dims = tables_list(tables, shape->dims, shape->rank);
  const char *ceilings = tables_list(tables, tensor->ceilings.dims, shape->rank);
  const Extent room = extent_mul(shape_count(tensor->ceilings), dtype_size(tensor->value->type));
  return pool_format(tables->cx, "%s, %s, %s", dims, ceilings, tables_extent(tables, room));
}

static void write_ports(Tables *tables, const TensorList *tensors, bool are_inputs) {
  Context *cx = tables->cx;
  for (int i = 0; i < tensors->tensors.count; i++) {
    const PublicTensor *tensor = &tensors->tensors.items[i];
    const char *limit = tables_extent(
        tables, are_inputs ? input_index_limit(tables->plan->graph, tensor->value) : 0);
    tables_add_row(tables, "%d, %s, %d, %d, %s", tensor->port, limit, tensor->extent,
                   tensor->extent_axis, varying_shape(tables, tensor));
  }
  tables_finish(tables, "AcPort", pool_format(cx, "%s_ports", tensors->noun),
                pool_format(cx, "%ss", tensors->noun),
                "port, index limit, extent's output and axis, dims, ceilings, room");
}

static bool is_finite(Context *cx, const Tensor *tensor) {
  const PoolMark mark = pool_mark(cx);
  const bool finite =
      ac_all_finite((AcType)tensor->type, tensor_dense(cx, tensor)->data, tensor_count(tensor));
  pool_rewind(cx, mark);
  return finite;
}

static void write_roles(Tables *tables) {
  const Graph *graph = tables->plan->graph;
  for (int i = 0; i < graph->states.count; i++) {
    const GraphState *state = &graph->states.items[i];
    tables_add_row(tables, "%s, %s", role_constant(state->role),
                   tables_list(tables, state->order.dims, state->order.rank));
  }
  tables_finish(tables, "arenac_state", "roles", "roles", "role, order");
  text_print(&tables->summary, "    .fingerprint = 0x%" PRIx64 ",\n", graph->fingerprint);
}

static void write_training(Tables *tables, const Boundary *boundary) {
  const PublicTensor *first = boundary->lists[LIST_STATES].tensors.items;
  const PublicTensor *end = first + boundary->lists[LIST_STATES].tensors.count;
  for (const PublicTensor *at = first; at < end; at++) {
    const Tensor *initial = at->state->initial;
    tables_add_row(tables, "%" PRId64 ", %d", initial ? at->initial_offset : AC_NONE,
                   !initial || is_finite(tables->cx, initial));
  }
  tables_finish(tables, "AcInitial", "initials", "initials", "offset, is finite");
  tables_set_member(tables, "initial_bytes", boundary->initial_bytes);
  tables_set_member(tables, "trains", true);
}

void tables_write_boundary(Tables *tables) {
  const Boundary boundary = boundary_of(tables->plan);
  const Region *body = tables->plan->graph->body;
  for (int i = 0; i < boundary.figures.count; i++) {
    const Figure *figure = &boundary.figures.items[i];
    tables_set_member(tables, pool_format(tables->cx, "description.%s", figure->member),
                      figure->value);
  }
  for (int i = 0; i < LIST_COUNT; i++) {
    write_tensors(tables, &boundary.lists[i]);
    write_axes(tables, &boundary.lists[i]);
    write_ports(tables, &boundary.lists[i], i == LIST_INPUTS);
  }
  if (tables->plan->graph->states.count) write_roles(tables);
  if (graph_trains(tables->plan->graph)) write_training(tables, &boundary);
  tables_set_member(tables, "own_output_count", boundary.own_output_count);
  tables_set_member(tables, "input_port_count", body->parameters.count);
  tables_set_member(tables, "output_port_count", region_results(body).count);
  tables_write_sizes(tables, &boundary);
}
