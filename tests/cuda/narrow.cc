// Trials of narrow products, in all four forms. Integer results must be exact.
#include "runtime/cuda/narrow_steps.h"
#include "tests/cuda/products.h"

namespace {

constexpr Index SCALAR = {1, 1, 1, 1, 1};

// The extents of the operands, and how the weights lie.
struct Shapes {
  Index x, weights, y;
  int depth;
  Order order = Order::ROWS;
  int block = 0;
};

struct Form {
  bool of_codes;
  arenac_element_type weights;
  int bits;

  static Form any(Trial &trial, bool of_codes) {
    if (!of_codes && trial.chance(3))
      return {false, trial.chance() ? ARENAC_FLOAT16 : ARENAC_BFLOAT16, 16};
    if (trial.chance(3)) return {of_codes, ARENAC_UINT8, 4};
    return {of_codes, trial.chance() ? ARENAC_UINT8 : ARENAC_INT8, 8};
  }
};

AcCodes all_codes(arenac_element_type type, int bits = 8) {
  return type == ARENAC_INT8 ? AcCodes{0, -128, 127} : AcCodes{0, 0, (1 << bits) - 1};
}

double requantized(double sum, float factor, AcCodes codes) {
  return fmin(fmax(rint((double)(float)sum * factor) + codes.zero, codes.low), codes.high);
}

// A product with random parameters and a random epilogue.
struct Product {
  Trial &trial;
  const Form form;
  Tensor x, weights, bias, residual, scale, zero, x_scale, x_zero, y;
  AcCudaNarrow narrow = {};
  const void *stored_weights = nullptr;

  Product(Trial &owner, Form kind, const Shapes &shapes) : trial(owner), form(kind) {
    trial.tidy_unit = 32;
    narrow.block = shapes.block;
    const int blocks = shapes.block ? (shapes.depth - 1) / shapes.block + 1 : 1;
    const Index parameters = {1, 1, 1, blocks, shapes.y[AC_CUDA_COLUMN]};
    make_input(shapes.x);
    make_weights(shapes, parameters);
    if (form.bits < 16) make_scale(parameters, shapes.depth);
    make_epilogue(shapes.y);
    narrow.conv = {{trial.type, x.shape, weights.shape, bias.shape, residual.shape, y.shape},
                   {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}},
                   1};
    if (!form.of_codes || trial.type == ARENAC_FLOAT32)
      narrow.conv.product.activation = {(AcFunction)trial.between(0, AC_HARD_SWISH), 0.25f, 0.5f};
  }

  Tensor codes(arenac_element_type type, Index extents, Arrangement how = {}, int bits = 8) {
    return trial.tensor_of(type, extents, all_codes(type).low, all_codes(type, bits).high, how);
  }

  int any_code(arenac_element_type type, int bits = 8) {
    return trial.between(all_codes(type).low, all_codes(type, bits).high);
  }

  void make_input(Index extents) {
    if (!form.of_codes) {
      x = trial.tensor(extents);
    } else {
      x = codes(trial.chance() ? ARENAC_UINT8 : ARENAC_INT8, extents);
      narrow.input_zero = any_code(x.type);
      if (trial.chance(3)) x_zero = codes(x.type, SCALAR);
      trial.type = (arenac_element_type)trial.one_of(
          {ARENAC_FLOAT32, ARENAC_INT32, ARENAC_UINT8, ARENAC_INT8});
    }
    narrow.x_type = x.type;
  }

  void make_weights(const Shapes &shapes, Index parameters) {
    narrow.weight_type = form.weights;
    narrow.weight_bits = form.bits;
    const double bound = 1 / sqrt(shapes.depth);
    weights = form.bits == 16
                  ? trial.tensor_of(form.weights, shapes.weights, -bound, bound, {shapes.order})
                  : codes(form.weights, shapes.weights, {shapes.order}, form.bits);
    stored_weights = form.bits == 4 ? pair_weights() : weights.address;
    if (form.bits == 16) return;
    narrow.weight_zero = any_code(form.weights, form.bits);
    if (trial.chance()) zero = codes(form.weights, parameters, any_order(), form.bits);
    narrow.zero = zero.shape;
  }

  Arrangement any_order() { return {trial.chance() ? Order::ROWS : Order::COLUMNS}; }

  void *pair_weights() {
    std::vector<uint8_t> pairs((weights.image.size() - weights.start + 1) / 2);
    for_each_index(weights.extents(), [&](Index index) {
      const int at = weights.locate(index) - weights.start;
      pairs[at / 2] |= (int)weights[index] << at % 2 * 4;
    });
    weights.shape.alignment = AC_CUDA_ALIGNMENT;
    return trial.bytes(pairs);
  }

  // Such that floats come to about one, and codes cover their range.
  void make_scale(Index parameters, int depth) {
    if (trial.type == ARENAC_INT32) return;
    const bool is_small = form.of_codes && trial.type == ARENAC_FLOAT32;
    const double most = (is_small ? 0.01 : 2) / sqrt(depth) / (1 << form.bits);
    narrow.scale_type = form.of_codes || trial.chance() ? ARENAC_FLOAT32 : ARENAC_FLOAT16;
    scale = trial.tensor_of(narrow.scale_type, trial.chance(4) ? SCALAR : parameters, -most, most,
                            any_order());
    narrow.scale = scale.shape;
    if (is_small && trial.chance()) x_scale = trial.tensor(SCALAR);
  }

  AcCodes any_codes() {
    AcCodes range = all_codes(trial.type);
    range.zero = any_code(trial.type);
    if (trial.chance(3)) range.low = range.zero;
    return range;
  }

  void make_epilogue(Index extents) {
    const bool has_codes = ac_cuda_size(trial.type) == 1;
    const bool has_integers = has_codes || trial.type == ARENAC_INT32;
    auto result = [&] {
      return has_codes ? codes(trial.type, extents)
                       : trial.tensor(extents, has_integers ? 1 << 26 : 1);
    };
    y = result();
    const Index columns = with_channel(SCALAR, extents[AC_CUDA_COLUMN]);
    if (trial.chance())
      bias =
          has_integers ? trial.tensor_of(ARENAC_INT32, columns, -999, 999) : trial.tensor(columns);
    if (trial.chance()) residual = trial.chance() ? y : result();
    if (!has_codes) return;
    narrow.codes = any_codes();
    narrow.sum = {{trial.between(1, 32767), trial.between(1, 32767)},
                  trial.between(-99999, 99999),
                  1.0f / 40000,
                  any_codes()};
  }

  AcCudaNarrowOperands operands() const {
    return {x.address,    stored_weights,  bias.address,   residual.address, scale.address,
            zero.address, x_scale.address, x_zero.address, y.address};
  }

  // One term of a sum, at step `k` of the depth.
  double term(Index of_x, Index of_weights, int column, int k = 0) const {
    const Index at = {0, 0, 0, narrow.block ? k / narrow.block : 0, column};
    const double input = x[of_x] - (x_zero.address ? x_zero[{}] : narrow.input_zero);
    const double weight = weights[of_weights] - (zero.address ? zero[at] : narrow.weight_zero);
    return input * weight * (scale.address && !form.of_codes ? scale[at] : 1);
  }

  double finished(Index at, double sum) const {
    const double factor = scale[with_channel({}, at[AC_CUDA_COLUMN])];
    if (trial.type == ARENAC_INT32) return sum + bias[at] + residual[at];
    if (ac_cuda_size(trial.type) > 1) {
      if (form.of_codes) sum *= factor * (x_scale.address ? x_scale[{}] : 1);
      return activate(narrow.conv.product.activation, sum + bias[at] + residual[at]);
    }
    const double code = requantized(sum + bias[at], (float)factor, narrow.codes);
    const AcCodeSum &both = narrow.sum;
    if (!residual.address) return code;
    return requantized(code * both.weights[0] + residual[at] * both.weights[1] + both.offset,
                       both.factor, both.codes);
  }

  void run_own_kernel() {
    trial.run(nullptr, [&](AcRun *run) {
      (form.of_codes ? ac_cuda_narrow_codes : ac_cuda_narrow_floats)(run, &narrow, operands());
    });
  }
};

// Often a multiple of what one instruction reads.
int any_depth(Trial &trial, int limit) {
  const int unit = trial.one_of({1, 2, 4, 8, 16, 32, 32});
  return unit * trial.between(1, (limit - 1) / unit + 1);
}

int any_block(Trial &trial, Form form) {
  return form.of_codes || form.bits == 16 ? 0 : trial.one_of({0, 0, 3, 12, 16, 32, 64});
}

// The weights are [batch..., depth, columns], where some of their batch is broadcast.
void try_matrices(Trial &trial, Form form, Index y, int depth, Index batch, Order order) {
  const int columns = y[AC_CUDA_COLUMN];
  const Index weights = with_channel(with(batch, AC_CUDA_ROW, depth), columns);
  Product product(trial, form,
                  {with_channel(y, depth), weights, y, depth, order, any_block(trial, form)});
  const AcCudaTensor &all = product.weights.shape;
  product.narrow.conv.product.b = {{columns, 1, 1, 1, depth},
                                   {all.strides[AC_CUDA_COLUMN], 0, 0, 0, all.strides[AC_CUDA_ROW]},
                                   all.alignment};
  if (batch != SCALAR)
    product.narrow.matrices = {
        {y[0], y[1], y[2], 1, 1}, {all.strides[0], all.strides[1], all.strides[2]}, all.alignment};
  product.run_own_kernel();
  trial.expect(product.y, [&](Index at) {
    double sum = 0;
    for (int k = 0; k < depth; k++)
      sum += product.term(with_channel(at, k), with(at, AC_CUDA_ROW, k), at[AC_CUDA_COLUMN], k);
    return product.finished(at, sum);
  });
}

// As in the trials of plain ones, the weights' first axis goes with the windows.
struct Convolution {
  const Geometry geometry;
  const int groups, per_filter, per_group;
  const bool transposed;

  Shapes shapes(Order order) const {
    const Index image = with_channel(geometry.positions, groups * per_filter);
    const Index responses = with_channel(geometry.windows, groups * per_group);
    const Index &taps = geometry.taps;
    return {transposed ? responses : image,
            with(with_channel(taps, per_filter), 0, groups * per_group),
            transposed ? image : responses,
            taps[1] * taps[2] * taps[3] * (transposed ? per_group : per_filter), order};
  }

  void describe(Product &product) const {
    product.narrow.conv = {product.narrow.conv.product, geometry.window, groups, transposed};
  }

  void expect(const Product &product) const {
    Tensor sums = product.y;
    sums.image.assign(sums.image.size(), 0);
    for_each_index(with_channel(geometry.windows, groups * per_group), [&](Index window) {
      const int filter = window[AC_CUDA_COLUMN];
      for_each_index(with_channel(geometry.taps, per_filter), [&](Index tap) {
        const int channel = filter / per_group * per_filter + tap[AC_CUDA_COLUMN];
        const Index position = with_channel(geometry.position(window, tap), channel);
        if (geometry.contains(position))
          sums.at(transposed ? position : window) += product.term(
              transposed ? window : position, with(tap, 0, filter), transposed ? channel : filter);
      });
    });
    product.trial.expect(product.y, [&](Index at) { return product.finished(at, sums[at]); });
  }
};

} // namespace

void try_narrow_matmul(Trial &trial) {
  const Form form = Form::any(trial, trial.chance());
  Index y = {1, 1, 1, trial.between(1, 70), trial.width(72)}, batch = SCALAR;
  const int depth = any_depth(trial, 300);
  if (trial.chance(3)) {
    y[AC_CUDA_ROW] = trial.between(1, 20);
    for (int axis = 0; axis < AC_CUDA_ROW; axis++) {
      y[axis] = trial.between(1, 2);
      if (trial.chance()) batch[axis] = y[axis];
    }
  }
  try_matrices(trial, form, y, depth, batch, trial.chance(6) ? Order::ROWS : Order::COLUMNS);
}

// Enough large tiles to fill the card, of more than one stage.
void try_narrow_large(Trial &trial) {
  const bool of_codes = trial.type == ARENAC_BFLOAT16;
  const int depth = (of_codes ? 128 : 128 / ac_cuda_size(trial.type)) + 16;
  try_matrices(trial, Form::any(trial, of_codes), {4, 4, 8, 33, 36}, depth, {4, 4, 8, 1, 1},
               Order::COLUMNS);
}

void try_narrow_thin(Trial &trial) {
  const int samples = trial.chance(4) ? 2 : 1;
  const Index y = {1, samples, 1, trial.chance() ? 1 : trial.between(1, AC_THIN_ROWS / samples),
                   trial.between(1, 40)};
  const int depth = 32 * trial.between(1, trial.chance(4) ? 80 : 10);
  try_matrices(trial, Form::any(trial, false), y, depth, SCALAR, Order::COLUMNS);
}

void try_narrow_conv(Trial &trial) {
  const Form form = Form::any(trial, !trial.chance(3));
  const bool transposed = trial.chance(3);
  const int inputs = any_depth(trial, 20), outputs = trial.width(16);
  const Convolution conv = {Geometry(trial, transposed), trial.one_of({1, 1, 2, 3}),
                            transposed ? outputs : inputs, transposed ? inputs : outputs,
                            transposed};
  Product product(
      trial, form,
      conv.shapes(transposed != trial.chance(6) ? Order::FIRST_AXIS_LAST : Order::ROWS));
  conv.describe(product);
  product.run_own_kernel();
  conv.expect(product);
}

void try_narrow_depthwise(Trial &trial) {
  const Form form = Form::any(trial, trial.chance());
  const Convolution conv = {Geometry(trial, false, 5), trial.width(24), 1, 1, false};
  Product product(trial, form, conv.shapes(trial.chance(6) ? Order::ROWS : Order::FIRST_AXIS_LAST));
  conv.describe(product);
  trial.run(nullptr, [&](AcRun *run) {
    ac_cuda_narrow_depthwise(run, &product.narrow, product.operands());
  });
  conv.expect(product);
}

// Where the library is closed, or an operand is askew, our own kernel takes over.
void try_narrow_cublas(Trial &trial) {
  const int inputs = AC_CUDA_CUBLAS_DEPTH * trial.between(1, 4);
  const int outputs = AC_CUDA_CUBLAS_COLUMNS * trial.between(1, 5);
  const Convolution conv = {Geometry(trial, false), 1, inputs, outputs, false};
  const Shapes shapes = conv.shapes(Order::ROWS);
  Product product(trial, {true, ARENAC_INT8, 8}, shapes);
  conv.describe(product);
  const int rows = ac_cuda_count(&product.y.shape, AC_CUDA_COLUMN);
  const AcCudaNarrowCublas step = {product.narrow, 1,
                                   ac_cuda_narrow_space(rows, shapes.depth, outputs).end};
  const AcCudaWorkspace workspace = trial.workspace(step.own_bytes + trial.one_of({0, 4096}));
  const bool opens = !trial.chance(6);
  trial.run(
      [&](AcRun *run) {
        if (opens) ac_cublas_open(run);
        ac_cuda_prepare_narrow(run, 0, &step, workspace.address, workspace.size);
      },
      [&](AcRun *run) {
        ac_cuda_narrow_cublas(run, &step, product.operands(), workspace.address);
      });
  conv.expect(product);
}
