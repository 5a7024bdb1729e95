// Comma-separated text, read in the forms that spreadsheets save and written in the plainest one.
#pragma once

#include "base/text.h"

typedef struct {
  VECTOR(const char *) fields; // unquoted and trimmed, without the empty ones at the end
  int line;                    // where the row starts, from 1
} CsvRow;

// A copy of a reader reads on from the same place.
typedef struct {
  Context *cx;
  const char *at;
  int line;
  char separator;
  int broken_line; // where a quotation opened and did not close properly, or 0
} CsvReader;

// Takes UTF-8 and other supersets of ASCII, or UTF-16, with any line endings. The bytes must be
// followed by a zero.
CsvReader csv_open(Context *cx, const char *bytes, size_t size);
// Skips blank rows. Returns false at the end of the text, or at a broken quotation.
bool csv_next_row(CsvReader *reader, CsvRow *out_row);
static inline const char *csv_field(const CsvRow *row, int column) {
  return column >= 0 && column < row->fields.count ? row->fields.items[column] : "";
}

// Reads 1024, 1024.0, 1,048,576 or 1.024E+03. Returns what is wrong with the field, or NULL.
const char *csv_parse_integer(const char *field, char separator, int64_t *out_value);

void csv_print_field(Text *out, const char *field);
