// Builds an attention whose mask, if it goes by position, becomes its `past` and its `window`.
#pragma once

#include "ir/build.h"

// As build_attention, with at most a row for each sequence left of the mask; or else NULL.
Value *build_attention_by_position(Builder *b, AttentionAttributes how, Value *q, Value *k,
                                   Value *v, Value *mask_or_null);
