"""Tensors as C expressions of their indices. Moving or combining them emits no code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

Size = Any
"""A number, or a symbol of the graph."""
Indices = Sequence[str]


class UnfitError(Exception):
    """The kernel cannot compute this op."""


@dataclass(frozen=True)
class Tensor:
    """Every float is computed as `float`, whatever its type in the graph.

    Attributes:
        at: The expression for one element.
        level: How many barriers must have passed before it can be read.
        cost: How many ops each read of it computes.
    """

    shape: tuple[Size, ...]
    ctype: str
    at: Callable[[Indices], str]
    level: int = 0
    cost: int = 0


class Indexing:
    """Spells sizes and indices. `name_of` gives the kernel's argument for a symbol."""

    def __init__(self, name_of: Callable[[Size], str]) -> None:
        self._name_of = name_of

    def count(self, shape: Sequence[Size]) -> str:
        factors = [str(size) if isinstance(size, int) else self._name_of(size) for size in shape if size != 1]
        return f"({' * '.join(factors)})" if len(factors) > 1 else next(iter(factors), "1")

    def flat(self, shape: Sequence[Size], indices: Indices) -> str:
        terms = [f"{index} * {self.count(shape[axis + 1 :])}" for axis, index in enumerate(indices) if shape[axis] != 1]
        return f"({' + '.join(terms) or 0})".replace(" * 1)", ")")

    def apart(self, shape: Sequence[Size], flat: str) -> list[str]:
        """Unsigned, since that divides faster."""
        indices = []
        for axis, size in enumerate(shape):
            step = self.count(shape[axis + 1 :])
            index = flat if step == "1" else f"int(unsigned({flat}) / {step})"
            is_first = all(before == 1 for before in shape[:axis])
            indices.append(
                "0" if size == 1 else index if is_first else f"int(unsigned({index}) % {self.count([size])})"
            )
        return indices

    def reshaped(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        if [size for size in x.shape if size != 1] != [size for size in shape if size != 1]:
            return replace(x, shape=tuple(shape), at=lambda at: x.at(self.apart(x.shape, self.flat(shape, at))))

        def at(indices: Indices) -> str:
            kept = (index for index, size in zip(indices, shape, strict=True) if size != 1)
            return x.at(["0" if size == 1 else next(kept) for size in x.shape])

        return replace(x, shape=tuple(shape), at=at)

    def joined(self, parts: Sequence[Tensor], axis: int, shape: Sequence[Size]) -> Tensor:
        parts = [broadcast(part, (*shape[:axis], part.shape[axis], *shape[axis + 1 :])) for part in parts]

        def at(indices: Indices) -> str:
            text, index = "", indices[axis]
            for part in parts:
                element, size = part.at([*indices[:axis], index, *indices[axis + 1 :]]), self.count([part.shape[axis]])
                text += element if part is parts[-1] else f"{index} < {size} ? {element} : "
                index = f"({index} - {size})"
            return f"({text})"

        return Tensor(tuple(shape), parts[0].ctype, at, *_after(parts))


def broadcast(x: Tensor, shape: Sequence[Size]) -> Tensor:
    own = list(zip(x.shape, shape[len(shape) - len(x.shape) :], strict=False))
    if len(x.shape) > len(shape) or any(size not in (1, wanted) for size, wanted in own):
        raise UnfitError("its sizes are not proven to fit each other")
    first = len(shape) - len(x.shape)
    return replace(
        x,
        shape=tuple(shape),
        at=lambda at: x.at(["0" if n == 1 else i for n, i in zip(x.shape, at[first:], strict=True)]),
    )


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    shape = tuple(x.shape[axis] for axis in order)
    return replace(x, shape=shape, at=lambda at: x.at([at[order.index(axis)] for axis in range(len(order))]))


def sliced(x: Tensor, axis: int, part: range) -> Tensor:
    def at(indices: Indices) -> str:
        return x.at([*indices[:axis], f"({part.start} + {indices[axis]} * {part.step})", *indices[axis + 1 :]])

    return replace(x, shape=(*x.shape[:axis], len(part), *x.shape[axis + 1 :]), at=at)


def computed(text: str, operands: Sequence[Tensor], shape: Sequence[Size], ctype: str) -> Tensor:
    """`{0}` stands for the first operand. Each is evaluated once, however often the text names it."""
    operands = [broadcast(operand, shape) for operand in operands]
    parameters = ", ".join(f"{operand.ctype} x{place}" for place, operand in enumerate(operands))
    body = text.format(*(f"x{place}" for place in range(len(operands))))

    def at(indices: Indices) -> str:
        return f"[&]({parameters}) {{ return {ctype}({body}); }}({', '.join(one.at(indices) for one in operands)})"

    return Tensor(tuple(shape), ctype, at, *_after(operands))


def _after(operands: Sequence[Tensor]) -> tuple[int, int]:
    """The level and the cost of what is computed from them."""
    return max((one.level for one in operands), default=0), 1 + sum(one.cost for one in operands)
