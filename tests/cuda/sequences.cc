// Trials of softmax, normalisation and attention.
#include <algorithm>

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
  for (Numbers &row : rows.values) {
    double mean = 0, variance = 0;
    for (double value : row) mean += how.centered ? value / how.rows.length : 0;
    for (double value : row) variance += (value - mean) * (value - mean) / how.rows.length;
    for (double &value : row) value = (value - mean) / sqrt(variance + how.epsilon);
  }
  trial.expect(rows.y, [&](Index at) {
    int position = at[AC_CUDA_ROW] * how.rows.length + at[AC_CUDA_COLUMN];
    auto pick = [&](AcCudaSpread spread) {
      return Index{0, 0, 0, 0, position / spread.repeat % spread.period};
    };
    double value = rows.values[at[AC_CUDA_ROW]][at[AC_CUDA_COLUMN]];
    return value * (scale.address ? scale[pick(how.scale)] : 1) + shift[pick(how.shift)];
  });
}

void try_attention(Trial &trial) {
  // Few queries and many keys; enough heads to fill a card; and sizes in between.
  enum { FEW_QUERIES, MANY_KEYS, MANY_HEADS };
  int kind = trial.between(0, 4);
  int batch = trial.one_of({1, 1, 2}),
      heads = kind == MANY_HEADS ? 128 / batch : trial.between(1, 2);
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
  Tensor q = trial.tensor({1, batch, heads, queries, depth}, 2), mask;
  Tensor k = trial.tensor({1, batch, key_heads, keys, depth}, 2,
                          {trial.chance(4) ? Order::COLUMNS : Order::ROWS});
  Tensor v = trial.tensor({1, batch, key_heads, keys, columns});
  bool in_place = columns == depth && columns <= AC_CUDA_ATTENTION_COLUMNS && trial.chance();
  Tensor y = in_place ? q : trial.tensor({1, batch, heads, queries, columns});
  k.broadcast(2, heads);
  v.broadcast(2, heads);

  // The mask hides the first query's every key, and whole tiles at the start of the second's.
  bool mask_is_bool = trial.chance();
  const void *mask_address = nullptr;
  if (!trial.chance(3)) {
    mask = trial.tensor({1, batch, 1, queries, keys});
    for_each_index(mask.extents(), [&](Index at) {
      bool hidden = at[3] == 0 || (at[3] == 1 && at[4] < 70) || trial.chance(5);
      mask.at(at) = hidden ? -INFINITY : mask_is_bool ? 0 : mask[at];
    });
    trial.upload(mask);
    std::vector<uint8_t> flags(mask.image.size() - mask.start);
    for (size_t i = 0; i < flags.size(); i++) flags[i] = mask.image[mask.start + i] == 0;
    mask_address = mask_is_bool ? trial.bytes(flags) : mask.address;
    mask.broadcast(2, heads);
  }
  AcCudaAttention how = {trial.type,      q.shape,        k.shape,          v.shape,
                         mask.shape,      y.shape,        1 / sqrtf(depth), mask_is_bool,
                         trial.chance(3), trial.chance(), trial.allows_tf32};
  void *workspace =
      trial.workspace(ac_cuda_attention_workspace((int64_t)batch * heads, queries, keys, columns))
          .address;
  trial.run(nullptr, [&](AcRun *run) {
    ac_cuda_attention_mma(run, &how, q.address, k.address, v.address, mask_address, y.address,
                          workspace);
  });

  Numbers weights(keys);
  trial.expect(y, [&](Index at) {
    auto in = [&](int row, int column) { return Index{0, at[1], at[2], row, column}; };
    if (at[4] == 0) {
      for (int key = 0; key < keys; key++) {
        double product = 0;
        for (int d = 0; d < depth; d++) product += q[in(at[3], d)] * k[in(key, d)];
        weights[key] =
            how.causal && key > at[3] ? -INFINITY : product * how.scale + mask[in(at[3], key)];
      }
      weights = log_softmax(weights);
      for (double &weight : weights) weight = how.zero_nan && std::isnan(weight) ? 0 : exp(weight);
    }
    double sum = 0;
    for (int key = 0; key < keys; key++) sum += weights[key] * v[in(key, at[4])];
    return sum;
  });
}
