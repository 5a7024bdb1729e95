// torch.optim.SGD, without dampening or Nesterov's form:
//
//   g += weight_decay * w;  buffer = momentum * buffer + g;  w -= learning_rate * buffer
//
// All of that is linear in g, so a list of rows is added after the rest, repeats and all.
#include "passes/train/update.h"

typedef struct {
  Value *descent;          // minus the learning rate
  Value *momentum, *decay; // either may be NULL
} Sgd;

// The gradient with its decay, but for the rows; NULL for zeros.
static Value *dense_direction(Builder *b, const Sgd *sgd, Value *weight, Value *dense) {
  return sgd->decay ? accumulate(b, dense, mul(b, weight, factor_for(b, sgd->decay, weight)))
                    : dense;
}

static Value *descend(Update *u, const Sgd *sgd, Value *weight, Value *direction) {
  Builder *b = &u->b;
  Value *change = mul(b, direction, factor_for(b, sgd->descent, weight));
  return update_select(u, add(b, weight, change), weight);
}

static Value *add_all_rows(Update *u, Value *whole, const Gradient *gradient, Value *factor) {
  for (int i = 0; i < gradient->rows.count; i++) {
    const GradientRows *list = &gradient->rows.items[i];
    whole = update_add_rows(u, whole, list, list->rows, factor);
  }
  return whole;
}

static void update_weight(Update *u, const Sgd *sgd, Value *weight, const Gradient *gradient) {
  Builder *b = &u->b;
  Value *direction = dense_direction(b, sgd, weight, gradient->dense);
  if (!sgd->momentum) {
    Value *next = direction ? descend(u, sgd, weight, direction) : weight;
    update_set(u, weight, add_all_rows(u, next, gradient, sgd->descent));
    return;
  }
  Value *buffer = update_add_moment(u, weight, "momentum_buffer");
  Value *next = accumulate(b, direction, mul(b, buffer, factor_for(b, sgd->momentum, buffer)));
  next = add_all_rows(u, update_select(u, next, buffer), gradient, NULL);
  update_set(u, buffer, next);
  update_set(u, weight, descend(u, sgd, weight, next));
}

static bool has_rows(WeightGradients gradients) {
  for (int i = 0; i < gradients.count; i++)
    if (gradients.items[i].gradient.rows.count) return true;
  return false;
}

// A momentum of 0 is left out for the memory that it would take, and a decay of 0 where it alone
// would pass over the whole of an embedding.
void update_by_sgd(Update *u, WeightGradients gradients) {
  const TrainingOptions *options = u->options;
  const double momentum = hyperparameter_or(options->momentum, 0),
               decay = hyperparameter_or(options->weight_decay, 0);
  Value *rate =
      update_add_setting(u, "learning_rate", hyperparameter_or(options->learning_rate, 1e-3));
  Sgd sgd = {build_unary(&u->b, OP_NEG, rate)};
  if (momentum != 0) sgd.momentum = update_add_setting(u, "momentum", momentum);
  if (decay != 0 || momentum != 0 || !has_rows(gradients))
    sgd.decay = update_add_setting(u, "weight_decay", decay);
  for (int i = 0; i < gradients.count; i++) {
    Value *weight = update_state(u, gradients.items[i].state);
    update_turn_to(u, weight);
    update_weight(u, &sgd, weight, &gradients.items[i].gradient);
  }
}
