// Reads and writes tables of buffers. Columns that the packer has no use for pass through.
#include "report/csv_buffers.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef enum { ID, LOWER, UPPER, SIZE, ALIGNMENT, OFFSET, GAPS, HINT, ROLE_COUNT } Role;

enum { REQUIRED_ROLES = SIZE + 1, MOST_TITLE_ROWS = 100 };

// The first name of each role is at its own index.
static const struct {
  const char *name;
  Role role;
} column_names[] = {
    {"id", ID},        {"lower", LOWER},         {"upper", UPPER},
    {"size", SIZE},    {"alignment", ALIGNMENT}, {"offset", OFFSET},
    {"gaps", GAPS},    {"hint", HINT},           {"buffer", ID},
    {"buffer_id", ID}, {"buffer id", ID},        {"begin", LOWER},
    {"start", LOWER},  {"end", UPPER},
};

typedef struct {
  CsvReader csv; // just past the header
  CsvRow header;
  int columns[ROLE_COUNT]; // or -1
  int required_found;
  int repeated;   // a column with the role of an earlier one, or 0
  bool inclusive; // lifetimes and gaps name their last step, not the one after
} Columns;

static Columns columns_from(CsvReader csv, CsvRow header) {
  Columns found = {.csv = csv, .header = header};
  for (Role role = 0; role < ROLE_COUNT; role++) found.columns[role] = -1;
  for (int column = 0; column < header.fields.count; column++) {
    for (int i = 0; i < COUNT_OF(column_names); i++) {
      if (strcasecmp(header.fields.items[column], column_names[i].name) != 0) continue;
      int role = column_names[i].role;
      if (found.columns[role] >= 0)
        found.repeated = column;
      else
        found.required_found += role < REQUIRED_ROLES;
      found.columns[role] = column;
      found.inclusive |= !strcmp(column_names[i].name, "end");
      header.fields.items[column] = column_names[i].name;
    }
  }
  return found;
}

// The header is the row, under any separator, that names most of the required columns.
static Columns find_header(CsvReader start) {
  Columns best = {0};
  for (const char *separator = ",;\t| "; *separator; separator++) {
    CsvReader csv = start;
    csv.separator = *separator;
    CsvRow row;
    for (int i = 0; i < MOST_TITLE_ROWS && csv_next_row(&csv, &row); i++) {
      Columns found = columns_from(csv, row);
      if (found.required_found == REQUIRED_ROLES) return found;
      if (found.required_found > best.required_found) best = found;
    }
  }
  return best;
}

static void check_header(Context *cx, const Columns *found) {
  if (!found->required_found) fail(cx, "no header names the columns id, lower, upper and size");
  for (int role = 0; role < REQUIRED_ROLES; role++)
    if (found->columns[role] < 0)
      fail(cx, "line %d: the header has no column '%s'; it needs id, lower, upper and size",
           found->header.line, column_names[role].name);
  if (found->repeated)
    fail(cx, "line %d: the column '%s' says again what an earlier one does", found->header.line,
         found->header.fields.items[found->repeated]);
}

// Also respells the field in plain digits, for the output.
static int64_t take_integer(const Columns *found, CsvRow *row, Role role) {
  Context *cx = found->csv.cx;
  int column = found->columns[role];
  const char *field = csv_field(row, column), *name = found->header.fields.items[column];
  int64_t value;
  const char *fault = csv_parse_integer(field, found->csv.separator, &value);
  if (fault && !*field) fail(cx, "line %d: %s %s", row->line, name, fault);
  if (fault)
    fail(cx, "line %d: %s '%.60s' %s", row->line, name, quote_for_terminal(cx, field), fault);
  if (field[strspn(field, "0123456789")])
    row->fields.items[column] = pool_format(cx, "%" PRId64, value);
  return value;
}

// Reads two numbers with `between` between them.
static bool scan_pair(const char **at, char between, int64_t *out_first, int64_t *out_second) {
  char *middle, *end;
  errno = 0;
  *out_first = strtoll(*at, &middle, 10);
  if (middle == *at || *middle != between) return false;
  *out_second = strtoll(middle + 1, &end, 10);
  *at = end;
  return end > middle + 1 && !errno && *out_second < INT64_MAX;
}

static int compare_gaps(const void *left, const void *right) {
  const PackGap *a = left, *b = right;
  if (a->lower != b->lower) return a->lower < b->lower ? -1 : 1;
  return (a->upper > b->upper) - (a->upper < b->upper);
}

static void take_gaps(const Columns *found, const CsvRow *row, PackBuffer *buffer) {
  Context *cx = found->csv.cx;
  const char *field = csv_field(row, found->columns[GAPS]);
  VECTOR(PackGap) gaps = {0};
  for (const char *at = field; *at;) {
    PackGap gap = {0};
    bool sound = scan_pair(&at, '-', &gap.lower, &gap.upper);
    if (sound && *at == '@') {
      at++;
      sound = scan_pair(&at, ':', &gap.from, &gap.to);
    }
    if (!sound || (*at && *at != ' '))
      fail(cx, "line %d: gaps '%.60s' is not a list like '2-5 7-9@0:64'", row->line,
           quote_for_terminal(cx, field));
    gap.upper += found->inclusive;
    PUSH(cx, &gaps, gap);
  }
  if (gaps.count) qsort(gaps.items, (size_t)gaps.count, sizeof(PackGap), compare_gaps);
  buffer->gaps = gaps.items;
  buffer->gap_count = gaps.count;
}

static PackBuffer take_buffer(const Columns *found, CsvRow *row) {
  Context *cx = found->csv.cx;
  if (row->fields.count > found->header.fields.count)
    fail(cx, "line %d: %d fields, but the header has %d", row->line, row->fields.count,
         found->header.fields.count);
  PackBuffer buffer = {.lower = take_integer(found, row, LOWER)};
  buffer.upper = take_integer(found, row, UPPER);
  if (__builtin_add_overflow(buffer.upper, (int)found->inclusive, &buffer.upper))
    fail(cx, "line %d: end is too large", row->line);
  buffer.size = take_integer(found, row, SIZE);
  if (*csv_field(row, found->columns[ALIGNMENT]))
    buffer.alignment = take_integer(found, row, ALIGNMENT);
  buffer.pinned = *csv_field(row, found->columns[OFFSET]);
  if (buffer.pinned) buffer.offset = take_integer(found, row, OFFSET);
  take_gaps(found, row, &buffer);
  return buffer;
}

// A spreadsheet's last row of sums would pass for one huge buffer.
static void refuse_totals(Context *cx, const BufferTable *table) {
  int last = table->rows.count - 1;
  if (last < 2) return;
  const char *id = csv_field(&table->rows.items[last], table->id_column);
  uint64_t sum = 0;
  for (int i = 0; i < last; i++) sum += (uint64_t)table->buffers.items[i].size;
  if (!strncasecmp(id, "total", 5) && sum == (uint64_t)table->buffers.items[last].size)
    fail(cx, "line %d: this looks like a row of totals; delete it, or rename it if it is a buffer",
         table->rows.items[last].line);
}

BufferTable buffer_table_read(Context *cx, const char *bytes, size_t size) {
  if (!size) fail(cx, "the file is empty; it needs a header such as id,lower,upper,size");
  Columns found = find_header(csv_open(cx, bytes, size));
  check_header(cx, &found);
  BufferTable table = {.header = found.header,
                       .id_column = found.columns[ID],
                       .offset_column = found.columns[OFFSET]};
  for (CsvRow row; csv_next_row(&found.csv, &row);) {
    PUSH(cx, &table.buffers, take_buffer(&found, &row));
    PUSH(cx, &table.rows, row);
  }
  if (found.csv.broken_line)
    fail(cx, "line %d: a quoted field is not closed, or has text after its closing quote",
         found.csv.broken_line);
  refuse_totals(cx, &table);
  if (table.offset_column < 0) {
    table.offset_column = table.header.fields.count;
    PUSH(cx, &table.header.fields, "offset");
  }
  return table;
}

static void print_row(const BufferTable *table, const CsvRow *row, const PackBuffer *buffer,
                      Text *out) {
  for (int column = 0; column < table->header.fields.count; column++) {
    if (column) text_append(out, ",", 1);
    if (buffer && column == table->offset_column)
      text_print(out, "%" PRId64, buffer->offset);
    else
      csv_print_field(out, csv_field(row, column));
  }
  text_append(out, "\n", 1);
}

void buffer_table_print(const BufferTable *table, Text *out) {
  print_row(table, &table->header, NULL, out);
  for (int i = 0; i < table->rows.count; i++)
    print_row(table, &table->rows.items[i], &table->buffers.items[i], out);
}
