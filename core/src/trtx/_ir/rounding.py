"""Rounds a filter to half precision so that the errors of each output's weights cancel."""

import numpy as np
import numpy.typing as npt

from trtx._ir.types import Array

_MOST_WEIGHTS = 1 << 16  # the small filters do the harm, and large ones would slow the build
_MOST_CHANGES = 8
_MEAN_OVER_SPREAD = 2.0


def round_filter(weights: Array, dtype: npt.DTypeLike) -> Array:
    """The weights in this type, rounded as `balance_filter` chooses. One that does not fit becomes infinite."""
    with np.errstate(over="ignore"):
        return balance_filter(weights, dtype).astype(dtype)


def balance_filter(weights: Array, dtype: npt.DTypeLike) -> Array:
    """Moves a few weights of each output, which is the first axis, to their further neighbour in a 16-bit type.

    Activations share a large mean, which turns the sum of the errors into an offset of the whole channel. Later layers
    do not average such an offset out, and a recurrent one adds it up over its steps. The other weights stay exact, so
    that a filter that does not fit the type is still seen not to. A large filter is returned itself.
    """
    if np.dtype(dtype).itemsize != 2 or not 0 < weights.size <= _MOST_WEIGHTS:
        return weights
    rows = weights.reshape(len(weights), -1).astype(np.float64)
    with np.errstate(all="ignore"):
        nearest = rows.astype(dtype)
        other = np.nextafter(nearest, np.where(rows > nearest, np.inf, -np.inf).astype(dtype))
        steps = other.astype(np.float64) - nearest
        changed = _worth_changing(nearest - rows, np.where((rows != nearest) & np.isfinite(steps), steps, 0))
    return np.where(changed, other, rows).reshape(weights.shape)


def _worth_changing(errors: Array, steps: Array) -> Array:
    """Which weights take their step to the other neighbour. Each lowers the expected square of its output's error."""
    rows, changed = np.arange(len(errors)), np.zeros(errors.shape, bool)
    total = errors.sum(1, keepdims=True)
    for _ in range(_MOST_CHANGES):
        costs = steps * (2 * errors + steps + _MEAN_OVER_SPREAD**2 * (2 * total + steps))
        best = np.where(changed, 0, costs).argmin(1)
        gains = (costs[rows, best] < 0) & ~changed[rows, best]
        if not gains.any():
            break
        changed[rows, best] |= gains
        total[:, 0] += gains * steps[rows, best]
    return changed
