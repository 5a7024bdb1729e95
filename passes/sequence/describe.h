// The parts of sequence_new.
#pragma once

#include "passes/sequence/sequence.h"

// Both are for the latest task, in this order.
void describe_axes(Sequence *s, Task *task);       // links.c
void describe_work(const Sequence *s, Task *task); // work.c
void find_families(Sequence *s);                   // families.c
