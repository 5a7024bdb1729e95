#pragma once

#include "report/report.h"

// The flag to try next, and what it does. NULL if the arena is empty.
const char *advice_for_less_memory(const Report *report);
