// Writes the arena's buffers without their offsets, which would pin them, and without spare room,
// which is only what the packing left over.
#include "report/csv_plan.h"

#include "report/csv.h"

#include <inttypes.h>
#include <string.h>

// A spreadsheet would run a name that starts like a formula, unless an apostrophe comes first.
static const char *inert_name(Context *cx, const char *name) {
  const char *text = quote_for_terminal(cx, name);
  return *text && strchr("=+-@", *text) ? pool_format(cx, "'%s", text) : text;
}

void csv_print_plan(const Plan *plan, Text *out) {
  text_print(out, "id,lower,upper,size,alignment\n");
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (buffer->space != SPACE_ARENA || buffer->kind == BUFFER_SPARE) continue;
    csv_print_field(out, inert_name(out->cx, buffer->name));
    text_print(out, ",%d,%d,%" PRId64 ",%" PRId64 "\n", buffer->first, buffer->last + 1,
               buffer->size, plan->target->alignment);
  }
}
