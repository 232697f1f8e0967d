"""Keeps away the programs that a right converter could fail."""

from collections.abc import Mapping

import numpy as np

from trtx import Array, TrtxError
from trtx.ext import compare, is_float
from trtx_scan._program import Program, Table
from trtx_scan._signature import ordinary_reach
from trtx_scan._values import FLOAT_TYPES, Discard, float_limits

_FP16_MAX = float(np.finfo(np.float16).max)
Slots = Mapping[str, str | list[str]]


def screened(program: Program) -> Table:
    """The program's case, unless the reference rejects it or rounding alone would decide it."""
    guessed = program.converter.examples is None
    try:
        outputs = program.output_slots()
        right = program.reference(outputs, program.values)
        for corner in range(3 if guessed and program.corners else 0):
            shapes = {name: corners[corner] for name, corners in program.corners.items()}
            resized = {name: np.resize(array, shapes.get(name, array.shape)) for name, array in program.values.items()}
            program.reference(outputs, resized)
    except Exception as error:
        if guessed or isinstance(error, ValueError | TrtxError):
            raise Discard(f"the reference rejects it: {error}") from error
        return program.table({slot: slot.lower() + "_out" for slot in program.converter.outputs or ("Out",)})
    for values in right.values():
        if is_float(values.dtype):
            finite = np.isfinite(values)
            if guessed and not finite.all():
                raise Discard("the right result is not finite")
            if program.precision == "fp16" and (np.abs(values[finite]) > 0.99 * _FP16_MAX).any():
                raise Discard("the right result does not fit fp16")
    reach = ordinary_reach(program.precision)
    large = guessed and any((np.abs(values) > reach).any() for values in program.values.values())
    if not _is_steady(program, outputs, right, ulps=2 if guessed else 1, tries=12 if large else 3):
        raise Discard("rounding alone decides the result")
    if large and not _holds_at_another_width(program, outputs, right):
        raise Discard("the reference's own steps overflow or cancel")
    return program.table(outputs)


def _is_steady(program: Program, outputs: Slots, right: Mapping[str, Array], ulps: int, tries: int) -> bool:
    """Whether the reference stays within the tolerance when its inputs move up, down, and `tries` times at random."""
    loose = {name: tensor.values for name, tensor in program.tensors.items() if not tensor.exact}
    nudge = ulps * float(float_limits(program.precision).eps)
    random = np.random.default_rng(0)
    for directions in ([1], [-1], *[[-1, 1]] * tries) if loose else ():
        nudged = {
            name: np.asarray(values * (1 + nudge * random.choice(directions, values.shape))).astype(values.dtype)
            for name, values in loose.items()
        }
        try:
            moved = program.reference(outputs, {**program.values, **nudged})
        except TrtxError:
            return False
        if not all(compare(moved[name], values, program.precision).ok for name, values in right.items()):
            return False
    return True


def _holds_at_another_width(program: Program, outputs: Slots, right: Mapping[str, Array]) -> bool:
    """Whether the reference gives the same in the tested type, or for fp32 in float64.

    A converter that follows the reference step by step is right, but only as good as those steps are in its type.
    """
    dtype = np.float64 if program.precision == "fp32" else FLOAT_TYPES[program.precision]
    try:
        other = program.reference(outputs, {name: values.astype(dtype) for name, values in program.values.items()})
    except TrtxError:
        return True  # much of NumPy takes no narrow floats, which says nothing about these values
    with np.errstate(all="ignore"):
        return all(compare(other[name].astype(x.dtype), x, program.precision).ok for name, x in right.items())
