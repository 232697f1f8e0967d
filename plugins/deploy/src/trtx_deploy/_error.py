"""The one measure of error that `verify` and `build --data` use."""

from collections.abc import Mapping

import ml_dtypes
import numpy as np
import numpy.typing as npt

from trtx import Array, TrtxError
from trtx.ext import Tolerance, compare, is_float
from trtx.tooling import complain


def is_inexact(values: Array) -> bool:
    return is_float(values.dtype) or values.dtype.kind == "c"


def relative_error(actual: Array, right: Array) -> float:
    """The relative L2 error of floats, or the share of integers that differ. Infinite if shapes or NaNs differ."""
    if is_inexact(right) or actual.shape != right.shape:
        return compare(actual, right, tolerance=Tolerance(rel_l2=0.0)).needed
    return float(np.mean(actual != right)) if right.size else 0.0


def check_comparable(right: Mapping[str, Array], inputs: Mapping[str, Array]) -> None:
    """NaN matches NaN with no error, which proves nothing."""
    causes = [f"Input {name!r} holds NaN." for name, values in inputs.items() if np.isnan(values).any()]
    gaps = []
    for name, values in right.items():
        count = np.count_nonzero(np.isnan(values))
        if 0 < count == values.size:
            cause = " ".join(causes) or "Give --data inputs that suit the model."
            raise TrtxError(f"The reference's {name!r} is all NaN, so there is nothing to compare. {cause}")
        if count:
            gaps.append(f"{count} of the {values.size} values of the reference's {name!r} are NaN, and prove nothing.")
    if causes or gaps:
        complain("warning", " ".join([*causes, *gaps]))


def outside_range(values: Array, narrow: npt.DTypeLike) -> bool:
    """Whether a float32 tensor overflows in a narrower type, or lies wholly below its normal numbers."""
    if values.dtype != np.float32 or narrow == np.float32:
        return False
    limits = ml_dtypes.finfo(narrow)  # type: ignore[no-untyped-call]
    peak = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
    return peak > float(limits.max) or 0 < peak < float(limits.tiny)
