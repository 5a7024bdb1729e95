// How a value that the compiler made keeps the names of the model's tensors that it came from.
#include "ir/graph.h"

#include <string.h>

enum { MOST_SOURCES = 32 }; // bounds the cost of a long chain of folds

static void add_source(Context *cx, Lineage *lineage, const char *name) {
  if (!name || lineage->tensors.count == MOST_SOURCES) return;
  for (int i = 0; i < lineage->tensors.count; i++)
    if (strcmp(lineage->tensors.items[i], name) == 0) return;
  PUSH(cx, &lineage->tensors, name);
}

static Lineage *lineage_of(Context *cx, Values sources) {
  Lineage *lineage = NEW(cx, Lineage);
  for (int i = 0; i < sources.count; i++) {
    const Value *source = sources.items[i];
    if (!source) continue;
    if (!source->lineage || (source->name && !source->constant))
      add_source(cx, lineage, source->name);
    else
      for (int k = 0; k < source->lineage->tensors.count; k++)
        add_source(cx, lineage, source->lineage->tensors.items[k]);
  }
  if (sources.count == 1 && sources.items[0] && sources.items[0]->lineage) {
    lineage->part = sources.items[0]->lineage->part;
    lineage->role = sources.items[0]->lineage->role;
  }
  return lineage->tensors.count ? lineage : NULL;
}

Value *value_derive(Context *cx, Value *value, Values sources) {
  value->lineage = lineage_of(cx, sources);
  return value;
}

void value_derive_part(Context *cx, Value *value, Value *source, const char *part) {
  Lineage *lineage = lineage_of(cx, VALUES(source));
  if (lineage) lineage->part = pool_format(cx, "%s%s", lineage->part ? lineage->part : "", part);
  value->lineage = lineage;
}

static Lineage *piece_of(Context *cx, Value *source, const char *role) {
  Lineage *lineage = lineage_of(cx, VALUES(source));
  if (lineage) lineage->role = role;
  return lineage;
}

void value_derive_piece(Context *cx, Value *value, Value *source, const char *role) {
  value->lineage = piece_of(cx, source, role);
}

void value_derive_band(Context *cx, Value *value, Value *source, Band band) {
  Lineage *lineage = piece_of(cx, source, "a band of ");
  // A nameless source may be only some of its tensor's columns.
  if (lineage && source->name) lineage->band = pool_copy(cx, &band, 1, sizeof band);
  value->lineage = lineage;
}

const char *weight_name(Context *cx, const Value *constant) {
  enum { SHOWN = 2 };
  const Lineage *lineage = constant->lineage;
  if (!lineage) return constant->name;
  Text name = text_new(cx);
  for (int i = 0; i < lineage->tensors.count && i < SHOWN; i++)
    text_print(&name, "%s%s", i ? "+" : "", lineage->tensors.items[i]);
  if (lineage->tensors.count > SHOWN) text_print(&name, "+...");
  if (lineage->part) text_print(&name, "%s", lineage->part);
  return text_string(&name);
}

const Value *value_known_as(const Value *value) {
  while (!value->name && !value->lineage && value_lender(value)) value = value_lender(value);
  return value;
}

const char *value_phrase(Context *cx, const Value *value) {
  if (value->constant) return weight_name(cx, value) ? weight_name(cx, value) : "a constant";
  const Value *known = value_known_as(value);
  const char *share = value_bytes(value) < value_bytes(known) ? "part of " : "";
  if (known->name) return pool_format(cx, "%s%s", share, known->name);
  if (known->lineage)
    return pool_format(cx, "%s%s%s", share, known->lineage->role ? known->lineage->role : "",
                       known->lineage->tensors.items[0]);
  if (known->producer)
    return pool_format(cx, "%sa result of %s", share, node_name(known->producer));
  return pool_format(cx, "%sa %s", share, value_name(known));
}
