"""Compares a tensor with its right values."""

import decimal
import math
from dataclasses import dataclass

import numpy as np

from trtx._ir.types import Array, is_float, show_shape
from trtx._records.case import Tolerance

DEFAULT_RTOL = {"fp32": 1e-5, "tf32": 5e-3, "fp16": 5e-3, "bf16": 4e-2}
Histogram = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Comparison:
    problem: str
    """Empty if the tensor is right. Otherwise what differs, with the worst element and both values."""
    max_abs_error: float
    """Infinite where NaN, infinity, shapes or types differ."""
    needed: float = math.inf
    """The least `atol` (or `rel_l2`, if that was asked) that passes. Infinite if no tolerance would."""
    histogram: Histogram = ()
    """Of a wrong tensor: how many elements have an absolute error in each decade."""

    @property
    def ok(self) -> bool:
        return not self.problem


def compare(actual: Array, right: Array, precision: str = "fp32", tolerance: Tolerance | None = None) -> Comparison:
    """Shapes, types and integers match exactly, and NaN and infinities only themselves.

    By default `rtol` is the precision's, and `atol` the same times the right values' RMS, if that is over 1.
    """
    tolerance = tolerance or Tolerance()
    actual, right = np.asarray(actual), np.asarray(right)
    if actual.shape != right.shape:
        return Comparison(f"its shape is {show_shape(actual.shape)}, not {show_shape(right.shape)}", math.inf)
    if actual.dtype != right.dtype:
        return Comparison(f"its type is {actual.dtype.name}, not {right.dtype.name}", math.inf)
    is_complex = right.dtype.kind == "c"
    with np.errstate(all="ignore"):
        got, wanted = (one.astype(np.complex128 if is_complex else np.float64).ravel() for one in (actual, right))
        same = (actual == right).ravel() | (np.isnan(got) & np.isnan(wanted))
        if same.all():
            return Comparison("", 0.0, 0.0)
        error = np.where(same, 0, np.nan_to_num(np.abs(got - wanted), nan=np.inf, posinf=np.inf))
        size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
        norm = np.sqrt(np.square(size).sum())
        excess = error
        if not (is_float(right.dtype) or is_complex):
            excess = error = np.where(same, 0, np.maximum(error, 1))  # float64 cannot tell large neighbours apart
            needed, problem = math.inf, f"{(~same).sum():,} of {same.size:,} elements differ, and must match exactly"
        elif tolerance.rel_l2 is not None:
            needed = float(np.nan_to_num(np.sqrt(np.square(error).sum()) / norm, nan=np.inf, posinf=np.inf))
            over = needed > tolerance.rel_l2
            problem = f"its relative L2 error is {needed:.3g}, over {tolerance.rel_l2:g}" if over else ""
        else:
            rms = float(norm) / math.sqrt(max(1, int(np.isfinite(wanted).sum())))
            atol = DEFAULT_RTOL[precision] * max(1, rms) if tolerance.atol is None else tolerance.atol
            rtol = _rtol(precision, tolerance)
            excess = error - rtol * size
            needed, count = max(0.0, float(excess.max())), (excess > atol).sum()
            problem = f"{count:,} of {same.size:,} elements are beyond atol {atol:.3g}, rtol {rtol:g}" if count else ""
    if not problem:
        return Comparison("", float(error.max()), needed)
    worst = np.unravel_index(excess.argmax(), right.shape)
    values = f"got {_show(actual[worst])}, expected {_show(right[worst])}"
    problem = f"{problem}; the worst element is {[int(index) for index in worst]}: {values}"
    return Comparison(problem, float(error.max()), needed, _histogram(error))


def passing_tolerance(needed: float, precision: str, tolerance: Tolerance | None = None) -> str:
    """The line of a case file under which a comparison's `needed` passes, or nothing if none would."""
    if math.isinf(needed):
        return ""
    tolerance = tolerance or Tolerance()
    bound = float(decimal.Context(prec=2, rounding=decimal.ROUND_UP).create_decimal_from_float(needed))
    if tolerance.rel_l2 is not None:
        return f"tolerance.{precision} = {{ rel_l2 = {bound} }}"
    return f"tolerance.{precision} = {{ atol = {bound}, rtol = {_rtol(precision, tolerance)} }}"


def _rtol(precision: str, tolerance: Tolerance) -> float:
    return DEFAULT_RTOL[precision] if tolerance.rtol is None else tolerance.rtol


def _show(value: np.generic) -> str:
    return f"{float(value):.8g}" if is_float(value.dtype) else str(value)


def _histogram(error: Array) -> Histogram:
    exact, unbounded = error == 0, np.isinf(error)
    decades = np.floor(np.log10(error[~exact & ~unbounded])).astype(int) + 1
    bars = [("0", int(exact.sum()))]
    if decades.size:
        first = max(decades.min(), decades.max() - 11)
        counts = np.bincount(np.maximum(decades, first) - first)
        bars += [(f"< 1e{first + offset}", int(count)) for offset, count in enumerate(counts)]
    return (*bars, ("NaN or inf", int(unbounded.sum()))) if unbounded.any() else tuple(bars)
