"""The values of a drawn tensor."""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from trtx import Array
from trtx.ext import BFLOAT16, is_float

STYLES = ("plain", "fine", "edges", "large")
"""Quarters, any fraction, boundary values, and all magnitudes. A failure shrinks towards the first."""

FLOAT_TYPES: dict[str, DTypeLike] = {"fp32": np.float32, "tf32": np.float16, "fp16": np.float16, "bf16": BFLOAT16}
"""For each precision, a type whose values it holds exactly."""

_EDGES = (0, 0, 0, 1, 1, 0.5, 2, 3, 6, 20, 100, 1e-3)
_CLEARANCE = 0.02


def float_limits(precision: str) -> Any:
    return ml_dtypes.finfo(FLOAT_TYPES[precision])  # type: ignore[no-untyped-call]


class Discard(Exception):
    """This program cannot tell a right converter from a wrong one. The message says why."""


@dataclass(frozen=True)
class Domain:
    """What a description allows. See `trtx.Draw.tensor`."""

    dtype: np.dtype[np.generic]
    low: float | None
    high: float | None
    avoid: tuple[float, ...]
    step: float | None
    distinct: bool

    @property
    def is_exact(self) -> bool:
        """Whether the description counts on these very values, as for ties, rather than on a range."""
        return self.step is not None or self.distinct or not is_float(self.dtype)

    def values(self, shape: tuple[int, ...], style: str, precision: str, random: np.random.Generator) -> Array:
        if self.dtype.kind == "b":
            return np.asarray(random.integers(0, 2, shape)).astype(bool)
        count = math.prod(shape)
        low, high = self._bounds(style)
        if self.distinct:
            return self._distinct(count, precision, random).reshape(shape)
        for attempt in (style, "fine"):
            pool = self._allowed(self._candidates(attempt, 2 * count + 32, low, high, random), low, high, precision)
            if pool.size:
                return np.resize(pool, shape).astype(self.dtype)
        raise Discard(f"no {self.dtype.name} value from {low:g} to {high:g} is allowed")

    def _bounds(self, style: str) -> tuple[float, float]:
        if is_float(self.dtype):
            least, most, reach = -math.inf, math.inf, 1e4
        else:  # large enough to be spoiled by a detour through float32, or through int32
            limits = np.iinfo(self.dtype.name)
            least, most, reach = limits.min, limits.max, 2**40 if limits.bits == 64 else 2**26
        reach = {"large": reach, "edges": 100}.get(style, 8)
        low = min(self.high or 0, 0) - reach if self.low is None else self.low
        high = max(self.low or 0, 0) + reach if self.high is None else self.high
        return max(low, least), min(high, most)

    def _candidates(self, style: str, count: int, low: float, high: float, random: np.random.Generator) -> Array:
        grid = self.step or (None if is_float(self.dtype) else 1)
        signs = random.choice([-1, 1], count)
        values = random.uniform(low - (grid or 0) / 2, high + (grid or 0) / 2, count)
        if style == "plain" and high - low >= 2:
            grid = grid or 0.25
        elif style == "edges":
            beside = [point + side * 1.5 * _clearance(point) for point in self.avoid for side in (-1, 1)]
            values = random.choice([*_EDGES, *np.negative(_EDGES), *[low, high, *beside] * 3], count)
        elif style == "large":
            magnitudes = max(-low, high) * 2 ** random.uniform(-14, 0, count)
            values = np.where(random.random(count) < 0.2, values, signs * magnitudes)
        return np.rint(values / grid) * grid + 0.0 if grid else values + 0.0  # adding 0 turns -0 into 0

    def _allowed(self, values: Array, low: float, high: float, precision: str) -> Array:
        if is_float(self.dtype):
            with np.errstate(over="ignore"):
                values = values.astype(FLOAT_TYPES[precision]).astype(np.float64).astype(self.dtype).astype(np.float64)
        keep = (low <= values) & (values <= high)
        for point in self.avoid:
            keep &= np.abs(values - point) > (_clearance(point) if is_float(self.dtype) else 0)
        return np.asarray(values[keep])

    def _distinct(self, count: int, precision: str, random: np.random.Generator) -> Array:
        for style in ("plain", "large"):
            low, high = self._bounds(style)
            if is_float(self.dtype):
                with np.errstate(invalid="ignore"):
                    pool = np.arange(1 << 16, dtype=np.uint16).view(BFLOAT16).astype(np.float64)
                pool = pool[(np.abs(pool) >= 2**-14) & (np.abs(pool) <= 2**15)]  # fp16 holds these too
            else:
                pool = np.rint(np.linspace(low, high, 4 * count + 32))
            pool = np.unique(self._allowed(pool, low, high, precision))
            pool = pool[pool % self.step == 0] if self.step else pool
            if pool.size >= max(count, 1):
                spacing = np.abs(pool) if is_float(self.dtype) else np.ones(pool.size)
                return np.asarray(random.choice(pool, count, replace=False, p=spacing / spacing.sum()), self.dtype)
        raise Discard(f"the bounds hold fewer than {count} distinct values")


def _clearance(point: float) -> float:
    return _CLEARANCE * max(1, abs(point))
