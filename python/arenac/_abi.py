"""The structs and constants of runtime/abi/types.h, whose layout no release changes."""

from ctypes import POINTER, Structure, c_char, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

MAX_RANK, MAX_THREADS = 12, 0x7FFF
BAD_WEIGHTS, BAD_INPUT, BAD_SHAPE = 2, 3, 8
MAP_WEIGHTS, LAZY_CHECKSUM, THREADS_SHIFT = 0x100, 0x400, 16
WEIGHT, STATISTIC = 1, 2  # of a state's roles


def _members(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    """Each group is a type and the names that have it, as in a C declaration."""
    return [(name, kind) for kind, names in groups for name in names.split()]


class Tensor(Structure):
    _fields_ = _members(
        (c_char_p, "name"),
        (c_int32, "type rank"),
        (POINTER(c_int64), "shape"),
        (c_size_t, "bytes offset"),
    )


class Description(Structure):
    _fields_ = _members(
        (c_size_t, "context_bytes alignment arena_bytes state_bytes resident_bytes"),
        (c_size_t, "weights_file_bytes input_count output_count state_count"),
        (POINTER(Tensor), "inputs outputs states"),
    )


class Options(Structure):
    _fields_ = _members(
        (c_char_p, "weights_path"),
        (c_void_p, "weights"),
        (c_size_t, "weights_bytes"),
        (c_void_p, "read reader arena state resident stream"),
        (c_size_t, "arena_bytes state_bytes resident_bytes flags"),
    )


class Shaped(Structure):
    """Both arenac_input and arenac_output."""

    _fields_ = _members(
        (c_void_p, "data"), (c_size_t, "bytes"), (c_int32, "rank"), (c_int64 * MAX_RANK, "shape")
    )


class Dimension(Structure):
    _fields_ = _members(
        (c_char_p, "name"), (c_int64, "least largest"), (c_int32, "depends_on_data")
    )


class Axis(Structure):
    _fields_ = _members(
        (c_char_p, "formula"), (c_int64, "least largest"), (c_int32, "dimension depends_on_data")
    )


class Shapes(Structure):
    _fields_ = _members(
        (c_size_t, "dimension_count"),
        (POINTER(Dimension), "dimensions"),
        (POINTER(POINTER(Axis)), "inputs outputs states"),
    )


class State(Structure):
    _fields_ = _members((c_int32, "role"), (POINTER(c_int64), "order"))


class Loaded(Structure):
    _fields_ = _members(
        (c_size_t, "loaded missing unused"),
        (c_int32, "has_optimizer"),
        (c_char_p, "first_missing"),
        (c_char * 128, "first_unused"),
    )


class Length(Structure):
    _fields_ = _members((c_int64, "length capacity"), (c_int32, "dimension"))
