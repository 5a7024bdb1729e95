// torch.optim.AdamW, in the order of its operations:
//
//   w *= 1 - learning_rate * weight_decay
//   m += (1 - beta1) * (g - m);  v = beta2 * v + (1 - beta2) * g * g
//   w -= learning_rate / (1 - beta1^step) * m / (sqrt(v) / sqrt(1 - beta2^step) + epsilon)
//
// The moments of an embedding decay everywhere, as if g were zero, and then take in its rows.
#include "passes/train/update.h"

typedef struct {
  double beta1, beta2, epsilon;
  Value *kept, *descent, *correction; // float64 scalars, computed once a step
} AdamW;

static Value *bias_correction(Builder *b, double beta, Value *step) {
  Value *power = build_binary(b, OP_POW, like(b, step, beta), step);
  return sub(b, like(b, step, 1), power);
}

static AdamW prepare(Update *u, Value *step) {
  const TrainingOptions *options = u->options;
  Builder *b = &u->b;
  AdamW adam = {hyperparameter_or(options->betas[0], 0.9),
                hyperparameter_or(options->betas[1], 0.999),
                hyperparameter_or(options->epsilon, 1e-8)};
  Value *rate =
      update_add_setting(u, "learning_rate", hyperparameter_or(options->learning_rate, 1e-3));
  Value *decay =
      update_add_setting(u, "weight_decay", hyperparameter_or(options->weight_decay, 1e-2));
  step = build_cast(b, step, TYPE_F64);
  Value *lost = mul(b, rate, decay);
  adam.kept = sub(b, like(b, rate, 1), lost);
  adam.descent = build_unary(b, OP_NEG, divide(b, rate, bias_correction(b, adam.beta1, step)));
  adam.correction = build_unary(b, OP_SQRT, bias_correction(b, adam.beta2, step));
  return adam;
}

static Value *next_mean(Update *u, const AdamW *adam, Value *mean, const Gradient *gradient) {
  Builder *b = &u->b;
  Value *gap = gradient->dense ? sub(b, gradient->dense, mean) : build_unary(b, OP_NEG, mean);
  Value *next = update_select(u, add(b, mean, scaled_by(b, gap, 1 - adam->beta1)), mean);
  if (gradient->dense) return next;
  const GradientRows *list = gradient->rows.items;
  return update_add_rows(u, next, list, list->rows, like(b, mean, 1 - adam->beta1));
}

static Value *next_square(Update *u, const AdamW *adam, Value *square, const Gradient *gradient) {
  Builder *b = &u->b;
  const GradientRows *list = gradient->rows.items;
  Value *g = gradient->dense ? gradient->dense : list->rows;
  Value *kept = scaled_by(b, square, adam->beta2);
  Value *added = mul(b, scaled_by(b, g, 1 - adam->beta2), g);
  if (gradient->dense) return update_select(u, add(b, kept, added), square);
  return update_add_rows(u, update_select(u, kept, square), list, added, NULL);
}

static void update_weight(Update *u, const AdamW *adam, Value *weight, Gradient gradient) {
  Builder *b = &u->b;
  gradient = gradient_without_repeats(b, weight, gradient);
  Value *old_mean = update_add_moment(u, weight, "exp_avg");
  Value *old_square = update_add_moment(u, weight, "exp_avg_sq");
  Value *mean = next_mean(u, adam, old_mean, &gradient);
  Value *square = next_square(u, adam, old_square, &gradient);
  Value *spread = build_unary(b, OP_SQRT, square);
  spread = offset_by(b, divide(b, spread, factor_for(b, adam->correction, weight)), adam->epsilon);
  Value *change = divide(b, mul(b, mean, factor_for(b, adam->descent, weight)), spread);
  Value *kept = mul(b, weight, factor_for(b, adam->kept, weight));
  update_set(u, old_mean, mean);
  update_set(u, old_square, square);
  update_set(u, weight, update_select(u, add(b, kept, change), weight));
}

void update_by_adamw(Update *u, WeightGradients gradients, Value *step) {
  const AdamW adam = prepare(u, step);
  for (int i = 0; i < gradients.count; i++) {
    Value *weight = update_state(u, gradients.items[i].state);
    update_turn_to(u, weight);
    update_weight(u, &adam, weight, gradients.items[i].gradient);
  }
}
