// What the kernels for narrow products share (narrow.c).
#pragma once

#include "codegen/cpu/image.h"
#include "ir/narrow.h"
#include "runtime/cpu/narrow/layout.h"

// Whether no operand is always empty, and the kernels can apply its activation.
bool narrow_takes_operands(const Node *node);
AcCodeMatrix code_matrix(const Target *target, int64_t depth, int64_t columns, bool nibbles,
                         bool has_sums);
AcCodeSource code_source(PanelSource source, uint8_t flip);
const char *stored_type_name(DType type); // as the runtime spells a float or a byte

// The weights of a product of floats, as runtime/cpu/narrow_weights.h has them: `groups` matrices,
// with the scales and the zero points in the slots that are given.
typedef struct {
  const Node *node;
  int weights_slot, scale_slot, zero_slot;
  int64_t groups, depth, columns;
  Quantization quantization;
} FloatsWeights;

bool floats_weights_suit(const FloatsWeights *weights);
void floats_weights_need(Context *cx, const Target *target, const FloatsWeights *weights,
                         KernelNeeds *out);
void floats_weights_pack(Context *cx, const Target *target, const FloatsWeights *weights, int slot,
                         void *zeroed_out);
// A pointer to their AcNarrowWeights.
const char *floats_weights_argument(Emitter *e, const Step *step, const FloatsWeights *weights);
