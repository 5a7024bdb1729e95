// TfIdfVectorizer over integer tokens. Every n-gram of its pool is compared with every place in the
// text, for each length and each number of skipped tokens.
#include "frontend/ops/compose.h"

enum { MAX_GRAM_LENGTH = 64, MAX_SKIP = 256 };

// How often each of `grams` [count, n] occurs in each row of `text`, as [rows, count].
static Value *count_grams(Builder *b, Value *text, Value *grams, int64_t max_skip) {
  int64_t n = shape_number(&grams->shape, 1);
  Extent length = extent_of(text, 1);
  Value *total = build_filled(b, TYPE_F32, SHAPE(extent_of(text, 0), extent_of(grams, 0), 1), 0);
  for (int64_t gap = 1;
       gap <= (n == 1 ? 1 : max_skip + 1) && (n - 1) * gap < extent_largest(length); gap++) {
    Extent places = extent_max(extent_sub(length, (n - 1) * gap), 0);
    Value *matches = NULL;
    for (int64_t i = 0; i < n; i++) {
      Value *tokens = build_narrow(b, text, 1, extent_min(i * gap, length), places);
      Value *wanted = build_narrow(b, grams, 1, i, 1);
      matches = both(b, matches, equal(b, build_unsqueeze(b, tokens, 1), wanted));
    }
    total = add(b, total, build_reduce(b, OP_ADD, build_cast(b, matches, TYPE_F32), axis_bit(2)));
  }
  return build_squeeze(b, total, axis_bit(2));
}

// The pool lists its unigrams, then its bigrams and so on; ngram_counts says where each kind
// starts.
static Value *count_pool(Call *call, Value *text) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Ints pool = attribute_ints(call, "pool_int64s"), starts = attribute_ints(call, "ngram_counts");
  int64_t shortest = attribute_count(call, "min_gram_length");
  int64_t longest = attribute_count(call, "max_gram_length");
  int64_t max_skip = attribute_within(call, "max_skip_count", 0, 0, MAX_SKIP);
  require_range(cx, "the length of pool_int64s", pool.count, 1, MAX_PARAMETER);
  require_range(cx, "the length of ngram_counts", starts.count, 1, MAX_GRAM_LENGTH);
  Values counts = {0};
  for (int n = 1; n <= starts.count; n++) {
    int64_t start = require_range(cx, "ngram_counts", starts.items[n - 1], 0, pool.count);
    int64_t end = n < starts.count ? starts.items[n] : pool.count;
    int64_t count = (require_range(cx, "ngram_counts", end, start, pool.count) - start) / n;
    Value *grams = split_axis(b, build_ints(b, pool.items + start, count * n), 0, count, n);
    PUSH(cx, &counts,
         n >= shortest && n <= longest
             ? count_grams(b, text, grams, max_skip)
             : build_filled(b, TYPE_F32, SHAPE(extent_of(text, 0), count), 0));
  }
  return build_concat(b, counts, 1);
}

static Value *weighted(Call *call, Value *counts) {
  enum { TF, IDF, TF_IDF };
  Builder *b = call->b;
  int mode = ATTRIBUTE_CHOICE(call, "mode", "TF", "IDF", "TFIDF");
  Floats weights = attribute_floats(call, "weights");
  if (mode == IDF) counts = build_with_number(b, OP_MIN, counts, 1);
  if (mode == TF || weights.count == 0) return counts;
  require_count(call->cx, "weights", weights.count, (int)shape_number(&counts->shape, 1));
  Tensor *table = table_tensor(call->cx, TYPE_F32, SHAPE(weights.count));
  for (int i = 0; i < weights.count; i++) table_put(table, i, weights.items[i]);
  return mul(b, counts, build_constant(b, table));
}

static void import_tf_idf(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "X", 1, 2);
  Value *counts = count_pool(call, placed_at(b, build_cast(b, x, TYPE_I64), 2 - rank_of(x), 2));
  Ints columns = attribute_ints(call, "ngram_indexes");
  require_count(call->cx, "ngram_indexes", columns.count, (int)shape_number(&counts->shape, 1));
  int64_t width = 0;
  for (int i = 0; i < columns.count; i++)
    width = max_i64(
        width, require_range(call->cx, "ngram_indexes", columns.items[i], 0, MAX_PARAMETER) + 1);
  Value *y = build_filled(b, TYPE_F32, SHAPE(extent_of(counts, 0), width), 0);
  y = build_scatter(b, OP_ADD, y, 1, VALUES(build_ints(b, columns.items, columns.count)), counts);
  set_output(call, 0,
             build_reshape(b, weighted(call, y), shape_with(x->shape, rank_of(x) - 1, width)));
}

const Operator ngram_operators[] = {
    {"TfIdfVectorizer", 9, 1, 1, TYPES_SIGNED, import_tf_idf},
    {0},
};
