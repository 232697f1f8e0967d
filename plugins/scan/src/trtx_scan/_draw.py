"""`trtx.Draw` on top of one kind of choice: a number below a count."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from trtx import Array
from trtx_scan._values import STYLES, Domain

T = TypeVar("T")
_RADIX = 100
_REAL_STEPS = 80


class Size(int):
    """A size that remembers its bounds. Arithmetic on it gives a plain int."""

    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Drawn:
    """A tensor of a program. `exact` values are not to be nudged."""

    sizes: tuple[int, ...]
    values: Array
    constant: bool
    exact: bool


class Drawer:
    """Makes one program's choices. `choices` lists them: of two programs, the one with fewer and lower is simpler."""

    def __init__(self, pick: Callable[[int], int], precisions: Sequence[str], seed: int) -> None:
        self._pick = pick
        self.choices: list[int] = []
        self.precision = self.choice(*precisions)
        self.dynamic = self.boolean()
        self._style = self.choice(*STYLES)
        self._entropy = [seed, self.integer(0, _RADIX - 1)]
        self._tensors = 0

    def integer(self, low: int, high: int) -> int:
        count = int(high) - int(low) + 1
        if count < 1:
            raise ValueError(f"no integer lies from {low} to {high}")
        if count > _RADIX:
            # In wider ranges Hypothesis mixes in constants from the imported modules, and a seed would not repeat.
            return int(low) + (self.integer(0, (count - 1) // _RADIX) * _RADIX + self.integer(0, _RADIX - 1)) % count
        self.choices.append(self._pick(count))
        return int(low) + self.choices[-1]

    def real(self, low: float, high: float) -> float:
        value = low + (high - low) * self.integer(0, _REAL_STEPS) / _REAL_STEPS
        return float(min(max(float(f"{value:.4g}"), low), high))

    def boolean(self) -> bool:
        return bool(self.integer(0, 1))

    def choice(self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def permutation(self, count: int) -> list[int]:
        left = list(range(count))
        return [left.pop(self.integer(0, len(left) - 1)) for _ in range(count)]

    def axis(self, rank: int) -> int:
        return self.integer(0, rank - 1) - rank * self.boolean()

    def size(self, low: int = 1, high: int = 7, *, multiple: int = 1) -> int:
        first, last = math.ceil(low / multiple), high // multiple
        size = Size(self.integer(first, last) * multiple)
        size.low, size.high = int(first * multiple), int(last * multiple)
        return size

    def shape(self, min_rank: int = 0, max_rank: int = 4) -> list[int]:
        return [self.size() for _ in range(self.integer(min_rank, max_rank))]

    def tensor(self, shape: Sequence[int], dtype: str = "float32", **domain: Any) -> Drawn:
        return self._tensor(shape, dtype, False, **domain)

    def weight(self, shape: Sequence[int], dtype: str = "float32", **domain: Any) -> Drawn:
        return self._tensor(shape, dtype, True, **domain)

    def _tensor(
        self,
        shape: Sequence[int],
        dtype: str,
        constant: bool,
        *,
        low: float | None = None,
        high: float | None = None,
        avoid: Sequence[float] = (),
        step: float | None = None,
        distinct: bool = False,
    ) -> Drawn:
        if dtype == "complex64":
            parts = self._tensor([*shape, 2], "float32", constant, low=low, high=high, avoid=avoid, step=step)
            return Drawn(tuple(shape), parts.values.view(dtype)[..., 0], constant, parts.exact)
        domain = Domain(np.dtype(dtype), low, high, tuple(avoid), step, distinct)
        self._tensors += 1
        random = np.random.default_rng([*self._entropy, self._tensors])
        values = domain.values(tuple(map(int, shape)), self._style, self.precision, random)
        return Drawn(tuple(shape), values, constant, domain.is_exact)
