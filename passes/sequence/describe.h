// The parts of sequence_new.
#pragma once

#include "passes/sequence/sequence.h"

// Both are for the latest task, in this order.
void describe_axes(Sequence *s, Task *task);       // links.c
void describe_work(const Sequence *s, Task *task); // work.c
// indexed.c: the window that a gather's known indices stay within, and the slot of those.
bool find_indexed_window(const Node *node, int axis, Reach *out, int *out_index_slot);
// bytes.c: the first for the graph's body, or the second for another region, and then the third.
void discount_results(Sequence *s);
void count_states(Sequence *s, const Root *owners_outputs);
void measure_live_bytes(Sequence *s);
void find_families(Sequence *s); // families.c
