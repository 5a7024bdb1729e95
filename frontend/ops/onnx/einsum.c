// Einsum, as matrix products between transposed views, taken from left to right.
//
// An axis of extent 1 is dropped from its operand at the start and put back in the result at the
// end, so that broadcasting needs no other care.
#include "frontend/ops/compose.h"

#include <string.h>

// A label is a letter's place in ASCII order, or one of the axes of the ellipsis, which follow.
enum { LETTERS = 52, LABEL_LIMIT = LETTERS + MAX_RANK, MAX_OPERANDS = 64 };
typedef uint64_t Labels;

typedef struct {
  Value *value;
  Shape labels; // one for each axis
} Operand;

typedef struct {
  Context *cx;
  Builder *b;
  const char *text, *next; // the equation, and how far it has been read
  int ellipsis_rank;
  int uses[LABEL_LIMIT];
  Extent extents[LABEL_LIMIT];
} Equation;

static _Noreturn void reject(const Equation *equation, const char *cause) {
  fail(equation->cx, "the equation '%s' %s", quote_for_terminal(equation->cx, equation->text),
       cause);
}

static int label_at(Shape labels, int axis) { return permutation_axis(&labels, axis); }

static Labels label_set(Shape labels) {
  Labels set = 0;
  for (int i = 0; i < labels.rank; i++) set |= (Labels)1 << label_at(labels, i);
  return set;
}

static Shape labels_among(Shape labels, Labels set) {
  Shape kept = {0};
  for (int i = 0; i < labels.rank; i++)
    if (set >> label_at(labels, i) & 1) kept.dims[kept.rank++] = labels.dims[i];
  return kept;
}

static int axis_of_label(Shape labels, Extent label) {
  int axis = 0;
  while (labels.dims[axis] != label) axis++;
  return axis;
}

static Shape extents_of_labels(const Equation *equation, Shape labels) {
  for (int i = 0; i < labels.rank; i++) labels.dims[i] = equation->extents[label_at(labels, i)];
  return labels;
}

// The last `count` axes of the ellipsis: shorter ones line up with its end.
static Shape ellipsis_labels(int count) {
  Shape labels = {.rank = count};
  for (int i = 0; i < count; i++) labels.dims[i] = LABEL_LIMIT - count + i;
  return labels;
}

static bool skip(Equation *equation, const char *token) {
  equation->next += strspn(equation->next, " ");
  if (strncmp(equation->next, token, strlen(token)) != 0) return false;
  equation->next += strlen(token);
  return true;
}

static Shape read_letters(Equation *equation) {
  Shape labels = {0};
  for (;; equation->next++) {
    char c = *equation->next;
    if (c >= 'A' && c <= 'Z')
      shape_push(equation->cx, &labels, c - 'A');
    else if (c >= 'a' && c <= 'z')
      shape_push(equation->cx, &labels, c - 'a' + LETTERS / 2);
    else if (c != ' ')
      return labels;
  }
}

// The labels of an operand, or of the result when `operand` is NULL.
static Shape read_term(Equation *equation, const Value *operand) {
  Shape head = read_letters(equation);
  if (!skip(equation, "...")) return head;
  Shape tail = read_letters(equation);
  int count =
      operand ? (int)max_i64(rank_of(operand) - head.rank - tail.rank, 0) : equation->ellipsis_rank;
  if (count > equation->ellipsis_rank) equation->ellipsis_rank = count;
  return shape_join(equation->cx, shape_join(equation->cx, head, ellipsis_labels(count)), tail);
}

static Operand read_operand(Equation *equation, Value *value) {
  Shape labels = read_term(equation, value);
  if (labels.rank != rank_of(value))
    reject(equation, pool_format(equation->cx, "gives %d axes to an operand of shape %s",
                                 labels.rank, shape_text(equation->cx, value->shape)));
  for (int axis = 0; axis < labels.rank; axis++) {
    const int label = label_at(labels, axis);
    Extent extent = extent_of(value, axis), *known = &equation->extents[label];
    if (equation->uses[label]++ == 0 || *known == 1) *known = extent;
    if (extent == 1) continue;
    if (extent_differs(extent, *known))
      reject(equation,
             pool_format(equation->cx, "pairs extents %s and %s", extent_text(equation->cx, *known),
                         extent_text(equation->cx, extent)));
    *known = extent_preferred(*known, extent);
  }
  return (Operand){value, labels};
}

// With its labels' extents, once all operands have had their say in those.
static Operand without_ones(const Equation *equation, Operand x) {
  Shape kept = {0};
  Axes ones = 0;
  for (int axis = 0; axis < x.labels.rank; axis++)
    if (extent_of(x.value, axis) == 1)
      ones |= axis_bit(axis);
    else
      kept.dims[kept.rank++] = x.labels.dims[axis];
  Value *value = build_conform(equation->b, x.value, extents_of_labels(equation, x.labels));
  return (Operand){build_squeeze(equation->b, value, ones), kept};
}

// Without an arrow, the result has the ellipsis and then the letters that appear once.
static Shape read_result(Equation *equation) {
  Shape labels = ellipsis_labels(equation->ellipsis_rank);
  if (skip(equation, "->"))
    labels = read_term(equation, NULL);
  else
    for (int label = 0; label < LETTERS; label++)
      if (equation->uses[label] == 1) shape_push(equation->cx, &labels, label);
  if (*equation->next) reject(equation, "is malformed, or has more terms than the node has inputs");
  for (int i = 0; i < labels.rank; i++)
    if (!equation->uses[label_at(labels, i)] || axis_of_label(labels, labels.dims[i]) != i)
      reject(equation, "has a letter in its result that is repeated or in no operand");
  return labels;
}

static Value *arranged(Builder *b, Operand x, Shape labels) {
  for (int i = 0; i < labels.rank; i++) labels.dims[i] = axis_of_label(x.labels, labels.dims[i]);
  return build_transpose(b, x.value, labels);
}

// A label that an operand repeats selects a diagonal.
static Operand without_repeats(const Equation *equation, Operand x) {
  Shape distinct = {0};
  for (int i = 0; i < x.labels.rank; i++)
    if (axis_of_label(x.labels, x.labels.dims[i]) == i)
      distinct.dims[distinct.rank++] = x.labels.dims[i];
  if (distinct.rank == x.labels.rank) return x;
  Values indices = {0};
  for (int i = 0; i < x.labels.rank; i++)
    PUSH(equation->cx, &indices,
         build_iota(equation->b, distinct.rank, axis_of_label(distinct, x.labels.dims[i]),
                    extent_of(x.value, i)));
  return (Operand){build_gather(equation->b, x.value, 0, indices), distinct};
}

static Operand summed_except(Builder *b, Operand x, Labels needed) {
  Axes axes = 0;
  for (int i = 0; i < x.labels.rank; i++)
    if (!(needed >> label_at(x.labels, i) & 1)) axes |= axis_bit(i);
  if (!axes) return x;
  Value *sum = build_cast(b, build_reduce(b, OP_ADD, widened(b, x.value), axes), x.value->type);
  return (Operand){build_squeeze(b, sum, axes), labels_among(x.labels, needed)};
}

static Value *as_matrices(const Equation *equation, Operand x, Shape batch, Shape rows,
                          Shape columns) {
  Context *cx = equation->cx;
  Shape matrix = SHAPE(shape_count(extents_of_labels(equation, rows)),
                       shape_count(extents_of_labels(equation, columns)));
  Value *ordered = arranged(equation->b, x, shape_join(cx, shape_join(cx, batch, rows), columns));
  return build_reshape(equation->b, ordered,
                       shape_join(cx, extents_of_labels(equation, batch), matrix));
}

// The product of two operands, summed over the labels that nothing later needs.
static Operand contracted(const Equation *equation, Operand x, Operand y, Labels needed) {
  Builder *b = equation->b;
  Labels shared = label_set(x.labels) & label_set(y.labels);
  x = summed_except(b, x, needed | shared);
  y = summed_except(b, y, needed | shared);
  Shape batch = labels_among(x.labels, shared & needed);
  Shape inner = labels_among(x.labels, shared & ~needed);
  Shape rows = labels_among(x.labels, ~shared), columns = labels_among(y.labels, ~shared);
  Value *left = as_matrices(equation, x, batch, rows, inner);
  Value *right = as_matrices(equation, y, batch, inner, columns);
  Value *product = inner.rank ? build_matmul(b, left, right) : mul(b, left, right);
  Shape labels = shape_join(equation->cx, shape_join(equation->cx, batch, rows), columns);
  return (Operand){build_reshape(b, product, extents_of_labels(equation, labels)), labels};
}

static void import_einsum(Call *call) {
  Builder *b = call->b;
  require_attribute(call, "equation");
  const char *text = attribute_string(call, "equation", "");
  Equation equation = {.cx = call->cx, .b = b, .text = text, .next = text};
  int count = call->input_count;
  Operand *operands = NEW_ARRAY(call->cx, Operand, count);
  for (int i = 0; i < count; i++) {
    if (i > 0 && !skip(&equation, ","))
      reject(&equation, "is malformed, or has fewer terms than the node has inputs");
    operands[i] = read_operand(&equation, input(call, i));
  }
  Shape result = read_result(&equation);
  for (int i = 0; i < count; i++)
    operands[i] = without_repeats(&equation, without_ones(&equation, operands[i]));

  Operand total = operands[0];
  for (int i = 1; i < count; i++) {
    Labels needed = label_set(result);
    for (int later = i + 1; later < count; later++) needed |= label_set(operands[later].labels);
    total = contracted(&equation, total, operands[i], needed);
  }
  total = summed_except(b, total, label_set(result));
  Value *y = arranged(b, total, labels_among(result, label_set(total.labels)));
  set_output(call, 0, build_reshape(b, y, extents_of_labels(&equation, result)));
}

const Operator einsum_operators[] = {
    {"Einsum", 12, 1, MAX_OPERANDS, TYPES_NUMBER, import_einsum},
    {0},
};
