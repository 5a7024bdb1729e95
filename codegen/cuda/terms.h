// The structs that tell the algorithms of runtime/cuda/teams.cuh and sort.cuh about a step's
// operands. Each is written as a nest: the operands that it declares become the members, and its
// body holds the methods.
#pragma once

#include "codegen/cuda/kernels.h"
#include "codegen/cuda/workspace.h"
#include "codegen/generic/nest.h"

// Where a job never has so many terms, a loop nest's one thread for each is as good.
enum { FEWEST_SHARED_TERMS = 32 };

// Opens "result name(Index a, Index b, last)". `indices` has spaces between them, and `last` is a
// whole parameter or NULL.
void terms_open_method(Nest *n, const char *result, const char *name, const char *indices,
                       const char *last);
// Defines the struct, and returns an instance of it.
const char *terms_finish(Nest *n, const char *runtime_header);

// The offset of the element at a row-major `position` among some axes of a layout.
const char *terms_offset(Nest *n, const Layout *layout, Axes axes, const char *position);
// "pointer[...]" for term `at` of job `job`, where the terms lie along `axes`.
const char *terms_element(Nest *n, const char *pointer, const Layout *layout, Axes axes);
// Puts the axes of an input and an output in the order that the input lies in, so that neighbouring
// jobs are neighbours in memory. Returns where `axis` has gone.
int terms_arrange_lines(Layout layouts[2], int axis);
// What the inputs from `first_slot` on broadcast to.
Shape terms_domain(const Node *node, int first_slot);

// The totals that the workspace must hold, whichever way the operands turn out to lie.
int64_t teams_most_totals(Extent jobs, Extent terms);
const char *teams_text(Emitter *e, Extent jobs, Extent terms, bool terms_adjoin);
