"""Reads weights, and holds them to what the graph declares."""

import io
import math
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trtx import Array, TensorType, TrtxError
from trtx.ext import is_float
from trtx.tooling import check_limit
from trtx_paddle import _files
from trtx_paddle._messages import parse
from trtx_paddle._program import DTYPES, MAX_RANK, UNSUPPORTED_TYPES, Program, unsupported_type

_SAME_EXPORT = "Use the graph and the weights of the same export."
_MAX_LOD_LEVELS = 64


class _Records:
    """Tensors one after another, with no names."""

    def __init__(self, file: io.BufferedIOBase, size: int, label: str) -> None:
        self._file, self.left, self.label = file, size, label

    def read(self, name: str) -> Array:
        try:
            return self._record(name)
        except ValueError as error:
            raise TrtxError(
                f"{self.label} is damaged at the weight {name!r}, or is not a Paddle weights file: {error}. "
                "Copy or export it again."
            ) from error

    def _record(self, name: str) -> Array:
        version, levels = struct.unpack("<IQ", self._take(12, name))
        if version or levels > _MAX_LOD_LEVELS:
            raise ValueError("no tensor begins there")
        for _ in range(levels):
            self._file.seek(self._claim(int.from_bytes(self._take(8, name), "little"), name), io.SEEK_CUR)
        version, length = struct.unpack("<II", self._take(8, name))
        desc = parse("TensorDesc", self._take(length, name))
        if not version and desc.data_type in UNSUPPORTED_TYPES:
            raise unsupported_type(self.label, f"the weight {name!r}", UNSUPPORTED_TYPES[desc.data_type])
        if version or not length or desc.data_type not in DTYPES:
            raise ValueError("its type is unknown")
        if len(desc.dims) > MAX_RANK or min(desc.dims, default=0) < 0:
            raise ValueError("its shape is invalid")
        dtype = DTYPES[desc.data_type]
        size = self._claim(math.prod(desc.dims) * dtype.itemsize, name)
        check_limit("tensor_bytes", size, f"The weight {name!r}")
        value = np.empty(tuple(desc.dims), dtype)
        _check_read(self._file.readinto(value.reshape(-1).view(np.uint8).data), size)
        return value

    def _take(self, size: int, name: str) -> bytes:
        data = self._file.read(self._claim(size, name))
        _check_read(len(data), size)
        return data

    def _claim(self, size: int, name: str) -> int:
        if size > self.left:
            raise TrtxError(
                f"{self.label} is truncated: the size of the weight {name!r} exceeds the file "
                f"({size:,} bytes needed, {self.left:,} left). Copy or download it again."
            )
        self.left -= size
        return size


def _check_read(read: int, wanted: int) -> None:
    if read != wanted:
        raise ValueError("the file was cut short while it was being read")


def read_combined(program: Program, file: io.BufferedIOBase, size: int, label: str) -> dict[str, Array]:
    records, used = _Records(file, size, label), program.read_names()
    values: dict[str, Array] = {}
    for name in sorted(program.weights):
        if not records.left:
            raise TrtxError(
                f"{label} ends after {len(values)} of the graph's {len(program.weights)} weights: it is truncated, "
                f"or does not match the graph. Copy it again. {_SAME_EXPORT}"
            )
        values[name] = records.read(name)
        if name in used:
            _check(name, values[name], program.weights[name], label, _SAME_EXPORT)
    if records.left:
        raise TrtxError(
            f"{label} does not match the graph: {records.left:,} bytes are left after the graph's "
            f"{len(values)} weights. {_SAME_EXPORT}"
        )
    return values


def read_separate(program: Program, folder: Path) -> dict[str, Array]:
    values, root = {}, folder.resolve()
    for name in sorted(program.weights.keys() & program.read_names()):
        if "\0" in name or not (root / name).resolve().is_relative_to(root):
            raise TrtxError(f"The name of the weight {name!r} leads outside the model's folder, so it is not read.")
        with _files.opened(folder / name, "weights") as stream:
            records = _Records(*stream)
            values[name] = records.read(name)
        _check(name, values[name], program.weights[name], records.label, _SAME_EXPORT)
        if records.left:
            raise TrtxError(f"{records.label} holds more than the weight {name!r}. {_SAME_EXPORT}")
    return values


def take_given(program: Program, given: Mapping[str, Array]) -> dict[str, Array]:
    remedy = "trtx_paddle.weight_types(model) lists the graph's weights."
    if unknown := given.keys() - program.weights.keys():
        raise TrtxError(f"The graph has no weight {min(unknown)!r}. {remedy}")
    values = {}
    for name in sorted(program.weights.keys() & program.read_names()):
        if name not in given:
            raise TrtxError(f"The weight {name!r} is missing. {remedy}")
        value, type_ = np.asarray(given[name]), program.weights[name]
        same_kind = is_float(value.dtype) and is_float(type_.dtype)
        values[name] = np.array(value, type_.dtype if same_kind else None, order="C")
        _check(name, values[name], type_, "A given array", remedy)
    return values


def made_up(program: Program) -> dict[str, Array]:
    """Ones, which are valid as a scale, a variance, a size and mostly an index."""
    types = {name: program.weights[name] for name in program.weights.keys() & program.read_names()}
    size = sum(abs(math.prod(type_.shape)) * type_.dtype.itemsize for type_ in types.values())
    check_limit("file_bytes", size, f"The size of the weights of {program.label}")
    return {name: np.ones(tuple(map(abs, type_.shape)), type_.dtype) for name, type_ in types.items()}


def _check(name: str, value: Array, type_: TensorType, label: str, remedy: str) -> None:
    shapes = zip(value.shape, type_.shape, strict=False)
    fits = value.ndim == type_.ndim and all(wanted in (size, -1) for size, wanted in shapes)
    scalar = value.size == 1 and all(size == 1 for size in type_.shape)  # releases differ on 0-d against [1]
    if value.dtype != type_.dtype or not (fits or scalar):
        raise TrtxError(
            f"{label} does not match the graph: the weight {name!r} should be {type_}, "
            f"but is {TensorType.of(value)}. {remedy}"
        )
