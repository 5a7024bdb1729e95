// The gradients of softmax, the norms, attention and recurrent layers, against finite differences.
#include "tests/gradient/differences.h"

#include "ir/shorthand.h"

Test(layers, softmax_and_its_logarithm_along_each_axis) {
  for (int i = 0; i < 4; i++) {
    Trial t = trial_new(i);
    Value *x = trial_input(&t, SHAPE(trial_size(&t, 3, 5), 4));
    trial_check(&t, VALUES(build_softmax(&t.b, x, i & 1, i & 2)), "softmax");
  }
}

Test(layers, layer_rms_and_instance_norms) {
  for (int i = 0; i < 8; i++) {
    Trial t = trial_new(i);
    Value *x = trial_input(&t, SHAPE(trial_size(&t, 2, 3), 2, 4));
    const Shape affine[] = {SCALAR_SHAPE, SHAPE(4), SHAPE(2, 4), SHAPE(2, 1)};
    Value *scale = i / 2 ? trial_input(&t, affine[i / 2]) : NULL;
    Value *shift = i / 2 ? trial_input(&t, affine[i / 2]) : NULL;
    const NormalizeAttributes how = {i / 2 == 2 ? 1 : 2, i & 1, 1e-3};
    trial_check(&t, VALUES(build_normalize(&t.b, how, x, scale, shift)), "normalize");
  }
}

Test(layers, attention_with_each_mask_and_with_grouped_heads) {
  enum { NO_MASK, CAUSAL, BOOL_MASK, FLOAT_MASK, TRAINED_MASK, KINDS };
  for (int i = 0; i < 2 * KINDS; i++) {
    Trial t = trial_new(i);
    const Extent keys = trial_size(&t, 3, 4), shared = i / KINDS ? 1 : 2;
    Value *q = trial_input(&t, SHAPE(2, 2, 3)), *k = trial_input(&t, SHAPE(shared, keys, 3));
    Value *v = trial_input(&t, SHAPE(shared, keys, 2)), *mask = NULL;
    if (i % KINDS == TRAINED_MASK) mask = trial_input(&t, SHAPE(2, keys));
    if (i % KINDS == FLOAT_MASK) mask = trial_frozen(&t, SHAPE(2, 1, keys));
    if (i % KINDS == BOOL_MASK) // the first query sees no key
      mask =
          less(&t.b, build_iota(&t.b, 2, 1, keys), scaled_by(&t.b, build_iota(&t.b, 2, 0, 2), 2));
    const AttentionAttributes how = {0.7, i % KINDS == CAUSAL, i % KINDS == BOOL_MASK};
    trial_check(&t, VALUES(build_attention(&t.b, how, q, k, v, mask)), "attention");
  }
}

typedef enum { WHOLE, ONLY_THE_SEQUENCE, PROJECTED_TO_LAST_STATE, USAGES } Usage;

static void check_layer(RecurrentAttributes how, Usage usage) {
  enum { INPUTS = 3, HIDDEN = 2 };
  Trial t = trial_new(how.cell * USAGES + usage);
  const Extent ticks = trial_size(&t, 3, 4), batch = trial_size(&t, 2, 3);
  const int64_t width = (int64_t)cell_gates(how.cell) * HIDDEN;
  const bool is_projected = usage == PROJECTED_TO_LAST_STATE;
  Value *in[RECURRENT_INPUTS] = {
      trial_input(&t, SHAPE(ticks, batch, is_projected ? width : INPUTS))};
  if (!is_projected) in[RECURRENT_W] = trial_input(&t, SHAPE(INPUTS, width));
  in[RECURRENT_R] = build_move_axis(&t.b, trial_input(&t, SHAPE(width, HIDDEN)), 0, 1);
  if (usage != ONLY_THE_SEQUENCE) {
    in[RECURRENT_BIAS] = trial_input(&t, SHAPE(width));
    in[RECURRENT_H0] = trial_input(&t, SHAPE(batch, HIDDEN));
    if (how.cell == CELL_LSTM) in[RECURRENT_C0] = trial_input(&t, SHAPE(batch, HIDDEN));
    if (how.linear_before_reset) in[RECURRENT_RESET_BIAS] = trial_input(&t, SHAPE(HIDDEN));
  }
  const Values outputs = build_recurrent(&t.b, how, (Values){in, RECURRENT_INPUTS});
  trial_check(&t, usage == WHOLE ? outputs : VALUES(outputs.items[is_projected]), "recurrent");
}

Test(layers, each_cell_in_both_directions) {
  for (Cell cell = CELL_RNN; cell <= CELL_LSTM; cell++)
    for (int i = 0; i < 2 * USAGES; i++)
      check_layer((RecurrentAttributes){cell, i & 1, cell == CELL_GRU}, i / 2);
}
