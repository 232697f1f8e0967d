"""What all kernels need to name their code."""

import math
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from trtx import TensorType, Unsupported
from trtx.ext import Buffer, Launch

_C_TYPES = {
    "float32": "float",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "int32": "int",
    "int64": "long long",
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
}
_MAX_ELEMENTS = 2**30
"""Kernels count in 32 bits, with room to step past the end."""
BLOCK = 1024
"""The threads of a block that works as blocks.cu has it."""
_LOOSE_THREADS = 256


def source(*names: str) -> str:
    """These files of the package as one text, after the part that all kernels share."""
    return "\n".join(files(__package__).joinpath(name).read_text("utf-8") for name in ("common.cu", *names))


def c_type(tensor: Buffer | TensorType) -> str:
    if tensor.dtype.name not in _C_TYPES:
        raise Unsupported(f"it has no code for {tensor.dtype.name}")
    return _C_TYPES[tensor.dtype.name]


def check_countable(tensor: Buffer | TensorType) -> None:
    if math.prod(tensor.shape) > _MAX_ELEMENTS:
        raise Unsupported(f"it takes tensors of at most {_MAX_ELEMENTS} elements")


def takes_any(*tensors: TensorType | None) -> None:
    """The rule of a kernel for all types, whose converter gives the shapes."""
    for tensor in filter(None, tensors):
        c_type(tensor)
        check_countable(tensor)


def instance(function: str, *tensors: Buffer) -> str:
    """A template's instance for the types of these tensors."""
    return f"{function}<{', '.join(map(c_type, tensors))}>"


def over(count: int, function: str, arguments: Sequence[Any]) -> Launch:
    """A launch with a thread for each of `count` items, and a few more."""
    return Launch(function, [-(-count // _LOOSE_THREADS)], [_LOOSE_THREADS], arguments)


def struct(integers: Sequence[int], floats: Sequence[float] = ()) -> np.void:
    """An argument that is passed by value, and whose members are these `int`s and then these `float`s."""
    return np.void(np.array(integers, np.int32).tobytes() + np.array(floats, np.float32).tobytes())


def pack_size(buffers: Sequence[Buffer], *multiples: int) -> int:
    """The most elements, up to 16 bytes, that one access to each buffer can move at offsets made of `multiples`."""
    return math.gcd(*(16 // buffer.dtype.itemsize for buffer in buffers), *multiples)
