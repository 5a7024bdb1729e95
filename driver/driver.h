// The compiler as a library: options in; a plan, an artefact or an error out.
//
//   driver_import ─ driver_plan ─┬─ driver_build                     files for the user
//                                └─ driver_record ─ driver_verify    a run, held against the model
//   driver_tune                                                      the text of a tuning file
//
// Each call returns a status, and after a failure the context's `message` holds the cause. None
// prints, exits or touches a signal: notes go to the context's `log`, and its `caller` is shown
// progress and asked whether to stop. All results, scratch folders and child processes belong to
// the context and go with it. Contexts share nothing, so each thread may have its own.
#pragma once

#include "driver/options.h"
#include "driver/tuner.h"
#include "driver/verify.h"
#include "passes/search/growth.h"

Status driver_import(Context *cx, const Options *options, Graph **out_graph);
// Rewrites `graph`, so a second plan needs a graph_clone. The plan's own graph may be another.
Status driver_plan(Graph *graph, const Options *options, Plan **out_plan);

// Both plan copies of the graph as imported, whatever the limits of `options`. The first leaves out
// what cannot be planned or would take long. The second fills only the two lists of trade-offs.
Status driver_compare(Graph *graph, const Options *options, bool lists_tradeoffs,
                      Alternatives *out);
Status driver_list_tradeoffs(Graph *graph, const Options *options, Alternatives *out);
// Plans the model again with other ranges for the graph's sizes: smaller ones if it `lists_points`,
// and under a limit until it finds the largest that fit.
Status driver_survey_sizes(const Graph *graph, const Options *options, bool lists_points,
                           Growths *out);

// `output` is the executable, or the folder of a library or of source; NULL names it for the model.
// The first tells before any work whether the second would refuse to replace something there.
Status driver_check_output(Context *cx, const Options *options, const char *output);
Status driver_build(const Plan *plan, const Options *options, const char *output, Words *out_files);

typedef struct {
  const char *folder; // the run's tensors, as verify.h describes them
  int status;         // the executable's, or minus the signal that ended it
} Recording;

// `arguments` go to the executable, and name its inputs.
Status driver_record(const Plan *plan, const Options *options, Words arguments, Recording *out);
// A `tolerance` of 0 chooses one by type and precision.
Status driver_verify(const Plan *plan, const Options *options, const Recording *recording,
                     double tolerance, Verdict *out);

// `verdicts`, unless it is NULL, gets a line on each candidate.
Status driver_tune(Context *cx, const Options *options, Words arguments, FILE *verdicts,
                   Tuned *out);

// Copies the model to `output` with the checkpoint's weights, and counts them. What was external
// goes to `output` with ".data" added.
Status driver_write_back(Context *cx, const Options *options, const char *checkpoint,
                         const char *output, int *out_count);
