"""TensorRT's types. NumPy is slow in the narrow ones, so a value is rounded to its type but held in a wider one."""

from typing import Any

import ml_dtypes
import numpy as np

from trtx import Array

# By TensorRT's name: the type that a value is rounded to, and the one that holds it.
_TYPES = {
    "FLOAT": ("float32", "float32"),
    "HALF": ("float16", "float32"),
    "BF16": ("bfloat16", "float32"),
    "FP8": ("float8_e4m3fn", "float32"),
    "FP4": ("float4_e2m1fn", "float32"),
    "E8M0": ("float8_e8m0fnu", "float32"),
    "INT4": ("int4", "int8"),
    "INT8": ("int8", "int8"),
    "UINT8": ("uint8", "uint8"),
    "INT32": ("int32", "int32"),
    "INT64": ("int64", "int64"),
    "BOOL": ("bool", "bool"),
}
LARGE = 1 << 22
"""Half-precision weights of more elements than this stay narrow for as long as they can, to save memory."""


def exact_type(name: str) -> np.dtype[Any]:
    return np.dtype(_TYPES[name][0])


def held_type(name: str) -> np.dtype[Any]:
    return np.dtype(_TYPES[name][1])


def rounded(value: Array, name: str) -> Array:
    return value.astype(exact_type(name), copy=False).astype(held_type(name), copy=False)


def widened(value: Array) -> Array:
    return value.astype(np.float32) if value.dtype == np.float16 else value


def limits(name: str) -> tuple[float, float]:
    info = (ml_dtypes.finfo if held_type(name).kind == "f" else ml_dtypes.iinfo)(exact_type(name))
    return float(info.min), float(info.max)


def read_weights(weights: Any, *, narrow: bool = False) -> Array:
    """A layer's weights, flat. The bindings give an array only for the types that NumPy has itself."""
    if not isinstance(weights, np.ndarray):
        if weights.size:
            raise ValueError(f"{weights.dtype.name} weights cannot be read back; cast a float32 or int8 constant")
        return np.empty(0, np.float32)
    return weights if narrow and weights.size > LARGE else widened(weights)
