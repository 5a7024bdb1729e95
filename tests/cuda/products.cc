// Trials of matmul, convolution and pooling, and of their gradients.
#include "tests/cuda/products.h"

namespace {

// A product with a random epilogue.
struct Product {
  Tensor a, b, y, bias, residual;
  AcCudaProduct description = {};

  Product(Trial &trial, Tensor left, Tensor right, Index extents)
      : a(left), b(right), y(trial.tensor(extents)) {
    if (trial.chance()) bias = trial.vector(extents[AC_CUDA_COLUMN]);
    if (trial.chance()) residual = trial.chance() ? y : trial.tensor(extents);
    int function = trial.between(0, trial.chance() ? AC_RELU : AC_HARD_SWISH);
    description = {trial.type,
                   a.shape,
                   b.shape,
                   bias.shape,
                   residual.shape,
                   y.shape,
                   residual.address == y.address,
                   {(AcFunction)function, 0.25f, 0.5f}};
  }

  void expect(Trial &trial, const std::function<double(Index)> &sum) const {
    trial.expect(y, [&](Index at) {
      return activate(description.activation, sum(at) + bias[at] + residual[at]);
    });
  }
};

// Both directions walk the same pairs of a window and a position; they differ in which is summed.
void expect_conv(Trial &trial, const Product &product, const Geometry &geometry, int groups,
                 bool transposed) {
  Tensor sums = product.y;
  sums.image.assign(sums.image.size(), 0);
  Index filters = product.b.extents();
  int per_filter = filters[AC_CUDA_COLUMN], per_group = filters[0] / groups;
  for_each_index(with_channel(geometry.windows, filters[0]), [&](Index window) {
    int filter = window[AC_CUDA_COLUMN];
    for_each_index(with(filters, 0, 1), [&](Index tap) {
      int channel = filter / per_group * per_filter + tap[AC_CUDA_COLUMN];
      Index position = with_channel(geometry.position(window, tap), channel);
      if (geometry.contains(position))
        sums.at(transposed ? position : window) +=
            product.a[transposed ? window : position] * product.b[with(tap, 0, filter)];
    });
  });
  product.expect(trial, [&](Index at) { return sums[at]; });
}

// The gradient of a convolution's weights, with a random addend and prologue.
struct WeightGradient {
  const Geometry &geometry;
  Tensor x, dy, y, addend, scale, shift;
  AcCudaWeightGradient how = {};
  int pixels;

  WeightGradient(Trial &trial, const Geometry &shape, int groups, int per_filter, int filters,
                 Order order)
      : geometry(shape), x(trial.tensor(with_channel(shape.positions, groups * per_filter))),
        dy(trial.tensor(with_channel(shape.windows, filters), 0.25)),
        y(trial.tensor(with(with_channel(shape.taps, per_filter), 0, filters), 1, {order, false})),
        pixels(ac_cuda_count(&dy.shape, AC_CUDA_COLUMN)) {
    if (trial.chance()) addend = trial.chance() ? y : trial.tensor(y.extents());
    if (trial.chance()) {
      scale = trial.vector(groups * per_filter), shift = trial.vector(groups * per_filter);
      const AcFunction functions[] = {AC_IDENTITY, AC_RELU, AC_CLAMP};
      how.input_activation = {functions[trial.between(0, 2)], -0.25f, 0.5f};
    }
    how.conv = {
        {trial.type, x.shape, dy.shape, {}, addend.shape, y.shape, addend.address == y.address},
        geometry.window,
        groups,
        false,
        true};
  }

  // As the compiler describes a step that is to apply the prologue into its workspace.
  void stage() {
    AcCudaTensor &staged = how.conv.product.a;
    how.unstaged = x.shape;
    for (int axis = AC_CUDA_COLUMN, span = 1; axis >= 0; span *= staged.extents[axis--])
      staged.strides[axis] = staged.extents[axis] > 1 ? span : 0;
    staged.alignment = AC_CUDA_ALIGNMENT;
    how.staged_bytes = ac_cuda_round_up(ac_cuda_count(&staged, AC_CUDA_AXES) * sizeof(float));
  }

  void call(AcRun *run, decltype(ac_cuda_weight_gradient) *step, void *workspace) const {
    step(run, &how, x.address, dy.address, addend.address, scale.address, shift.address, y.address,
         workspace);
  }

  void expect(Trial &trial) const {
    int per_filter = y.extents()[AC_CUDA_COLUMN], per_group = y.extents()[0] / how.conv.groups;
    trial.expect(y, [&](Index tap) {
      int filter = tap[0], channel = filter / per_group * per_filter + tap[AC_CUDA_COLUMN];
      double sum = addend[tap];
      for_each_index(geometry.windows, [&](Index window) {
        Index at = with_channel(geometry.position(window, tap), channel);
        if (!geometry.contains(at)) return;
        double value = scale.address ? x[at] * scale[at] + shift[at] : x[at];
        sum += activate(how.input_activation, value) * dy[with_channel(window, filter)];
      });
      return sum;
    });
  }
};

} // namespace

void try_matmul(Trial &trial) {
  bool thin = trial.chance(4);
  int rows = trial.between(1, thin ? AC_THIN_ROWS : 70), depth = trial.width(thin ? 300 : 40);
  Index extents = {1, 1, 1, rows, trial.width(72)};
  for (int axis = 0; axis < AC_CUDA_ROW && !thin; axis++) extents[axis] = trial.one_of({1, 1, 2});
  auto operand = [&](Index own, double magnitude, bool by_columns) {
    Index stored = trial.chance() ? own : with(own, trial.between(0, AC_CUDA_ROW - 1), 1);
    Tensor tensor = trial.tensor(stored, magnitude, {by_columns ? Order::COLUMNS : Order::ROWS});
    for (int axis = 0; axis < AC_CUDA_ROW; axis++) tensor.broadcast(axis, own[axis]);
    return tensor;
  };
  Tensor a = operand(with_channel(extents, depth), 1, trial.chance(3));
  Tensor b = operand(with(extents, AC_CUDA_ROW, depth), 2 / sqrt(depth), thin || trial.chance());
  Product p(trial, a, b, extents);
  AcCudaWorkspace room = trial.workspace(trial.one_of({0, 256, 65536}));
  trial.run(
      [&](AcRun *run) {
        if (trial.uses_libraries) ac_cublas_open(run);
        ac_cuda_prepare_matmul(run, 0, &p.description, room.address, room.size);
      },
      [&](AcRun *run) {
        ac_cuda_matmul(run, &p.description, a.address, b.address, p.bias.address,
                       p.residual.address, p.y.address);
      });
  p.expect(trial, [&](Index at) {
    double sum = 0;
    for (int k = 0; k < depth; k++) sum += p.a[with_channel(at, k)] * p.b[with(at, AC_CUDA_ROW, k)];
    return sum;
  });
}

void try_conv(Trial &trial) {
  bool transposed = trial.chance(3);
  Geometry geometry(trial, transposed);
  int groups = trial.one_of({1, 1, 1, 2, 3}), per_filter = trial.width(9);
  int filters = groups * trial.width(trial.chance(8) ? 72 : 16);
  Index positions = with_channel(geometry.positions, groups * per_filter);
  Index windows = with_channel(geometry.windows, filters);
  Tensor x = trial.tensor(transposed ? windows : positions);
  Tensor weights = trial.tensor(with(with_channel(geometry.taps, per_filter), 0, filters), 0.25,
                                {Order::ROWS, false});
  Product p(trial, x, weights, transposed ? positions : windows);
  AcCudaConv conv = {p.description, geometry.window, groups, transposed};
  AcCudaWorkspace room = trial.workspace(trial.one_of({0, 4096, 1 << 20}));
  trial.run(
      [&](AcRun *run) {
        if (trial.uses_libraries) ac_cudnn_open(run);
        ac_cuda_prepare_conv(run, 0, &conv, room.address, room.size);
      },
      [&](AcRun *run) {
        ac_cuda_conv(run, &conv, x.address, weights.address, p.bias.address, p.residual.address,
                     p.y.address);
      });
  expect_conv(trial, p, geometry, groups, transposed);
}

void try_depthwise(Trial &trial) {
  bool transposed = trial.type == ARENAC_FLOAT32 && trial.chance();
  Geometry geometry(trial, transposed);
  int channels = trial.width(24);
  Index positions = with_channel(geometry.positions, channels);
  Index windows = with_channel(geometry.windows, channels);
  Tensor x = trial.tensor(transposed ? windows : positions);
  Tensor weights = trial.tensor(with(geometry.taps, 0, channels), 0.5,
                                {trial.chance(4) ? Order::ROWS : Order::FIRST_AXIS_LAST});
  Product p(trial, x, weights, transposed ? positions : windows);
  AcCudaConv conv = {p.description, geometry.window, channels, transposed};
  trial.run(nullptr, [&](AcRun *run) {
    (transposed ? ac_cuda_spread : ac_cuda_depthwise)(
        run, &conv, x.address, weights.address, p.bias.address, p.residual.address, p.y.address);
  });
  expect_conv(trial, p, geometry, channels, transposed);
}

void try_pool(Trial &trial) {
  Geometry geometry(trial, false, trial.one_of({3, 11}));
  // One more window, which overhangs as ceil_mode allows.
  geometry.windows[AC_CUDA_SPATIAL] += trial.chance(3) && geometry.window.pad_end[2] == 0 &&
                                       geometry.window.stride[2] == 1 && geometry.taps[3] > 1;
  int channels = trial.width(24);
  Tensor x = trial.tensor(with_channel(geometry.positions, channels));
  Tensor y = trial.tensor(with_channel(geometry.windows, channels));
  x.at({}) = NAN;
  trial.upload(x);
  AcCudaPool pool = {trial.type, x.shape, y.shape, geometry.window,
                     (AcCudaPooling)trial.between(AC_CUDA_MAX, AC_CUDA_AVERAGE_PADDED)};
  trial.run(nullptr, [&](AcRun *run) { ac_cuda_pool(run, &pool, x.address, y.address); });
  trial.expect(y, [&](Index window) {
    double sum = 0, largest = -INFINITY, count = 0;
    for_each_index(geometry.taps, [&](Index tap) {
      Index position = geometry.position(window, tap);
      count += geometry.contains(position, pool.pooling == AC_CUDA_AVERAGE_PADDED);
      if (!geometry.contains(position)) return;
      sum += x[position];
      largest = fmax(largest, x[position]);
    });
    if (pool.pooling == AC_CUDA_MAX && !std::isnan(sum)) return largest;
    return pool.pooling == AC_CUDA_SUM ? sum : sum / count;
  });
}

void try_weight_gradient(Trial &trial) {
  trial.type = ARENAC_FLOAT32;
  bool is_deep = trial.chance(3);
  Geometry geometry(trial, false, 3, is_deep ? 60 : 2);
  int groups = trial.one_of({1, 1, 1, 2, 3}), per_filter = trial.width(8);
  int per_group = trial.width(!is_deep && trial.chance(4) ? 72 : 8);
  WeightGradient gradient(trial, geometry, groups, per_filter, groups * per_group, Order::ROWS);
  if (gradient.scale.address) gradient.stage();
  int weights = ac_cuda_count(&gradient.y.shape, AC_CUDA_AXES);
  int64_t parts = ac_cuda_wanted_gradient_parts(groups, per_group, weights / (groups * per_group),
                                                gradient.pixels, groups * (per_filter + per_group));
  AcCudaWorkspace room =
      trial.workspace(gradient.how.staged_bytes + (parts > 1) * parts * weights * sizeof(float) +
                      trial.one_of({0, 1 << 20}));
  trial.run(
      [&](AcRun *run) {
        if (trial.uses_libraries) ac_cudnn_open(run);
        ac_cuda_prepare_weight_gradient(run, 0, &gradient.how, room.address, room.size);
      },
      [&](AcRun *run) { gradient.call(run, ac_cuda_weight_gradient, room.address); });
  gradient.expect(trial);
}

void try_filter_gradient(Trial &trial) {
  trial.type = ARENAC_FLOAT32;
  Geometry geometry(trial, false, trial.one_of({3, 5}), trial.one_of({2, 40}));
  int channels = trial.width(trial.one_of({24, 24, 136}));
  WeightGradient gradient(trial, geometry, channels, 1, channels, Order::FIRST_AXIS_LAST);
  int taps = ac_cuda_count(&gradient.y.shape, AC_CUDA_AXES) / channels;
  AcCudaTeams teams = ac_cuda_pixel_teams(ac_cuda_depthwise_jobs(channels, taps), gradient.pixels);
  void *workspace = trial.workspace(ac_cuda_part_totals(&teams) * AC_CUDA_TAP_SUM_BYTES).address;
  trial.run(nullptr, [&](AcRun *run) { gradient.call(run, ac_cuda_filter_gradient, workspace); });
  gradient.expect(trial);
}

void try_unpool(Trial &trial) {
  trial.type = ARENAC_FLOAT32;
  Geometry geometry(trial, true);
  int channels = trial.width(24),
      tap_count = geometry.taps[1] * geometry.taps[2] * geometry.taps[3];
  Tensor x = trial.tensor(with_channel(geometry.windows, channels));
  Tensor y = trial.tensor(with_channel(geometry.positions, channels)), sums = y;
  std::vector<uint8_t> taps(x.image.size()); // which lie as x does
  for (uint8_t &tap : taps) tap = trial.between(0, tap_count - 1);
  char *chosen = trial.chance() ? static_cast<char *>(trial.bytes(taps)) + x.start : nullptr;
  AcCudaUnpool unpool = {x.shape, chosen ? x.shape : AcCudaTensor{}, y.shape, geometry.window};
  trial.run(nullptr,
            [&](AcRun *run) { ac_cuda_unpool(run, &unpool, x.address, chosen, y.address); });
  sums.image.assign(sums.image.size(), 0);
  for_each_index(x.extents(), [&](Index window) {
    int number = 0;
    for_each_index(geometry.taps, [&](Index tap) {
      Index position = geometry.position(window, tap);
      if ((!chosen || taps[x.locate(window)] == number++) && geometry.contains(position))
        sums.at(position) += x[window];
    });
  });
  trial.expect(y, [&](Index at) { return sums[at]; });
}
