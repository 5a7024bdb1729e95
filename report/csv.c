// Splits text into rows and fields, and reads the whole numbers in them.
#include "report/csv.h"

#include <stdlib.h>
#include <string.h>

static const char NOT_WHOLE[] = "is not a whole number", TOO_LARGE[] = "is too large";

static void append_utf8(Text *text, uint32_t code) {
  static const unsigned char leads[] = {0x00, 0xc0, 0xe0, 0xf0};
  int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  char bytes[4] = {(char)(leads[extra] | code >> 6 * extra)};
  for (int i = 1; i <= extra; i++) bytes[i] = (char)(0x80 | (code >> 6 * (extra - i) & 0x3f));
  text_append(text, bytes, (size_t)extra + 1);
}

static uint32_t utf16_unit(const unsigned char *bytes, bool big_endian) {
  return (uint32_t)bytes[!big_endian] << 8 | bytes[big_endian];
}

static Text from_utf16(Context *cx, const unsigned char *bytes, size_t size, bool big_endian) {
  Text text = text_new(cx);
  for (size_t at = 0; at + 2 <= size; at += 2) {
    uint32_t code = utf16_unit(bytes + at, big_endian);
    if (code >> 10 == 0x36 && at + 4 <= size) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (utf16_unit(bytes + at, big_endian) & 0x3ff));
    }
    append_utf8(&text, code);
  }
  return text;
}

CsvReader csv_open(Context *cx, const char *bytes, size_t size) {
  if (!strncmp(bytes, "PK\3\4", 4) || !strncmp(bytes, "\xd0\xcf\x11\xe0", 4))
    fail(cx, "this is a workbook or an archive; save the sheet as CSV");
  if (!strncmp(bytes, "\x1f\x8b", 2)) fail(cx, "this is compressed; unpack it with gunzip");
  bool big_endian = size >= 2 && (!strncmp(bytes, "\xfe\xff", 2) || (!bytes[0] && bytes[1]));
  bool little_endian = size >= 2 && (!strncmp(bytes, "\xff\xfe", 2) || (bytes[0] && !bytes[1]));
  if (big_endian || little_endian) {
    Text text = from_utf16(cx, (const unsigned char *)bytes, size, big_endian);
    bytes = text_string(&text);
    size = text.length;
  }
  if (strlen(bytes) != size) fail(cx, "this is not a text file; expected CSV");
  if (!strncmp(bytes, "\xef\xbb\xbf", 3)) bytes += 3;
  return (CsvReader){.cx = cx, .at = bytes, .line = 1, .separator = ','};
}

// The bytes of the space at `at`: ordinary, no-break or narrow, or DOS's end-of-file mark.
static int space_length(const char *at, char separator) {
  if (*at != separator && (*at == ' ' || *at == '\t' || *at == '\x1a')) return 1;
  return !strncmp(at, "\xc2\xa0", 2) ? 2 : !strncmp(at, "\xe2\x80\xaf", 3) ? 3 : 0;
}

static const char *skip_spaces(const char *at, char separator) {
  for (int length; (length = space_length(at, separator));) at += length;
  return at;
}

static bool ends_line(const char *at) { return *at == '\n' || (*at == '\r' && at[1] != '\n'); }

static bool ends_field(const CsvReader *reader, char c) {
  return c == reader->separator || c == '\n' || c == '\r' || !c;
}

static const char *copy_trimmed(Context *cx, const char *start, const char *end, bool quoted) {
  char *field = pool_alloc(cx, end - start + 1, 1), *out = field, *last = field;
  for (const char *at = skip_spaces(start, 0); at < end;) {
    int space = space_length(at, 0);
    if (quoted && *at == '"') at++;
    for (int i = 0; i < (space ? space : 1); i++) *out++ = *at++;
    if (!space) last = out;
  }
  *last = 0;
  return field;
}

// Returns NULL for a broken quotation.
static const char *read_field(CsvReader *reader) {
  const char *start = skip_spaces(reader->at, reader->separator), *end = start;
  if (*start != '"') {
    while (!ends_field(reader, *end)) end++;
    reader->at = end;
    return copy_trimmed(reader->cx, start, end, false);
  }
  int first_line = reader->line;
  for (end = ++start; *end && (*end != '"' || end[1] == '"'); end += *end == '"' ? 2 : 1)
    reader->line += ends_line(end);
  reader->at = *end ? skip_spaces(end + 1, reader->separator) : end;
  if (*end && ends_field(reader, *reader->at)) return copy_trimmed(reader->cx, start, end, true);
  reader->broken_line = first_line;
  return NULL;
}

bool csv_next_row(CsvReader *reader, CsvRow *out_row) {
  while (*reader->at && !reader->broken_line) {
    *out_row = (CsvRow){.line = reader->line};
    int filled = 0;
    for (;; reader->at++) {
      const char *field = read_field(reader);
      if (!field) return false;
      PUSH(reader->cx, &out_row->fields, field);
      if (*field) filled = out_row->fields.count;
      if (*reader->at != reader->separator) break;
    }
    if (*reader->at == '\r') reader->at++;
    if (*reader->at == '\n') reader->at++;
    reader->line++;
    out_row->fields.count = filled;
    if (filled) return true;
  }
  return false;
}

static int count_digits(const char *at) { return (int)strspn(at, "0123456789"); }

// The bytes of a mark at `at` that could separate thousands, with three digits after it.
static int group_mark_length(const char *at) {
  int length = *at && strchr(",.'_", *at) ? 1 : space_length(at, '\t');
  return length && count_digits(at + length) == 3 ? length : 0;
}

// Returns false on overflow.
static bool append_digits(const char *at, int count, int64_t *value) {
  for (int i = 0; i < count; i++)
    if (__builtin_mul_overflow(*value, 10, value) ||
        __builtin_add_overflow(*value, at[i] - '0', value))
      return false;
  return true;
}

// Reads the rest of "1.048576E+06", after its first digits.
static const char *parse_scientific(const char *at, int64_t *value) {
  at += *at == '.' || *at == ',';
  int decimals = count_digits(at);
  if (at[decimals] != 'e' && at[decimals] != 'E') return NOT_WHOLE;
  char *end;
  long exponent = strtol(at + decimals + 1, &end, 10);
  if (*end || end == at + decimals + 1 || exponent < 0) return NOT_WHOLE;
  if (exponent > decimals)
    return "may have lost digits to scientific notation; format the column as whole numbers";
  if (exponent + (long)strspn(at + exponent, "0") != decimals) return NOT_WHOLE;
  return append_digits(at, (int)exponent, value) ? NULL : TOO_LARGE;
}

static const char *parse_magnitude(const char *at, char separator, int64_t *value) {
  int digits = count_digits(at), groups = 0;
  if (!digits) return NOT_WHOLE;
  if (!append_digits(at, digits, value)) return TOO_LARGE;
  bool may_group = digits <= 3 && *at != '0';
  at += digits;
  if (strpbrk(at, "eE")) return parse_scientific(at, value);
  char mark = *at;
  for (; may_group && *at == mark && group_mark_length(at); at += 3, groups++) {
    at += group_mark_length(at);
    if (!append_digits(at, 3, value)) return TOO_LARGE;
  }
  // Where commas separate fields, they are not decimal marks.
  if (groups == 1 && !*at && (mark == '.' || (mark == ',' && separator != ',')))
    return "could be a fraction or have a thousands separator; write it in plain digits";
  if ((*at == '.' || *at == ',') && !(groups && *at == mark)) at += 1 + strspn(at + 1, "0");
  return *at ? NOT_WHOLE : NULL;
}

const char *csv_parse_integer(const char *field, char separator, int64_t *out_value) {
  *out_value = 0;
  if (!*field) return "is missing";
  const char *fault =
      parse_magnitude(field + (*field == '-' || *field == '+'), separator, out_value);
  if (!fault && *field == '-') *out_value = -*out_value;
  return fault;
}

void csv_print_field(Text *out, const char *field) {
  if (!strpbrk(field, ",\"\r\n")) {
    text_append(out, field, strlen(field));
    return;
  }
  text_append(out, "\"", 1);
  for (const char *at = field; *at; at++)
    text_append(out, *at == '"' ? "\"\"" : at, 1 + (*at == '"'));
  text_append(out, "\"", 1);
}
