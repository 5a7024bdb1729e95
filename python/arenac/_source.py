"""Brings a model, however it was given, to a file that the compiler can read."""

import hashlib
import mmap
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._cache import Folder
from ._errors import CompileError


def digest(path: Path) -> str | None:
    """None for what is no readable file, of which the compiler will tell."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Source:
    path: Path
    folder: Folder | None = None  # that keeps the file of a model which came from memory

    def digests(self) -> list[str | None]:
        return [digest(file) for file in self._files()]

    def _files(self) -> list[Path]:
        """The model, and the files that hold its external data."""
        if not _may_name_files(self.path):
            return [self.path]
        import onnx
        from google.protobuf.message import DecodeError

        try:
            model = onnx.ModelProto.FromString(self.path.read_bytes())
        except DecodeError:
            return [self.path]  # the compiler says what is wrong with it
        return [self.path, *(self.path.parent / name for name in sorted(set(_locations(model))))]


def _may_name_files(path: Path) -> bool:
    """Parsing takes the memory of the whole model, and few need it."""
    if not path.is_file() or not os.access(path, os.R_OK) or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(b"\x0a\x08location") >= 0  # the key of an entry, as protobuf has it


def _locations(message: Any) -> Iterator[str]:
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for member, value in message.ListFields():
        if member.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(part)


def _serialized(model: Any) -> bytes:
    from google.protobuf.message import EncodeError

    if name := next(_locations(model), None):
        raise CompileError(f"the model's weights are in '{name}'; pass the model's path instead")
    try:
        return bytes(model.SerializeToString())
    except (EncodeError, ValueError) as error:
        raise CompileError(
            f"{error}; save a model of over 2 GiB with external data, and pass its path"
        ) from error


def _is_instance(value: object, module: str, name: str) -> bool:
    """Without importing a module that the caller has not."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_module(model: Any) -> bool:
    return _is_instance(model, "torch.nn", "Module")


def source_of(model: Any, root: Path) -> Source:
    """Of anything but a module."""
    if isinstance(model, str | os.PathLike):
        return Source(Path(model).absolute())
    folder = Folder(root)
    path = folder.path / "model.onnx"
    if _is_instance(model, "torch.onnx", "ONNXProgram"):
        model.save(path)
    elif _is_instance(model, "onnx", "ModelProto"):
        path.write_bytes(_serialized(model))
    elif isinstance(model, bytes):
        path.write_bytes(model)
    else:
        raise TypeError(
            f"a model is a path, a ModelProto, its bytes or a torch module, not {type(model)}"
        )
    return Source(path, folder)
