"""A model's inputs and outputs, as its library describes them."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from . import _abi

# By ONNX's numbers: its name for each, and NumPy's type.
ELEMENT_TYPES: dict[int, tuple[str, Any]] = {
    1: ("float", np.float32),
    2: ("uint8", np.uint8),
    3: ("int8", np.int8),
    4: ("uint16", np.uint16),
    5: ("int16", np.int16),
    6: ("int32", np.int32),
    7: ("int64", np.int64),
    9: ("bool", np.bool_),
    10: ("float16", np.float16),
    11: ("double", np.float64),
    12: ("uint32", np.uint32),
    13: ("uint64", np.uint64),
    16: ("bfloat16", ml_dtypes.bfloat16),
}


@dataclass(frozen=True)
class Port:
    """An input or an output. The first three fields are as in ONNX Runtime's NodeArg."""

    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str]  # with a formula for each axis that varies
    dtype: np.dtype[Any]
    largest_shape: tuple[int, ...]
    data_axes: tuple[int, ...]  # those whose size depends on the data


def port_of(tensor: _abi.Tensor, axes: list[_abi.Axis]) -> Port:
    onnx_name, dtype = ELEMENT_TYPES[tensor.type]
    name = tensor.name.decode(errors="surrogateescape")

    def size(axis: _abi.Axis) -> int | str:
        formula: str = axis.formula.decode(errors="replace")
        if not formula.isdigit():
            return formula
        return f"{name}:extent" if axis.depends_on_data else int(formula)

    return Port(
        name,
        f"tensor({onnx_name})",
        [size(axis) for axis in axes],
        np.dtype(dtype),
        tuple(tensor.shape[: tensor.rank]),
        tuple(i for i, axis in enumerate(axes) if axis.depends_on_data),
    )
