"""Tries an op at fixed shapes. That finds invalid sizes early, and suggests the sizes that nothing proves."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from trtx._errors import TrtxError, Unsupported
from trtx._ir import sizes
from trtx._ir.graph import Op
from trtx._ir.reference import OpError
from trtx._ir.sizes import LARGEST, MAX, MIN, OPT, POINTS, Dim, Symbolic
from trtx._ir.types import Array, TensorType, UpTo, show_shape
from trtx._ir.value import Value
from trtx._limits import PastLimit, check_tensor
from trtx._passes.context import Context
from trtx._passes.guesses import Demand
from trtx._passes.layer_elements import MOST_ELEMENTS
from trtx._passes.trial import SizedByData

Types = Mapping[str, TensorType]
Finder = Callable[[Types], Types]
"""From the types of an op's inputs, with fixed shapes, to those of its outputs."""


class Samples:
    """An op's outputs at each point. Making one tries `corners` of each profile, where an error is the model's.

    That is not so if `by_data`: the sizes are then guesses, and are only made to agree at the optimal point.
    """

    def __init__(
        self, op: Op, values: Mapping[str, Value], context: Context, find: Finder, corners: Sequence[int]
    ) -> None:
        self._op, self._values, self._symbols, self._find = op, values, context.symbols, find
        self._found: dict[object, Types] = {}
        self.varies = any(values[name].varies for name in op.reads)
        self.by_data = any(values[name].by_data for name in op.reads)
        if self.by_data:
            self.points = self._at_guesses(context, corners)
        else:
            self.points = {point: self._at_corner(point) for point in (self._all(corners) if self.varies else [MIN])}
        self._check_ranks()

    @property
    def first(self) -> Types:
        return next(iter(self.points.values()))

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

    def unproven(self, name: str, axis: int) -> Dim:
        """A size of an op's layers that no rule follows."""
        bounds = [(0, LARGEST)] * self._symbols.profiles if self.by_data else None
        return self._symbols.new(f"{name}[{axis}]", self.sizes(name, axis), bounds, by_data=self.by_data)

    def _all(self, corners: Sequence[int]) -> list[int]:
        return [profile * POINTS + corner for profile in range(self._symbols.profiles) for corner in corners]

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
        seen, text, symbols = self.sizes(name, axis), f"{name}[{axis}]", self._symbols
        is_open = self.by_data and not self._shows_most(seen)
        if isinstance(seen[0], UpTo):
            return symbols.of_data(text) if seen[0].grows or is_open else symbols.of_data(text, most=seen)
        if self.by_data and (alike := self._input_size_like(seen)):
            return symbols.new(text, alike.samples.tolist(), alike.bounds, by_data=alike.by_data)
        profiles = [seen[start : start + POINTS] for start in range(0, len(seen), POINTS)]
        if self.by_data and (len(set(seen)) > 1 or not seen[0]):
            return symbols.new(text, seen, [(0, LARGEST if is_open else max(one)) for one in profiles], by_data=True)
        return symbols.new(text, seen, [(min(one), max(one)) for one in profiles])

    def _input_size_like(self, seen: Sequence[int]) -> Symbolic | None:
        given = (size for name in self._op.reads for size in self._values[name].shape if isinstance(size, Symbolic))
        return next((size for size in given if all(sizes.at(size, at) == seen[at] for at in self.points)), None)

    def _shows_most(self, seen: Sequence[int]) -> bool:
        """Whether the op was tried at the largest sizes that the data can give, or this result had stopped rising."""
        given = [number for name in self._op.reads for number in self._values[name].symbols if number.by_data]

        def shows(top: int, below: int) -> bool:
            short = [number for number in given if sizes.at(number, top) < number.bounds[top // POINTS][1]]
            is_level = below in self.points and 0 < seen[below] == seen[top]
            return not short or (is_level and all(sizes.at(one, top) > sizes.at(one, below) for one in short))

        tops = self._all([MAX])
        return self.points.keys() >= set(tops) and all(map(shows, tops, self._all([POINTS - 1])))

    def _at(self, point: int) -> Types:
        inputs = {name: self._values[name].at(point) for name in self._op.reads}
        if self.by_data and any(size < 0 for type_ in inputs.values() for size in type_.shape):
            raise OpError(f"{self._op}: an op before it is not valid at these sizes")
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

    def _at_guesses(self, context: Context, corners: Sequence[int]) -> dict[int, Types]:
        optimal, errors = self._all([OPT]), []

        def holds(point: int) -> bool:
            try:
                self._at(point)
            except (OpError, PastLimit) as error:
                errors.append(str(error))
                return False
            except Unsupported:
                if not errors:  # it declines the first guess, and not just some other
                    raise
                return False
            return True

        if not context.guesses.meet(Demand(self._lists(), holds), optimal):
            raise SizedByData(
                f"its sizes depend on the data, and it failed at all the sizes that were tried: {errors[0]}"
            )
        errors.append("")  # from now on it is only asked about other guesses

        def gives_something(point: int) -> bool:
            return holds(point) and all(0 not in type_.shape for type_ in self._at(point).values())

        # What follows an empty slice would be tuned for nothing.
        if all(0 not in self._values[name].at(OPT).shape for name in self._op.reads):
            context.guesses.meet(Demand(self._lists(), gives_something), optimal)
        points = {point: self._at(point) for point in optimal}
        for point in self._all(corners):
            with suppress(OpError, PastLimit):
                points[point] = self._at(point)
        return points

    def _lists(self) -> list[Sequence[Dim]]:
        """The shapes that the op sees, the integers in each slot, and those in each attribute."""
        lists: list[Any] = [self._values[name].shape for name in self._op.reads]
        for names in self._op.inputs.values():
            known = (one.elements for one in map(self._values.__getitem__, names) if one.dtype.kind == "i")
            lists.append(
                [n for one in known if one is not None and one.size <= MOST_ELEMENTS for n in one.ravel().tolist()]
            )
        lists += [one if isinstance(one, list | tuple) else [one] for one in self._op.attrs.values()]
        return [[n for n in one if isinstance(n, Symbolic) or (type(n) is int and 0 < n < LARGEST)] for one in lists]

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
