// The domains that arenac knows, and their operators: looking one up, and listing them all.
#include "frontend/domain.h"

#include "frontend/import.h"

#include <stdlib.h>
#include <string.h>

static const Domain *const domains[] = {&onnx_domain, &ml_domain, &microsoft_domain};

const Domain *domain_named(const char *name) {
  if (!name || !*name) return &onnx_domain;
  for (int i = 0; i < COUNT_OF(domains); i++)
    if (strcmp(domains[i]->name, name) == 0) return domains[i];
  return NULL;
}

const char *qualified_name(Context *cx, const char *domain, const char *name) {
  return domain_named(domain) == &onnx_domain ? name : pool_format(cx, "%s.%s", domain, name);
}

typedef VECTOR(const Operator *) Operators;

static Operators operators_of(Context *cx, const Domain *domain) {
  Operators all = {0};
  for (const Operator *const *table = domain->tables; *table; table++)
    for (const Operator *row = *table; row->name; row++) PUSH(cx, &all, row);
  return all;
}

// The registry.

static const char *key_of(Context *cx, const Domain *domain, const char *name) {
  return pool_format(cx, "%s %s", domain->name, name);
}

static void add_row(Context *cx, Table *registry, const char *key, const Operator *row) {
  Operators *versions = table_get(registry, key);
  if (!versions) versions = NEW(cx, Operators);
  table_set(cx, registry, key, versions);
  PUSH(cx, versions, row);
}

Table registry_create(Context *cx) {
  Table registry = {0};
  for (int i = 0; i < COUNT_OF(domains); i++) {
    Operators all = operators_of(cx, domains[i]);
    for (int k = 0; k < all.count; k++)
      add_row(cx, &registry, key_of(cx, domains[i], all.items[k]->name), all.items[k]);
  }
  return registry;
}

const Operator *registry_find(Context *cx, const Table *registry, const Domain *domain,
                              const char *name, int opset) {
  const Operators *versions = table_get(registry, key_of(cx, domain, name));
  const Operator *newest = NULL;
  for (int i = 0; versions && i < versions->count; i++) {
    const Operator *op = versions->items[i];
    if (op->since <= max_i64(opset, domain->oldest_opset) && (!newest || op->since > newest->since))
      newest = op;
  }
  return newest;
}

// The listing.

const char *type_set_text(Context *cx, TypeSet types) {
  static const struct {
    TypeSet types;
    const char *name;
  } groups[] = {{TYPES_ANY, "any"},
                {TYPES_FLOAT, "floats"},
                {TYPES_INTEGER, "integers"},
                {TYPES_SIGNED, "signed integers"},
                {TYPES_UNSIGNED, "unsigned integers"}};
  Text text = text_new(cx);
  for (int i = 0; i < COUNT_OF(groups); i++) {
    if ((types & groups[i].types) != groups[i].types) continue;
    text_print(&text, "%s%s", text.length ? ", " : "", groups[i].name);
    types &= ~groups[i].types;
  }
  for (int type = 0; types; type++, types >>= 1)
    if (types & 1) text_print(&text, "%s%s", text.length ? ", " : "", dtype_name(type));
  return text_string(&text);
}

static int by_name_and_opset(const void *left, const void *right) {
  const Operator *a = *(const Operator *const *)left, *b = *(const Operator *const *)right;
  int order = strcmp(a->name, b->name);
  return order ? order : a->since - b->since;
}

static void print_row(Text *out, const char *name, const char *opsets, const char *types) {
  text_print(out, "| %-46s | %-8s | %-33s |\n", name, opsets, types);
}

static void list_domain(Text *out, const Domain *domain) {
  Context *cx = out->cx;
  Operators all = operators_of(cx, domain);
  qsort(all.items, (size_t)all.count, sizeof(const Operator *), by_name_and_opset);
  for (int i = 0; i < all.count; i++) {
    const Operator *op = all.items[i], *next = i + 1 < all.count ? all.items[i + 1] : NULL;
    int first = (int)max_i64(op->since, domain->oldest_opset);
    int last = next && strcmp(next->name, op->name) == 0 ? next->since - 1 : domain->newest_opset;
    print_row(out, qualified_name(cx, domain->name, op->name),
              pool_format(cx, "%d to %d", first, last),
              op->max_inputs ? type_set_text(cx, op->types) : "no input");
  }
}

void import_list_operators(Text *out) {
  print_row(out, "Operator", "Opsets", "Types of the first input");
  print_row(out, "----------------------------------------------", "--------",
            "---------------------------------");
  for (int i = 0; i < COUNT_OF(domains); i++) list_domain(out, domains[i]);
}
