// A budget: the arena, the io, the resident weights and what is reserved, under one limit.
#pragma once

#include "passes/search/strategy.h"

// Answers for any number of budgets, and remembers what it has planned. Of the options' limits it
// keeps to that on the arena.
typedef struct BudgetSearch BudgetSearch;
BudgetSearch *budget_open(const Search *s, Graph *graph);

Trial budget_default(const BudgetSearch *search);             // the plan with no limit
Tradeoffs budget_arena_tradeoffs(const BudgetSearch *search); // those of arena.h
// INT64_MAX if no budget makes the arena fit.
int64_t budget_smallest(BudgetSearch *search);
// The fastest plan found. It succeeds exactly when `budget` is at least the smallest.
bool budget_find(BudgetSearch *search, int64_t budget, Trial *out);
_Noreturn void budget_refuse(BudgetSearch *search, int64_t budget);

// `unstreamed`, made to stream as much as the limits need. The result may not fit even so.
Trial budget_stream(const Search *s, const Trial *unstreamed, Limits limits);
