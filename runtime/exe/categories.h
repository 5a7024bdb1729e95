// A training step's memory by category: at each step, at the peak of each phase, and by layer.
#pragma once

#include "runtime/exe/session.h"

enum { AC_SHOWN_CATEGORIES = AC_CATEGORY_IO }; // the summary has the inputs and outputs

// Within the arena the actual bytes are those that were written. Outside it they are those that the
// system has in memory, or AC_NONE on a card.
typedef struct {
  int64_t planned[AC_CATEGORY_COUNT], actual[AC_CATEGORY_COUNT];
} AcBreakdown;

typedef struct {
  AcSession *session;
  AcBreakdown outside; // the arena, at every step
  AcBreakdown *steps;  // the most that each had in the arena
  AcBreakdown *layers; // the most that each had in each category
  AcBreakdown *layers_now;
} AcCategories;

// `categories` starts with its session alone, and is to be closed even if this fails.
bool ac_categories_open(AcCategories *categories);
void ac_categories_close(AcCategories *categories);
// Takes the live buffers as a step left them. `written` is by the model's buffers.
void ac_categories_count(AcCategories *categories, int step, const AcBufferInfo *const *live,
                         int live_count, const int64_t *written);
void ac_categories_finish(AcCategories *categories); // once, after the runs
void ac_categories_report(const AcCategories *categories);
