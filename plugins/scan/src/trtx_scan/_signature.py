"""Guesses valid inputs for an op that has no description."""

import inspect
import typing
from collections.abc import Sequence
from typing import Any, Literal

from trtx import Converter
from trtx.ext import Expands
from trtx_scan._draw import Drawer
from trtx_scan._values import float_limits

AXES = ("axis", "dim")
_MAGNITUDES = (2**6, 2**10, 2**14, 2**18, 2**22, 2**30)
_REQUIRED = inspect.Parameter.empty
_BY_TYPE: dict[str, Sequence[object]] = {"float": (1.0, 0.5, 2.0), "bool": (False, True), "int": (1, 2, 3)}


def obstacle(converter: Converter) -> str:
    """Why the signature is not enough, or nothing."""
    if converter.trait(Expands):
        return "it has no description, and is written with other ops"
    if all(slot.optional for slot in converter.schema.slots):
        return "it has no description, and no required input"
    for name in converter.schema.attrs:
        if not _options(converter, name):
            return f"it has no description, and its attribute {name!r} has no default"
    return ""


def from_signature(converter: Converter, draw: Drawer) -> dict[str, object]:
    """Float tensors of one shape in the required slots, and attributes near their defaults."""
    shape = draw.shape()
    low, high = _bounds(draw)
    arguments: dict[str, object] = {}
    for slot in converter.schema.slots:
        if not slot.optional:
            count = draw.integer(1, 3) if slot.many else 1
            tensors = [draw.tensor(shape, low=low, high=high) for _ in range(count)]
            arguments[slot.parameter] = tensors if slot.many else tensors[0]
    for name in converter.schema.attrs:
        options = _options(converter, name)
        is_axis = name in AXES and type(options[0]) is int and shape
        arguments[name] = draw.axis(len(shape)) if is_axis else draw.choice(*options)
    return arguments


def ordinary_reach(precision: str) -> int:
    """Beyond this, the steps of a right formula may overflow or cancel."""
    return 20 if precision == "fp32" else 4


def _bounds(draw: Drawer) -> tuple[float, float]:
    if not draw.boolean():
        reach = ordinary_reach(draw.precision)
        return draw.choice((-reach, reach), (-reach, reach), (0.125, reach), (-0.875, 0.875))
    largest = draw.choice(*(size for size in _MAGNITUDES if size < float(float_limits(draw.precision).max)))
    # Mostly of one sign, since large results on one side widen the tolerance for small ones on the other.
    return draw.choice((-largest, -largest / 16), (largest / 16, largest), (-largest, largest))


def _options(converter: Converter, name: str) -> Sequence[Any]:
    parameter = inspect.signature(converter.reference).parameters[name]
    default, annotation = parameter.default, parameter.annotation
    kind = getattr(annotation, "__name__", str(annotation))
    if typing.get_origin(annotation) is Literal:
        return typing.get_args(annotation)
    if default is _REQUIRED:
        return _BY_TYPE.get(kind, ())
    if isinstance(default, bool):
        return default, not default
    if isinstance(default, float) or (isinstance(default, int) and kind == "float"):
        return (default, default * 0.75, default * 1.5) if 0 < abs(default) < 1e30 else (default, default or 0.5)
    return (default,)
