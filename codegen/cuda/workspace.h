// The workspace that the kernels of runtime/cuda/sharing.h take in the worst of all runs. That is
// seldom the largest run, since jobs are cut into parts only while they are few. For fixed sizes
// these are exact.
#pragma once

#include "ir/extent.h"
#include "runtime/cuda/gradient_steps.h"

int64_t most_part_totals(Extent jobs, Extent terms, bool terms_adjoin);
int64_t most_pixel_totals(int64_t jobs, Extent pixels);
int64_t most_rows_workspace(Extent count, Extent length);
int64_t most_sort_workspace(Extent lines, Extent length, Extent count, bool holds_result);
int64_t most_attention_workspace(Extent heads, Extent queries, Extent keys, Extent columns);
