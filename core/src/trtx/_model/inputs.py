"""Checks what a caller passes to a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.types import Array, DType, TensorType, is_float, show_shape
from trtx._program.settings import Profile


def check_names(given: Mapping[str, Any], inputs: Mapping[str, TensorType]) -> None:
    if isinstance(given, dict) and given.keys() == inputs.keys():
        return
    expected = ", ".join(f"{name} ({type_})" for name, type_ in inputs.items()) or "none"
    if not isinstance(given, Mapping):
        raise TrtxError(f"Inputs must be a dict of arrays by name, not {type(given).__name__}. Inputs: {expected}.")
    if unknown := [name for name in given if name not in inputs]:
        raise TrtxError(f"The model has no input {unknown[0]!r}. Name the arrays after its inputs: {expected}.")
    if missing := [name for name in inputs if name not in given]:
        raise TrtxError(f"Input {missing[0]!r} is missing. Give an array for each of: {expected}.")


def check_out(out: Mapping[str, Any], outputs: Sequence[str]) -> None:
    if not isinstance(out, Mapping):
        raise TrtxError(f"out must be a dict of arrays by name, not {type(out).__name__}.")
    if unknown := [name for name in out if name not in outputs]:
        raise TrtxError(f"The model has no output {unknown[0]!r}. Its outputs: {', '.join(outputs)}.")
    for name, array in out.items():
        if _is_masked(array):
            raise TrtxError(f"out[{name!r}] is a masked array, and a model would ignore the mask. Give a plain array.")
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            raise TrtxError(f"out[{name!r}] is read-only. Give an array that can be written to.")


def _is_masked(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(item, np.ma.MaskedArray) for item in value)
    return isinstance(value, np.ma.MaskedArray)


def host_array(name: str, value: Any, dtype: DType) -> Array:
    """A contiguous array of the input's type. Only another width of the same kind is converted, and only if it fits."""
    if type(value) is not np.ndarray and _is_masked(value):
        raise TrtxError(
            f"Input {name!r} is a masked array, and a model would ignore the mask. Replace it by its .filled(value)."
        )
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TrtxError(f"Input {name!r} cannot be read as an array: {error}") from error
    if array.dtype != dtype:
        both_float = (is_float(array.dtype) and is_float(dtype)) or array.dtype.kind == dtype.kind == "c"
        if not both_float and not (array.dtype.kind in "iu" and dtype.kind in "iu"):
            raise wrong_type(name, array.dtype, dtype)
        with np.errstate(over="ignore"):
            converted = array.astype(dtype, order="C")
        if not np.array_equal(*((np.isinf(converted), np.isinf(array)) if both_float else (converted, array))):
            raise TrtxError(f"Input {name!r} is {array.dtype.name} with values that do not fit its type, {dtype.name}.")
        return converted
    return array if array.flags.c_contiguous else array.copy(order="C")


def wrong_type(name: str, given: DType, wanted: DType) -> TrtxError:
    return TrtxError(
        f"Input {name!r} is {given.name}, but the model takes {wanted.name}. Prepare it as the model expects, "
        f'and convert it with .astype("{wanted.name}").'
    )


def choose_profile(profiles: Sequence[Profile], arrays: Mapping[str, Any]) -> int:
    """The first profile that holds every input's shape."""
    for index, profile in enumerate(profiles):
        if all(range_.holds(arrays[name].shape) for name, range_ in profile.items()):
            return index
    for name, range_ in profiles[0].items():
        if len(shape := arrays[name].shape) != len(range_.opt):
            raise TrtxError(
                f"Input {name!r} has the shape {show_shape(shape)}, but the model was built for {range_}. "
                f"Give it {len(range_.opt)} axes."
            )
    outside = [name for name, array in arrays.items() if not any(p[name].holds(array.shape) for p in profiles)]
    described = "; ".join(
        f"input {name!r} has the shape {show_shape(arrays[name].shape)}, and the model was built for "
        + " or ".join(str(profile[name]) for profile in profiles)
        for name in outside or arrays
    )
    raise TrtxError(
        f"A shape is outside the range: {described}. Resize the input, or build again with a range that holds it "
        "(--shape NAME=MIN:OPT:MAX, or shapes= in Python)."
    )
