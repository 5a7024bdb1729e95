// ONNX's domains: families of operators, each with its own series of opsets.
#pragma once

#include "base/text.h"
#include "frontend/operator.h"

// Each is defined by the file domain.c in its folder of frontend/ops.
typedef struct {
  const char *name;
  int oldest_opset, newest_opset;
  const Operator *const *tables; // ends with NULL, and each table with a row of zeros
} Domain;

extern const Domain onnx_domain, ml_domain, microsoft_domain;

// The domain that a file means by `name`, or NULL. No name at all is ONNX's default domain.
const Domain *domain_named(const char *name);
// An operator's name for users: "Conv", but "ai.onnx.ml.Scaler".
const char *qualified_name(Context *cx, const char *domain, const char *name);

// Every domain's operators by name.
Table registry_create(Context *cx);
// The row that holds in `opset`, or NULL.
const Operator *registry_find(Context *cx, const Table *registry, const Domain *domain,
                              const char *name, int opset);
const char *type_set_text(Context *cx, TypeSet types);
