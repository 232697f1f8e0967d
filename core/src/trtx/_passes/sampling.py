"""Tries an op at fixed shapes. That finds invalid sizes early, and suggests the sizes that nothing proves."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from trtx._errors import TrtxError, Unsupported
from trtx._ir.graph import Op
from trtx._ir.reference import OpError
from trtx._ir.sizes import MIN, OPT, POINTS, Dim, Symbols
from trtx._ir.types import Array, TensorType, UpTo, show_shape
from trtx._ir.value import Value
from trtx._limits import check_tensor
from trtx._passes.layer_elements import MOST_ELEMENTS
from trtx._passes.trial import SizedByData

Types = Mapping[str, TensorType]
Finder = Callable[[Types], Types]
"""From the types of an op's inputs, with fixed shapes, to those of its outputs."""


class Samples:
    """An op's outputs at each point. Making one tries `corners` of each profile, where an error is the model's."""

    def __init__(
        self, op: Op, values: Mapping[str, Value], symbols: Symbols, find: Finder, corners: Sequence[int]
    ) -> None:
        self._op, self._values, self._symbols, self._find = op, values, symbols, find
        self._found: dict[object, Types] = {}
        self.varies = any(values[name].varies for name in op.reads)
        points = [profile * POINTS + corner for profile in range(symbols.profiles) for corner in corners]
        self.points = {point: self._at_corner(point) for point in (points if self.varies else [MIN])}
        self._check_ranks()

    @property
    def first(self) -> Types:
        return self.points[0]

    def sizes(self, name: str, axis: int) -> list[int]:
        return [type_.shape[axis] for type_ in self._everywhere(name)]

    def elements(self, name: str) -> tuple[Array, ...]:
        """Those of a small tensor at every point, if sizes and constants decide them."""
        if (first := self.first[name].value) is None or first.size > MOST_ELEMENTS:
            return ()
        seen = [type_.value for type_ in self._everywhere(name)]
        alike = tuple(one for one in seen if one is not None and one.shape == first.shape)
        return alike if len(alike) == len(seen) else ()

    def suggested(self, *, by_data: bool = False) -> dict[str, Value]:
        """The outputs as the points show them, to be checked at run time unless there is only one shape to see.

        With `by_data`, the inputs' elements may have a say.
        """
        self._try_everywhere()
        results = {}
        for name, type_ in self.first.items():
            shape = tuple(self._size(name, axis) for axis in range(type_.ndim))
            results[name] = Value(type_.dtype, shape, guarded=self.varies or by_data, seen=self.elements(name))
        return results

    def _everywhere(self, name: str) -> list[TensorType]:
        """An output at every point. Where the op cannot run, the optimal one stands in."""
        self._try_everywhere()
        return [
            (self.points.get(point) or self.points.get(point - point % POINTS + OPT) or self.first)[name]
            for point in range(self._symbols.profiles * POINTS)
        ]

    def _try_everywhere(self) -> None:
        for point in range(self._symbols.profiles * POINTS) if self.varies else ():
            with suppress(TrtxError):  # a model need not take every shape in its range
                self.points[point] = self.points.get(point) or self._at(point)
        self._check_ranks()

    def _size(self, name: str, axis: int) -> Dim:
        seen = self.sizes(name, axis)
        if isinstance(seen[0], UpTo):
            seen = [0 if point % POINTS == MIN else int(size) for point, size in enumerate(seen)]
        profiles = [seen[start : start + POINTS] for start in range(0, len(seen), POINTS)]
        return self._symbols.new(f"{name}[{axis}]", seen, [(min(one), max(one)) for one in profiles])

    def _at(self, point: int) -> Types:
        inputs = {name: self._values[name].at(point) for name in self._op.reads}
        key = tuple(
            (
                type_.shape,
                None if self._values[name].constant is not None or type_.value is None else type_.value.tobytes(),
            )
            for name, type_ in inputs.items()
        )
        if key not in self._found:
            self._found[key] = self._find(inputs)
            for name, type_ in self._found[key].items():
                check_size(name, type_)
        return self._found[key]

    def _at_corner(self, point: int) -> Types:
        try:
            return self._at(point)
        except OpError as error:
            types = [self._values[name].at(point) for name in self._op.reads]
            if any(0 in type_.shape and type_.value is None for type_ in types):
                raise Unsupported("one of its inputs can be empty") from error
            shapes = ", ".join(show_shape(type_.shape) for type_ in types[:10])
            more = f" and {len(types) - 10} more" if len(types) > 10 else ""
            raise OpError(f"{error} (its inputs: {shapes or 'none'}{more})") from error

    def _check_ranks(self) -> None:
        if any(other[name].ndim != type_.ndim for other in self.points.values() for name, type_ in self.first.items()):
            raise SizedByData("the rank of its result changes within the range of shapes")


def stand_ins(type_: TensorType) -> Sequence[Array]:
    """Two fillings of a tensor, which are valid for most ops, and differ in a way that data-dependent sizes show."""
    if type_.value is not None:
        return type_.value, type_.value
    plain = np.zeros(type_.shape, type_.dtype) if type_.dtype.kind in "iu" else np.ones(type_.shape, type_.dtype)
    return plain, np.resize(np.array([0, 1] if type_.dtype.kind in "biu" else [0, 2, -1], type_.dtype), type_.shape)


def check_size(name: str, type_: TensorType) -> None:
    check_tensor(type_.shape, type_.dtype.itemsize, f"Tensor {name!r}, {type_},")
