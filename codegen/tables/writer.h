// What the parts of the host's tables are written with: rows, and the extents in them.
#pragma once

#include "codegen/tables/boundary.h"

typedef struct {
  Context *cx;
  const Plan *plan;
  Text out;
  Text summary; // the members of ac_model that point at the tables
  Text rows;    // of the table being written
  int row_count;
  Extents formulas;    // that the rows so far mention, by their numbers
  Table formula_names; // by their text
} Tables;

void tables_add_row(Tables *tables, const char *format, ...) PRINTF_LIKE(2, 3);
void tables_set_member(Tables *tables, const char *member, int64_t value);
// Defines the table, and points the member of ac_model at it. C has no empty arrays, so a table
// without rows is left out and its pointer stays NULL. Returns the number of rows.
int tables_finish(Tables *tables, const char *type, const char *name, const char *member,
                  const char *columns);
// The same for the members NOUNs and NOUN_count.
void tables_finish_counted(Tables *tables, const char *type, const char *noun, const char *columns);

const char *tables_extent(Tables *tables, Extent extent); // as an AcExtent
const char *tables_list(Tables *tables, const Extent *extents, int count);
// Defines the function behind every formula that those two have met.
void tables_write_formulas(Tables *tables);

// ports.c
void tables_write_boundary(Tables *tables);
// sizes.c
void tables_write_sizes(Tables *tables, const Boundary *boundary);
