#include "passes/fuse/mask.h"

#include "passes/fuse/view.h"

typedef struct {
  const Mask *mask;
  Extent queries, keys;
  Tensor elements;
  Shape rows; // an index for each that may differ from the others
} MaskTable;

static bool read_table(const Mask *mask, MaskTable *out) {
  Value *value = mask->condition ? mask->condition : mask->term;
  const int rank = value->shape.rank;
  if (rank < 2) return false;
  *out = (MaskTable){mask, value->shape.dims[rank - 2], value->shape.dims[rank - 1]};
  const View view = view_resolve(view_of(value, value->shape));
  if (!view_at_largest(&view, &out->elements)) return false;
  out->rows = shape_with(layout_unbroadcast(&out->elements.layout).shape, rank - 1, 1);
  out->rows.dims[rank - 2] = extent_largest(out->queries);
  return true;
}

// What the mask adds to each score of one row.
typedef struct {
  const MaskTable *table;
  int64_t query, start, stride;
} Row;

static Row row_at(const MaskTable *table, const Shape *index) {
  return (Row){table, shape_number(index, index->rank - 2),
               layout_locate(&table->elements.layout, index),
               tensor_stride(&table->elements, index->rank - 1)};
}

static double added_at(const Row *row, int64_t key) {
  const Mask *mask = row->table->mask;
  const Tensor *elements = &row->table->elements;
  const Scalar element =
      scalar_load(elements->type, tensor_address(elements, row->start + key * row->stride));
  if (!mask->condition) return element.f;
  return (element.u != 0) == mask->hides_when_true ? mask->fill : 0;
}

bool mask_is_causal(const Mask *mask, Extent queries, Extent keys, double hidden) {
  MaskTable table;
  if (!read_table(mask, &table) || table.queries != queries || table.keys != keys) return false;
  const int64_t most_keys = extent_largest(keys);
  FOR_EACH_INDEX (index, table.rows) {
    const Row row = row_at(&table, &index);
    for (int64_t key = 0; key < most_keys; key++)
      if (key <= row.query ? added_at(&row, key) != 0 : !(added_at(&row, key) <= hidden))
        return false;
  }
  return true;
}

// The key must be among those that every run with this query has.
bool mask_spares_every_row(const Mask *mask) {
  MaskTable table;
  if (!read_table(mask, &table)) return false;
  const bool has_diagonal = extent_at_most(table.queries, table.keys);
  FOR_EACH_INDEX (index, table.rows) {
    const Row row = row_at(&table, &index);
    int64_t key = max_i64(extent_least(table.keys) - 1, has_diagonal ? row.query : 0);
    while (key >= 0 && added_at(&row, key) != 0) key--;
    if (key < 0) return false;
  }
  return true;
}
