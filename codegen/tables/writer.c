#include "codegen/tables/writer.h"

#include <inttypes.h>

void tables_add_row(Tables *tables, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_print(&tables->rows, "    {%s},\n", pool_vformat(tables->cx, format, arguments));
  va_end(arguments);
  tables->row_count++;
}

void tables_set_member(Tables *tables, const char *member, int64_t value) {
  text_print(&tables->summary, "    .%s = %" PRId64 ",\n", member, value);
}

int tables_finish(Tables *tables, const char *type, const char *name, const char *member,
                  const char *columns) {
  const int count = tables->row_count;
  if (count) {
    text_print(&tables->out, "// %s\nstatic const %s %s[] = {\n%s};\n\n", columns, type, name,
               text_string(&tables->rows));
    text_print(&tables->summary, "    .%s = %s,\n", member, name);
  }
  tables->rows = text_new(tables->cx);
  tables->row_count = 0;
  return count;
}

void tables_finish_counted(Tables *tables, const char *type, const char *noun,
                           const char *columns) {
  const char *plural = pool_format(tables->cx, "%ss", noun);
  tables_set_member(tables, pool_format(tables->cx, "%s_count", noun),
                    tables_finish(tables, type, plural, plural, columns));
}

// Loops differ in their trips, so each has its own symbol, and its own largest values.
static const char *size_in_run(Context *cx, const Symbol *symbol, void *unused) {
  (void)unused;
  if (symbol->kind == SYMBOL_TRIP)
    return pool_format(cx, "trip /* to %" PRId64 " */", symbol->largest);
  return pool_format(cx, "sizes[%d]", symbol->index);
}

static const Notation in_c = {size_in_run, NULL, "ac_size_div", "ac_size_min", "ac_size_max", " "};

const char *tables_extent(Tables *tables, Extent extent) {
  Context *cx = tables->cx;
  if (!extent_varies(extent)) return extent_text(cx, extent);
  const char *text = extent_spell(cx, extent, &in_c, false);
  char *name = table_get(&tables->formula_names, text);
  if (name) return name;
  name = pool_format(cx, "AC_FORMULA(%d)", tables->formulas.count);
  table_set(cx, &tables->formula_names, text, name);
  PUSH(cx, &tables->formulas, extent);
  return name;
}

const char *tables_list(Tables *tables, const Extent *extents, int count) {
  if (!count) return "NULL";
  Text text = text_new(tables->cx);
  for (int i = 0; i < count; i++)
    text_print(&text, "%s%s", i ? ", " : "LIST(", tables_extent(tables, extents[i]));
  text_print(&text, ")");
  return text_string(&text);
}

void tables_write_formulas(Tables *tables) {
  Context *cx = tables->cx;
  Text *out = &tables->out;
  if (!tables->formulas.count) return;
  text_line(out, "static int64_t evaluate(int formula, const int64_t *sizes, int64_t trip) {");
  text_line(out, "(void)sizes, (void)trip;");
  text_line(out, "switch (formula) {");
  for (int i = 0; i < tables->formulas.count; i++)
    text_line(out, "case %d: return %s;", i,
              extent_spell(cx, tables->formulas.items[i], &in_c, false));
  text_line(out, "default: return 0;");
  text_line(out, "}");
  text_line(out, "}\n");

  text_print(out, "static const int64_t largest[] = {\n");
  for (int i = 0; i < tables->formulas.count; i++)
    text_print(out, "    %" PRId64 ", // %s\n", extent_largest(tables->formulas.items[i]),
               extent_text(cx, tables->formulas.items[i]));
  text_print(out, "};\n\n");
  text_print(&tables->summary, "    .evaluate = evaluate,\n    .largest = largest,\n");
}
