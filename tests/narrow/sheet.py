"""A model of many quantised cases side by side, each of whose tensors can work out its own value.

A sum that lies within a quantisation's slack of a tie may round either way. A strict evaluation
makes it NaN, and so whatever depends on it. All other codes must be exactly right.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
import support
from meanings import MEANINGS
from onnx import TensorProto, helper

FLOAT, UINT8, INT8, INT16, INT32, INT64, BOOL = 1, 2, 3, 5, 6, 7, 9
FLOAT16, BFLOAT16, UINT4, INT4 = 10, 16, 21, 22
CODES = {UINT8: (0, 255), INT8: (-128, 127), UINT4: (0, 15), INT4: (-8, 7), INT16: (-32768, 32767)}
DTYPES = {FLOAT: "f4", FLOAT16: "f2", UINT8: "u1", INT8: "i1", INT16: "i2", INT32: "i4"}
DTYPES |= {INT64: "i8", BOOL: "?"}
TOLERANCES = {FLOAT: 2e-5, FLOAT16: 4e-3, BFLOAT16: 3e-2}  # of a tensor's largest magnitude

RANGES = {"batch": (1, 2), "length": (7, 19)}


def as_stored(values, kind):
    """The nearest that a tensor of that type holds, in float64."""
    values = np.asarray(values, np.float64)
    if kind == BFLOAT16:
        bits = values.astype(np.float32).view(np.uint32)
        values = np.asarray(bits & np.uint32(0xFFFF0000)).view(np.float32)
    return values.astype(DTYPES.get(kind, np.float64)).astype(np.float64)


def raw_bytes(values, kind):
    if kind == BFLOAT16:
        return (np.ravel(values).astype(np.float32).view(np.uint32) >> 16).astype("u2").tobytes()
    if kind in (UINT4, INT4):
        halves = np.append(values, [0] * (values.size % 2)).astype(np.int8).view(np.uint8) & 15
        return (halves[::2] | halves[1::2] << 4).tobytes()
    return values.astype(DTYPES[kind]).tobytes()


@dataclass
class Evaluation:
    sizes: dict
    is_strict: bool = False
    known: dict = field(default_factory=dict)

    def __call__(self, tensor):
        if tensor is None:
            return None
        if tensor.name not in self.known:
            self.known[tensor.name] = np.asarray(tensor.compute(self))
        return self.known[tensor.name]


@dataclass
class Tensor:
    name: str
    kind: int
    compute: object
    codes: "Tensor" = None  # that it was dequantised from, and on what grid
    grid: "Grid" = None


@dataclass
class Grid:
    scale: Tensor
    zero: Tensor


@dataclass
class Output:
    case: str
    tensor: Tensor
    tolerance: float  # for elements that depend on no tie
    spread: float  # for the others


class Sheet:
    """`s.Add(a, b)` adds a node. Operands that are no Tensors become constants."""

    def __init__(self, seed=0, has_ranges=False, ranges=RANGES):
        self.rng, self.has_ranges, self.ranges = np.random.default_rng(seed), has_ranges, ranges
        self.least, self.largest = ({n: ends[i] for n, ends in ranges.items()} for i in (0, 1))
        self.nodes, self.constants, self.declared, self.inputs, self.outputs = [], [], [], [], []
        self.case, self.real, self.numbers = "case", FLOAT, itertools.count()
        self.sample = Evaluation(self.largest)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def draw(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def fresh(self, stem):
        return f"/{self.case}/{stem}_{next(self.numbers)}"

    def shape(self, x):
        return self.sample(x).shape

    def value_with(self, y, changed):
        """Where the tensors of those names have other values."""
        return Evaluation(self.largest, known=dict(changed))(y)

    # Leaves

    def constant(self, values, kind=None):
        if isinstance(values, Tensor) or values is None:
            return values
        kind = kind or (INT64 if np.asarray(values).dtype.kind == "i" else self.real)
        name, values = self.fresh("constant"), as_stored(values, kind)
        data = raw_bytes(values, kind)
        self.constants.append(
            TensorProto(name=name, data_type=kind, dims=values.shape, raw_data=data)
        )
        return Tensor(name, kind, lambda _: values)

    def input(self, shape, draw, kind):
        """A shape may name sizes that have ranges. `draw` makes the elements of the largest."""
        values = as_stored(draw([self.largest.get(n, n) for n in shape]), kind)
        name = self.fresh("input")
        declared = shape if self.has_ranges else values.shape
        self.declared.append(helper.make_tensor_value_info(name, kind, declared))

        def cut(value):
            return values[tuple(slice(value.sizes.get(n)) for n in shape)]

        self.inputs.append(Tensor(name, kind, cut))
        return self.inputs[-1]

    def floats(self, *shape):
        def draw(largest):
            return as_stored(self.rng.standard_normal(largest), self.real)

        if self.real != BFLOAT16:
            return self.input(shape, draw, self.real)
        return self.cast(self.input(shape, draw, FLOAT), BFLOAT16)

    def indices(self, count, *shape):
        return self.input(shape, lambda n: self.rng.integers(-count, count, n), INT64)

    def random_codes(self, kind, shape):
        return self.rng.integers(CODES[kind][0], CODES[kind][1] + 1, shape)

    def activation(self, *shape, kind=None, grid=None):
        """Dequantised codes from the caller."""
        kind = grid.zero.kind if grid else kind or self.pick(UINT8, INT8)
        codes = self.input(shape, lambda largest: self.random_codes(kind, largest), kind)
        zero = self.pick(0, CODES[kind][0], self.random_codes(kind, ()))
        scale = self.rng.uniform(0.005, 0.03)
        return self.dequantize(codes, grid or Grid(self.constant(scale), self.constant(zero, kind)))

    def weights(self, *shape, axis=None, block=0, kind=None, depth=16):
        """Dequantised codes, with a scale for each place or block of an axis, or else just one."""
        kind = kind or self.pick(INT8, INT8, UINT8, INT4, UINT4)
        low, high = CODES[kind]
        scales = () if axis is None else [shape[axis]]
        if block:
            scales = [-(-n // block) if i == axis else n for i, n in enumerate(shape)]
        scale = self.rng.uniform(2, 4, scales) / (high - low) / np.sqrt(depth)
        zero = (low + high + 1) // 2 + self.pick(0, 1) * self.rng.integers(-3, 4, scales)
        grid = Grid(self.constant(scale), self.constant(zero, kind))
        return self.dequantize(
            self.constant(self.random_codes(kind, shape), kind), grid, axis, block
        )

    def normal(self, *shape, scale=1.0):
        return self.constant(self.rng.standard_normal(shape) * scale)

    # Nodes

    def add(self, op, operands, kind, compute, **attributes):
        name, inputs = self.fresh(op), [x.name if x else "" for x in operands]
        self.nodes.append(support.node(op, inputs, [f"{name}_output"], name=name, **attributes))
        return Tensor(f"{name}_output", kind, compute)

    def __getattr__(self, op):
        def add(*operands, **attributes):
            operands = [self.constant(x) for x in operands]

            def compute(value):
                return MEANINGS[op](*map(value, operands), **attributes)

            return self.add(op, operands, operands[0].kind, compute, **attributes)

        return add

    def cast(self, x, kind):
        return self.add("Cast", [x], kind, lambda value: value(x), to=kind)

    def dequantize(self, codes, grid, axis=None, block=0):
        def compute(value):
            x = value(codes)

            def spread(parameter):
                if block:
                    return parameter.take(np.arange(x.shape[axis]) // block, axis)
                return (
                    parameter.reshape(-1, *[1] * (x.ndim - axis - 1))
                    if parameter.ndim
                    else parameter
                )

            return (x - spread(value(grid.zero))) * spread(value(grid.scale))

        how = {} if axis is None else {"axis": axis, "block_size": block}
        y = self.add("DequantizeLinear", [codes, grid.scale, grid.zero], self.real, compute, **how)
        return Tensor(y.name, y.kind, compute, codes, grid)

    def calibrate(self, x, kind=None):
        """A grid that cuts off the sample's extremes."""
        kind = kind or self.pick(UINT8, INT8)
        (low, high), values = CODES[kind], self.sample(x)
        least, largest = min(values.min(), 0), max(values.max(), 1e-2)
        scale = (largest - least) / (high - low) * self.rng.uniform(0.85, 1.05)
        zero = np.clip(np.rint(low - least / scale) + self.pick(0, 0, 2), low, high)
        return Grid(self.constant(scale), self.constant(zero, kind))

    def quantize(self, x, kind=None, grid=None, slack=2e-3):
        """The numbers that are left of x once it is quantised."""
        grid = grid or self.calibrate(x, kind)
        slack = slack if self.real == FLOAT else 0.5

        def compute(value):
            exact = np.clip(value(x) / value(grid.scale) + value(grid.zero), *CODES[grid.zero.kind])
            is_doubtful = value.is_strict & (abs(exact % 1 - 0.5) <= slack)
            return np.where(
                is_doubtful, np.nan, np.rint(exact - value(grid.zero)) + value(grid.zero)
            )

        codes = self.add("QuantizeLinear", [x, grid.scale, grid.zero], grid.zero.kind, compute)
        return self.dequantize(codes, grid)

    def subgraph(self, build, declared=()):
        outer, self.nodes = self.nodes, []
        results = build()
        outputs = [helper.make_tensor_value_info(y.name, y.kind, None) for y in results]
        graph = helper.make_graph(self.nodes, self.fresh("body"), list(declared), outputs)
        self.nodes = outer
        return graph, results[-1]

    def choice(self, then, otherwise):
        """An If on an input, whose branches the two functions build."""
        flag = self.input((), lambda _: self.pick(False, True), BOOL)
        (first, x), (second, y) = (self.subgraph(lambda f=f: [f()]) for f in (then, otherwise))
        branches = {"then_branch": first, "else_branch": second}
        return self.add("If", [flag], x.kind, lambda v: v(x if v(flag) else y), **branches)

    def loop(self, trips, start, step):
        """A Loop, whose count is an input."""
        count = self.input((), lambda _: trips, INT64)
        kinds = {"trip": INT64, "going": BOOL, "state": start.kind}
        parameters = [Tensor(self.fresh(n), kind, lambda v: v(start)) for n, kind in kinds.items()]
        going, state = parameters[1:]
        declared = [helper.make_tensor_value_info(x.name, x.kind, None) for x in parameters]
        body, result = self.subgraph(
            lambda: [self.add("Identity", [going], BOOL, None), step(state)], declared
        )

        def compute(value):
            now = value(start)
            for _ in range(trips):
                now = Evaluation(value.sizes, value.is_strict, {state.name: now})(result)
            return now

        return self.add("Loop", [count, None, start], start.kind, compute, body=body)

    # The model

    def output(self, y, spread=1):
        """`spread` is what ties may do to it: in codes, or in hundredths of a float's range."""
        y = y.codes if y.codes and y.codes.kind in DTYPES else y
        if y.kind in CODES or y.kind == INT32:
            self.outputs.append(Output(self.case, y, 0, spread))
            return
        peak, tolerance = abs(self.sample(y)).max(), TOLERANCES[self.real]
        y = self.cast(y, FLOAT) if y.kind == BFLOAT16 else y
        self.outputs.append(
            Output(self.case, y, peak * tolerance, peak * (tolerance + spread / 50))
        )

    def model(self):
        outputs = [helper.make_empty_tensor_value_info(y.tensor.name) for y in self.outputs]
        graph = helper.make_graph(self.nodes, "sheet", self.declared, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])

    def sizes(self):
        """Those that a model of it is worth running at."""
        middle = {
            name: (least + largest + 1) // 2 for name, (least, largest) in self.ranges.items()
        }
        return [self.largest, self.least, middle] if self.has_ranges else [self.largest]

    def options(self):
        used = {dim.dim_param for x in self.declared for dim in x.type.tensor_type.shape.dim}
        return [f"--dim={name}={a}..{b}" for name, (a, b) in self.ranges.items() if name in used]

    def arrays(self, sizes):
        return [Evaluation(sizes)(x).astype(DTYPES[x.kind]) for x in self.inputs]

    def faults(self, found, sizes):
        """What is wrong with a run's outputs."""
        plain, strict = Evaluation(sizes), Evaluation(sizes, is_strict=True)
        faults = [] if len(found) == len(self.outputs) else ["outputs are missing"]
        for output, actual in zip(self.outputs, found):
            expected = plain(output.tensor)
            if actual.shape != expected.shape:
                faults.append(f"{output.tensor.name} is {actual.shape}, not {expected.shape}")
                continue
            limit = np.where(np.isnan(strict(output.tensor)), output.spread, output.tolerance)
            error = abs(actual - expected)
            if wrong := np.count_nonzero(~(error <= limit)):
                faults.append(
                    f"{output.tensor.name}: {wrong} of {error.size}, by {error.max():.3g}"
                )
        return faults

    def share_in_doubt(self):
        strict = Evaluation(self.largest, is_strict=True)
        return np.mean([np.isnan(strict(output.tensor)).mean() for output in self.outputs])
