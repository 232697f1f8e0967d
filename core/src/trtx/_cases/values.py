"""The values of a case's tensors: drawn from a seed, or typed in."""

import hashlib
import math
from typing import Any

import ml_dtypes
import numpy as np

from trtx._errors import TrtxError
from trtx._ir.types import Array, DType, Shape, is_float

# For each precision, the bits of a significand and the exponent of the finest step.
_GRIDS = {"fp32": (24, -149), "tf32": (11, -136), "fp16": (11, -24), "bf16": (8, -133)}


def draw(name: str, shape: Shape, dtype: DType, bounds: Any, precision: str, seed: int) -> Array:
    """Uniform values in [low, high) that the precision holds exactly. They depend on no other tensor."""
    if dtype.kind == "c":
        return draw(name, (*shape, 2), np.finfo(dtype).dtype, bounds, precision, seed).view(dtype)[..., 0]
    digest = hashlib.sha256(repr((seed, name, shape)).encode()).digest()
    random = np.random.default_rng(int.from_bytes(digest, "little"))
    if not is_float(dtype):
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = map(math.ceil, bounds or (max(-4, least), min(4, most + 1)))
        if not least <= low < high <= most + 1:
            raise TrtxError(f"the range {list(bounds)} is empty or too wide for {dtype.name}.")
        return np.asarray(random.integers(low, high, shape)).astype(dtype)
    low, high = map(float, bounds or (-4, 4))
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    if max(-low, high) > float(info.max):
        raise TrtxError(f"the range {[low, high]} is too wide for {dtype.name}.")
    values = np.minimum(random.uniform(low, high, math.prod(shape)), np.nextafter(high, low))
    stored = (info.nmant + 1, info.minexp - info.nmant)
    bits, finest = _GRIDS[precision]
    for grid in ((min(bits, stored[0]), max(finest, stored[1])), stored):  # the second for a very narrow range
        rounded = _round_within(values, low, high, *grid)
        if ((low <= rounded) & (rounded < high)).all():
            return rounded.astype(dtype).reshape(shape)
    raise TrtxError(f"the range {[low, high]} holds no {dtype.name} value.")


def _round_within(values: Array, low: float, high: float, bits: int, finest: int) -> Array:
    """Round to the grid, inwards where a bound is in the way. Sizes beyond fp16 stay finite."""
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - bits, finest))
    rounded = np.rint(values / step) * step
    return np.asarray(rounded - step * (rounded >= high) + step * (rounded < low))


def typed(value: Any, dtype: DType) -> Array:
    """A number or nested list as an array, if the type holds it. A complex number is a list of its two parts."""
    if dtype.kind == "c":
        if (parts := typed(value, np.finfo(dtype).dtype)).shape[-1:] != (2,):
            raise TrtxError("a complex value must be given as [real, imaginary].")
        return parts.view(dtype)[..., 0]
    try:
        array = np.array(value)
    except ValueError as error:
        raise TrtxError("the nested lists of values differ in length or are too deep.") from error
    if array.dtype.kind not in "biuf":
        raise TrtxError(f"the values must be numbers of at most 64 bits, unlike {value!r:.60}.")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        kept = np.isinf(converted) == np.isinf(array) if is_float(dtype) else converted == array
    if not kept.all():
        raise TrtxError(f"the value {array[~kept][0]} does not fit {dtype.name}.")
    return converted
