// MiniMalloc's CSV format: a header that names the columns, and a row for each buffer.
#pragma once

#include "report/csv.h"
#include "solvers/offsets/pack.h"

typedef struct {
  CsvRow header;
  VECTOR(CsvRow) rows;
  VECTOR(PackBuffer) buffers; // one for each row
  int id_column, offset_column;
} BufferTable;

// Fails, naming the line, on what cannot be read. Whether the values make sense is for the packer.
BufferTable buffer_table_read(Context *cx, const char *bytes, size_t size);
// The rows as they were read, with the buffers' offsets.
void buffer_table_print(const BufferTable *table, Text *out);
