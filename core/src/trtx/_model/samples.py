"""Inputs that are made up, for programs to be timed and compared on."""

from collections.abc import Mapping

import numpy as np

from trtx._ir.random import KEY, key_of
from trtx._ir.types import Array, DType, Shape, TensorType, is_float
from trtx._program.settings import Profile

_KINDS = ("spread", "spread", "spread", "near one", "near zero")
SAMPLES = len(_KINDS)
_FEW = 4


def sample(inputs: Mapping[str, TensorType], profile: Profile, number: int) -> dict[str, Array]:
    """At the optimal shapes. The first tell the most, and the later ones are valid for more models."""
    random = np.random.default_rng(number)
    made = {
        name: key_of(number) if name == KEY else _values(random, one.dtype, profile[name].opt, _KINDS[number])
        for name, one in inputs.items()
    }
    image = next((array for array in made.values() if array.ndim == 4), None)
    if image is not None and _KINDS[number] == "spread":  # a detector finds no box in an image of about one pixel
        for array in made.values():
            if array.shape == (len(image), 2) and is_float(array.dtype):
                array[:] = image.shape[2:]
    return made


def _values(random: np.random.Generator, dtype: DType, shape: Shape, kind: str) -> Array:
    """1 is valid as an index, a size, a mask and a divisor. Short rows are likely to hold sizes or scales."""
    spread = kind == "spread" and bool(shape) and (len(shape) > 2 or shape[-1] > _FEW)
    values: Array
    if is_float(dtype) and spread:
        values = random.standard_normal(shape, np.float32)
    elif is_float(dtype):
        values = random.uniform(0.5, 1.5, shape) * (0.01 if kind == "near zero" else 1)
    elif spread:
        values = random.integers(0, 256 if dtype == np.uint8 else 2, shape)
    else:
        values = np.full(shape, kind != "near zero")
    return np.asarray(values, dtype)
