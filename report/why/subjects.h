// Everything that --why can be asked about.
#pragma once

#include "base/words.h"
#include "report/modules.h"

// In the order in which they are answered and listed.
typedef enum {
  SUBJECT_RULE,
  SUBJECT_MODULE,
  SUBJECT_NODE,
  SUBJECT_TENSOR,
  SUBJECT_BUFFER,
  SUBJECT_KINDS
} SubjectKind;

typedef struct {
  SubjectKind kind;
  const char *name;
  const Origin *origin; // the node, or the one that makes the tensor
  const Value *value;   // the tensor as imported; NULL if nothing uses it or it is no tensor
  bool is_needed;       // `value` is in the imported graph, and its uses are those there
  const Module *module;
  const Buffer *buffer;
} Subject;
typedef VECTOR(const Subject *) Subjects;

const Origin *maker_of(const Value *imported); // or NULL

Subjects subjects_list(Graph *imported, const Plan *plan);
// A name may be typed as the reports print it, with its control bytes escaped.
Subjects subjects_called(Context *cx, Subjects all, const char *typed);
Subjects subjects_containing(Context *cx, Subjects all, const char *typed); // in either case
// A few names, or else parts of names, that `typed` may be a slip for.
Words subjects_guess(Context *cx, Subjects all, const char *typed);
