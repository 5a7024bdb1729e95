// Trials of softmax, normalisation and attention, and of their gradients.
#include <algorithm>
#include <climits>

#include "runtime/cuda/sharing.h"
#include "tests/cuda/trial.h"

namespace {

using Numbers = std::vector<double>;

Numbers log_softmax(Numbers scores) {
  double top = *std::max_element(scores.begin(), scores.end()), total = 0;
  for (double score : scores) total += exp(score - top);
  for (double &score : scores) score -= top + log(total);
  return scores;
}

struct Rows {
  Tensor x, y;
  AcCudaRows description;
  void *workspace;
  std::vector<Numbers> values;

  Rows(Trial &trial, double magnitude) {
    int count = trial.between(1, 9),
        length = trial.width(trial.one_of({8, 200, 3000, 3000, 20000}));
    if (length <= 200 && trial.chance(4)) count += 600;
    workspace = trial.workspace(ac_cuda_rows_workspace(count, length)).address;
    x = trial.tensor({1, 1, 1, count, length}, magnitude, {Order::ROWS, false});
    y = trial.chance() ? x : trial.tensor(x.extents(), 1, {Order::ROWS, false});
    description = {trial.type, count, length, std::min(x.shape.alignment, y.shape.alignment)};
    values.resize(count);
    for_each_index(x.extents(), [&](Index at) { values[at[AC_CUDA_ROW]].push_back(x[at]); });
  }
};

// A scale or a shift: absent, by column, by row, or by groups of columns.
Tensor spread_over(Trial &trial, AcCudaRows &rows, AcCudaSpread &out_spread) {
  int half = rows.length % 2 ? 1 : rows.length / 2;
  const AcCudaSpread spreads[] = {
      {1, rows.length}, {rows.length, rows.count}, {half, 2}, {1, half}};
  out_spread = spreads[trial.between(0, 3)];
  if (trial.chance(4)) return {};
  Tensor tensor = trial.vector(out_spread.period);
  rows.alignment = std::min(rows.alignment, tensor.shape.alignment);
  return tensor;
}

// It may be absent. Else it hides the first query's every key, and whole tiles at the start of the
// second's.
struct Mask : Tensor {
  bool is_bool;
  const void *data = nullptr;

  Mask(Trial &trial, int batch, int heads, int queries, int keys) : is_bool(trial.chance()) {
    if (trial.chance(3)) return;
    Tensor::operator=(trial.tensor({1, batch, 1, queries, keys}));
    for_each_index(extents(), [&](Index index) {
      bool hidden = index[3] == 0 || (index[3] == 1 && index[4] < 70) || trial.chance(5);
      at(index) = hidden ? -INFINITY : is_bool ? 0 : at(index);
    });
    trial.upload(*this);
    std::vector<uint8_t> flags(image.size() - start);
    for (size_t i = 0; i < flags.size(); i++) flags[i] = image[start + i] == 0;
    data = is_bool ? trial.bytes(flags) : address;
    broadcast(2, heads);
  }
};

Index in_head(Index head, int row, int column) { return {0, head[1], head[2], row, column}; }

// The product of two rows of one head.
double dot(const Tensor &a, int a_row, const Tensor &b, int b_row, Index head) {
  double product = 0;
  for (int d = 0; d < a.shape.extents[AC_CUDA_COLUMN]; d++)
    product += a[in_head(head, a_row, d)] * b[in_head(head, b_row, d)];
  return product;
}

Numbers weights_of(const AcCudaAttention &how, const Tensor &q, const Tensor &k, const Tensor &mask,
                   Index query, const Tensor &k_scale = {}) {
  Numbers weights;
  for (int key = 0, row = query[AC_CUDA_ROW]; key < k.shape.extents[AC_CUDA_ROW]; key++) {
    double score = dot(q, row, k, key, query) * how.scale;
    if (k_scale.address) score *= k_scale[in_head(query, key, 0)];
    if (how.cap) score = how.cap * tanh(score / how.cap);
    int age = how.past + row - key;
    bool is_hidden = how.causal && (age < 0 || (how.window && age >= how.window));
    weights.push_back(is_hidden ? -INFINITY : score + mask[in_head(query, row, key)]);
  }
  weights = log_softmax(weights);
  for (double &weight : weights) weight = how.zero_nan && std::isnan(weight) ? 0 : exp(weight);
  return weights;
}

// Keys or values, of the trial's type unless they are `narrow`, which the heads may share.
struct Cached {
  Tensor elements, scales;

  Cached(Trial &trial, arenac_element_type narrow, Index extents, int heads, Order order) {
    double most = narrow == ARENAC_INT8 ? 127 : 2;
    elements = trial.tensor_of(narrow ? narrow : trial.type, extents, -most, most, {order});
    elements.broadcast(2, heads);
    if (narrow != ARENAC_INT8) return;
    extents[AC_CUDA_COLUMN] = 1;
    scales = trial.tensor_of(ARENAC_FLOAT32, extents, 0.002, 0.015);
    scales.broadcast(2, heads);
  }
  double operator[](Index at) const {
    return elements[at] * (scales.address ? scales[in_head(at, at[AC_CUDA_ROW], 0)] : 1);
  }
};

arenac_element_type narrow_type(Trial &trial, int one_in) {
  if (trial.type == ARENAC_BFLOAT16 || !trial.chance(one_in)) return {};
  return trial.type == ARENAC_FLOAT32 && trial.chance() ? ARENAC_FLOAT16 : ARENAC_INT8;
}

// The step as it is described for a longer cache, with late sizes that make it what it was.
void *make_late(Trial &trial, AcCudaAttention &how, int more_keys) {
  const int64_t sizes[] = {0, -more_keys, how.past, how.mask.strides[AC_CUDA_ROW]};
  how.late = {1, 2, 0, {0, 0, 0, 3}};
  how.v.extents[AC_CUDA_ROW] = how.k.extents[AC_CUDA_ROW] += more_keys;
  how.past = how.mask.strides[AC_CUDA_ROW] = 0;
  return trial.bytes({(const uint8_t *)std::begin(sizes), (const uint8_t *)std::end(sizes)});
}

// Leaves a row with a mean of 0, if it is to be centered, and returns what it has divided it by.
double standardize(Numbers &row, const AcCudaNormalize &how) {
  double mean = 0, variance = 0;
  for (double value : row) mean += how.centered ? value / how.rows.length : 0;
  for (double value : row) variance += (value - mean) * (value - mean) / how.rows.length;
  for (double &value : row) value = (value - mean) / sqrt(variance + how.epsilon);
  return sqrt(variance + how.epsilon);
}

Index pick(AcCudaSpread spread, int length, Index at) {
  return {0, 0, 0, 0,
          (at[AC_CUDA_ROW] * length + at[AC_CUDA_COLUMN]) / spread.repeat % spread.period};
}

} // namespace

void try_softmax(Trial &trial) {
  Rows rows(trial, trial.one_of({2, 100}));
  AcCudaSoftmax softmax = {rows.description, trial.chance()};
  trial.run(nullptr, [&](AcRun *run) {
    ac_cuda_softmax(run, &softmax, rows.x.address, rows.y.address, rows.workspace);
  });
  for (Numbers &row : rows.values) row = log_softmax(row);
  trial.expect(rows.y, [&](Index at) {
    double logarithm = rows.values[at[AC_CUDA_ROW]][at[AC_CUDA_COLUMN]];
    return softmax.logarithm ? logarithm : exp(logarithm);
  });
}

void try_normalize(Trial &trial) {
  Rows rows(trial, 3);
  AcCudaNormalize how = {rows.description, {}, {}, trial.chance(), 0.01f};
  Tensor scale = spread_over(trial, how.rows, how.scale);
  Tensor shift = spread_over(trial, how.rows, how.shift);
  trial.run(nullptr, [&](AcRun *run) {
    ac_cuda_normalize(run, &how, rows.x.address, scale.address, shift.address, rows.y.address,
                      rows.workspace);
  });
  for (Numbers &row : rows.values) standardize(row, how);
  trial.expect(rows.y, [&](Index at) {
    double value = rows.values[at[AC_CUDA_ROW]][at[AC_CUDA_COLUMN]];
    return value * (scale.address ? scale[pick(how.scale, how.rows.length, at)] : 1) +
           shift[pick(how.shift, how.rows.length, at)];
  });
}

void try_norm_gradient(Trial &trial) {
  trial.type = ARENAC_FLOAT32;
  Rows rows(trial, 3);
  AcCudaNormalize how = {rows.description, {}, {}, trial.chance(), 0.01f};
  Tensor scale = spread_over(trial, how.rows, how.scale);
  Tensor dy = trial.tensor(rows.x.extents(), 1, {Order::ROWS, false});
  const Tensor &dx = trial.chance(3) ? dy : rows.y;
  how.rows.alignment = std::min(how.rows.alignment, dy.shape.alignment);
  trial.run(nullptr, [&](AcRun *run) {
    ac_cuda_norm_gradient(run, &how, rows.x.address, scale.address, dy.address, dx.address);
  });
  int length = how.rows.length;
  auto scaled = [&](Index at) {
    return dy[at] * (scale.address ? scale[pick(how.scale, length, at)] : 1);
  };
  double deviation = 0, common = 0, along = 0;
  trial.expect(dx, [&](Index at) {
    Numbers &row = rows.values[at[AC_CUDA_ROW]];
    if (at[AC_CUDA_COLUMN] == 0) {
      deviation = standardize(row, how), common = along = 0;
      for (int i = 0; i < length; i++) {
        double g = scaled({0, 0, 0, at[AC_CUDA_ROW], i}) / length;
        common += how.centered ? g : 0, along += g * row[i];
      }
    }
    return (scaled(at) - common - row[at[AC_CUDA_COLUMN]] * along) / deviation;
  });
}

void try_attention(Trial &trial) {
  // Few queries and many keys; enough heads to fill a card; and sizes in between.
  enum { FEW_QUERIES, MANY_KEYS, MANY_HEADS };
  int kind = trial.between(0, 4);
  int batch = trial.one_of({1, 1, 2}),
      heads = kind == MANY_HEADS ? 128 / batch : trial.between(1, kind == FEW_QUERIES ? 9 : 2);
  int queries = kind == FEW_QUERIES ? trial.between(1, 4)
                                    : trial.between(5, kind == MANY_KEYS    ? 20
                                                       : kind == MANY_HEADS ? 9
                                                                            : 70);
  int keys = trial.between(1, kind <= MANY_KEYS ? 400 : kind == MANY_HEADS ? 5 : 140);
  if (kind == MANY_HEADS && trial.chance(8)) heads = 64 / batch, queries = 65, keys = 66;
  int depth = trial.width(trial.one_of({24, 24, queries * heads > 1000 ? 8 : 136}));
  int columns = trial.chance() ? depth : trial.width(trial.one_of({24, 144}));
  trial.allows_tf32 = !trial.chance(3);
  int key_heads = trial.chance() ? heads : 1;
  Tensor q = trial.tensor({1, batch, heads, queries, depth}, 2);
  arenac_element_type narrow = narrow_type(trial, kind == FEW_QUERIES ? 2 : 4);
  Cached k(trial, narrow, {1, batch, key_heads, keys, depth}, heads,
           trial.chance(4) ? Order::COLUMNS : Order::ROWS);
  Cached v(trial, narrow, {1, batch, key_heads, keys, columns}, heads, Order::ROWS);
  bool in_place = columns == depth && columns <= AC_CUDA_ATTENTION_COLUMNS && trial.chance();
  Tensor y = in_place ? q : trial.tensor({1, batch, heads, queries, columns});

  Mask mask(trial, batch, heads, queries, keys);
  AcCudaAttention how = {trial.type,     q.shape,        k.elements.shape, v.elements.shape,
                         mask.shape,     y.shape,        1 / sqrtf(depth), mask.is_bool,
                         trial.chance(), trial.chance(), trial.allows_tf32};
  if (how.causal && !trial.chance(4)) how.past = std::max(keys - queries, 0);
  if (how.causal && trial.chance()) how.window = trial.between(1, keys);
  if (trial.chance(3)) how.cap = 1.5f;
  how.narrow_type = narrow, how.k_scale = k.scales.shape, how.v_scale = v.scales.shape;

  AcCudaAttention given = how;
  void *late_sizes = trial.chance() ? make_late(trial, given, trial.between(0, 500)) : nullptr;
  int seen =
      std::min(given.k.extents[AC_CUDA_ROW], how.window ? how.window + queries - 1 : INT_MAX);
  void *workspace =
      trial.workspace(ac_cuda_attention_workspace((int64_t)batch * heads, queries, seen, columns))
          .address;
  const AcCudaLate late = {};
  trial.run(nullptr, [&](AcRun *run) {
    if (late_sizes) run->cuda->late = &late, run->arena = (char *)late_sizes;
    if (narrow)
      ac_cuda_attention_narrow(run, &given, q.address, k.elements.address, v.elements.address,
                               mask.data, (float *)k.scales.address, (float *)v.scales.address,
                               y.address, workspace);
    else
      ac_cuda_attention_mma(run, &given, q.address, k.elements.address, v.elements.address,
                            mask.data, y.address, workspace);
  });

  Numbers weights(keys);
  trial.expect(y, [&](Index at) {
    if (at[4] == 0) weights = weights_of(how, q, k.elements, mask, at, k.scales);
    double sum = 0;
    for (int key = 0; key < keys; key++) sum += weights[key] * v[in_head(at, key, at[4])];
    return sum;
  });
}

void try_attention_gradient(Trial &trial) {
  trial.type = ARENAC_FLOAT32;
  int batch = trial.one_of({1, 1, 2}), heads = trial.between(1, 2);
  bool is_wide = trial.chance(3);
  int queries = trial.between(1, is_wide ? 36 : 70), keys = trial.between(1, is_wide ? 36 : 80);
  int depth = trial.width(is_wide ? 136 : 16), columns = trial.width(is_wide ? 144 : 16);
  int key_heads = trial.chance() ? heads : 1;
  auto any_way = [&] { return Arrangement{trial.chance(4) ? Order::COLUMNS : Order::ROWS}; };
  Tensor q = trial.tensor({1, batch, heads, queries, depth}, 2);
  Tensor k = trial.tensor({1, batch, key_heads, keys, depth}, 2, any_way());
  Tensor v = trial.tensor({1, batch, key_heads, keys, columns});
  Tensor dy = trial.tensor({1, batch, heads, queries, columns}, 0.5);
  k.broadcast(2, heads);
  v.broadcast(2, heads);
  Tensor by[] = {trial.tensor(q.extents()), trial.tensor(k.extents(), 1, any_way()),
                 trial.tensor(v.extents())};
  Mask mask(trial, batch, heads, queries, keys);
  AcCudaAttentionGradient gradient = {{trial.type, q.shape, k.shape, v.shape, mask.shape, dy.shape,
                                       1 / sqrtf(depth), mask.is_bool, trial.chance(3), true},
                                      by[0].shape,
                                      by[1].shape,
                                      by[2].shape};
  void *workspace =
      trial.workspace((size_t)batch * heads * queries * AC_CUDA_QUERY_SUMMARY_BYTES).address;
  trial.run(nullptr, [&](AcRun *run) {
    ac_cuda_attend_back(run, &gradient, q.address, k.address, v.address, mask.data, dy.address,
                        by[0].address, by[1].address, by[2].address, workspace);
  });

  Tensor sums[] = {by[0], by[1], by[2]};
  for (Tensor &each : sums) each.image.assign(each.image.size(), 0);
  for_each_index({1, batch, heads, queries, 1}, [&](Index at) {
    int query = at[AC_CUDA_ROW];
    auto add_row = [&](Tensor &to, int to_row, double factor, const Tensor &from, int from_row) {
      for (int i = 0; i < to.shape.extents[AC_CUDA_COLUMN]; i++)
        to.at(in_head(at, to_row, i)) += factor * from[in_head(at, from_row, i)];
    };
    Numbers weights = weights_of(gradient.attention, q, k, mask, at);
    double mean = 0;
    for (int key = 0; key < keys; key++) mean += weights[key] * dot(dy, query, v, key, at);
    for (int key = 0; key < keys; key++) {
      double by_product = weights[key] * (dot(dy, query, v, key, at) - mean) / sqrt(depth);
      add_row(sums[0], query, by_product, k, key);
      add_row(sums[1], key, by_product, q, query);
      add_row(sums[2], key, weights[key], dy, query);
    }
  });
  for (int i = 0; i < 3; i++) trial.expect(by[i], [&](Index at) { return sums[i][at]; });
}
