"""The helper through which a converter writes an op as loops, branches and other ops."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from trtx._errors import TrtxError, Unsupported
from trtx._ir import sizes
from trtx._ir.control import SIDES
from trtx._ir.graph import BRANCH, LOOP, Notes, Op, Region
from trtx._ir.random import lacks_key
from trtx._ir.sizes import LARGEST, POINTS, Dim, Number, Symbolic
from trtx._ir.value import Value
from trtx._passes.context import Context
from trtx._passes.narrowing import Narrowing
from trtx._passes.scope import Scope

Side: TypeAlias = Callable[[], Sequence[str]]
Turn: TypeAlias = Callable[..., Sequence[str]]


class Test(NamedTuple):
    """Whether a tensor is true or, with an `axis`, whether it has the size 1 along that."""

    tensor: str
    axis: int | None = None


class _Traced(NamedTuple):
    """A region, and what is known outside it of its results."""

    region: Region
    values: list[Value | None]


class Flow:
    """Builds the graph that the other passes see. A tensor is given by its name, and each op is inferred at once.

    The functions that `branch` and `loop` take may be called several times, and must do nothing but add ops.
    """

    def __init__(self, context: Context, taken: Iterable[str]) -> None:
        self._context, self._counts = context, Counter[str]()
        self._narrowings: list[Narrowing] = []
        self.scope = Scope(context)
        self.serials = dict.fromkeys(taken, 0)
        """For each name, how many there were before it."""
        self.origin: Op | None = None
        """The loaded op that new ops stand for."""
        self.key: str | None = None
        """The key of the random ops in that op's regions. Each run of a region changes it."""
        self.torn: dict[str, Test] = {}
        """The results whose rank or type depends on a branch, with that branch's test."""

    def value(self, tensor: str) -> Value:
        """Its type and sizes here. Raises `Unsupported` if they are not known."""
        if not (value := self.scope.value(tensor)):
            raise Unsupported(f"the tensor {tensor!r} has no fixed rank")
        return value

    def knows(self, tensor: str) -> bool:
        """Whether it has a `value`. The result of an op on the host may have none."""
        return self.scope.value(tensor) is not None

    def constant(self, value: npt.ArrayLike) -> str:
        self._scopes()[0].add_weight(name := self.fresh(f"{self._hint}~constant"), np.asarray(value))
        return name

    def op(self, type_: str, /, *inputs: Any, **keywords: Any) -> str:
        """The first result of a new op, which is called as its reference is. A NumPy array stands for a constant."""
        if not (converter := self._context.catalog.converters.get(type_)):
            raise Unsupported(f"it is written with the op {type_!r}, which no installed package offers")
        given = inspect.signature(converter.reference).bind(*inputs, **keywords).arguments
        slots = {slot.name: self._operands(given.pop(slot.parameter, None)) for slot in converter.schema.slots}
        result = self.fresh(f"{self._hint}~{type_}")
        op = Op(type_, slots, {next(iter(converter.outputs), "Out"): result}, given, notes=self._notes)
        if lacks_key(op, converter):
            raise Unsupported(f"it is written with the random op {type_!r}, which would draw the same at every call")
        self.scope.add(op)
        return result

    def holder(self, size: Dim) -> tuple[str, int] | None:
        """A tensor that can be read here, and an axis along which it has this size. That may be an inner branch's."""
        spellings: list[Number] = [size]
        for narrowing in reversed(self._narrowings):
            spellings.append(narrowing.outer(spellings[-1]))
        for name in (name for scope in self._scopes() for name, value in list(scope.values.items()) if value.varies):
            if axes := [axis for axis, own in enumerate(self.value(name).shape) if own in spellings]:
                return name, axes[0]
        return None

    def decided(self, condition: str) -> bool | None:
        """The value of a condition, if it is the same at every call that gets here."""
        value = self.scope.value(condition)
        if value and (value.dtype != bool or any(size not in (1, -1) for size in value.type.shape)):
            raise TrtxError(f"its condition must be one boolean, not {value.type}")
        return bool(value.constant.item()) if value and value.constant is not None else self.scope.known.get(condition)

    def branch(self, condition: str, then: Side, otherwise: Side) -> list[str]:
        """The results of `then` if the condition holds, and else those of `otherwise`. Only that side runs."""
        if not self.key:
            return self.choose(Test(condition), then, otherwise)
        sides = (partial(self._with_key, self.key, side) for side in (then, otherwise))
        *results, self.key = self.choose(Test(condition), *sides)
        return results

    def loop(self, condition: str, state: Sequence[str], turn: Turn) -> list[str]:
        """The state after turns have run for as long as the condition holds.

        `turn` takes the state, and returns the next condition followed by the next state.
        """
        if not self.key:
            return self._loop(condition, state, turn)
        *last, self.key = self._loop(
            condition, [*state, self.key], lambda *now: self._with_key(now[-1], partial(turn, *now[:-1]))
        )
        return last

    def choose(self, test: Test, then: Side, otherwise: Side) -> list[str]:
        if test.axis is None and (truth := self.decided(test.tensor)) is not None:
            return list(then() if truth else otherwise())
        condition, notes = self._condition(test), replace(self._notes, site="flow")
        sides = [self._side(test, condition, then, truth=True), self._side(test, condition, otherwise, truth=False)]
        if len(sides[0].values) != len(sides[1].values):
            raise TrtxError(f"its sides give {len(sides[0].values)} and {len(sides[1].values)} results")
        results = []
        for first, second, a, b in zip(*(s.region.results for s in sides), *(s.values for s in sides), strict=True):
            results.append(name := self.fresh(f"{_stem(first)}~either"))
            if first in self.torn or second in self.torn or (a and b and (a.dtype, a.ndim) != (b.dtype, b.ndim)):
                self.torn[name], a, b = test, None, None
            self.scope.declare(name, self._either(name, condition, a, b))
        regions = {name: side.region for name, side in zip(SIDES, sides, strict=True)}
        self.scope.ops.append(Op(BRANCH, {"X": test.tensor}, {"Out": results}, {"axis": test.axis}, regions, notes))
        return results

    def fresh(self, name: str) -> str:
        """The name itself, if no tensor has had it."""
        stem = name
        while name in self.serials:
            self._counts[stem] += 1
            name = f"{stem}~{self._counts[stem]}"
        self.serials[name] = len(self.serials)
        return name

    def _condition(self, test: Test) -> Symbolic | None:
        """As a number, if sizes decide it."""
        if not (value := self.scope.value(test.tensor)):
            return None
        if test.axis is not None:
            number = sizes.equal(value.shape[test.axis], 1)
        else:
            number = None if value.elements is None else value.elements.item()
        return number if isinstance(number, Symbolic) else None

    def _side(self, test: Test, condition: Symbolic | None, side: Side, *, truth: bool) -> _Traced:
        narrowing = Narrowing(condition, truth=truth) if condition else None
        self._narrowings += [narrowing] if narrowing else []
        scope = Scope(self._context, self.scope, narrowing)
        if test.axis is None:
            scope.known[test.tensor] = truth
        elif narrowing and isinstance(size := self.value(test.tensor).shape[test.axis], Symbolic):
            settled = narrowing.settle(size, is_one=truth)
            scope.not_one.update(() if truth else [settled])
        return self._trace(scope, (), side)

    def _either(self, name: str, condition: Symbolic | None, a: Value | None, b: Value | None) -> Value | None:
        """Where nothing is known of one side's result, it is taken to be like the other's, which each call checks."""
        if not a or not b:
            return self._guarded_like(name, a or b)
        shape = []
        for axis, pair in enumerate(zip(a.shape, b.shape, strict=True)):
            if pair[0] == pair[1] or (condition and not any(map(sizes.from_data, (condition, *pair)))):
                shape.append(sizes.where(condition, *pair) if condition and pair[0] != pair[1] else pair[0])
            else:
                lows, highs = zip(*map(sizes.bounds_of, pair), strict=True)
                shape.append(self._by_data(f"{name}[{axis}]", pair, max(min(lows), 0), min(max(highs), LARGEST)))
        return Value(a.dtype, tuple(shape), layout=a.layout)

    def _guarded_like(self, name: str, other: Value | None) -> Value | None:
        """A guard checks only the bounds of a size, so that must not pass for equal to the other's."""

        def own(axis: int, size: Dim) -> Dim:
            if not isinstance(size, Symbolic):
                return size
            bounds = size.bounds if size.bounded else None
            return self._context.symbols.new(f"{name}[{axis}]", size.samples.tolist(), bounds, by_data=size.by_data)

        if not other:
            return None
        return Value(other.dtype, tuple(starmap(own, enumerate(other.shape))), layout=other.layout, guarded=True)

    def _by_data(self, name: str, likely: Sequence[Dim], low: int, high: int) -> Dim:
        symbols = self._context.symbols
        samples = [max(1, *(sizes.at(size, point) for size in likely)) for point in range(symbols.profiles * POINTS)]
        return symbols.new(name, samples, [(low, high)] * symbols.profiles, by_data=True)

    def _loop(self, condition: str, state: Sequence[str], turn: Turn, *, may_peel: bool = True) -> list[str]:
        """Behind a branch, a loop is sure to run a turn. So what leaves its body can fail only where the loop would."""
        return self.choose(Test(condition), lambda: self._repeat(state, turn, may_peel=may_peel), lambda: state)

    def _repeat(self, state: Sequence[str], turn: Turn, *, may_peel: bool) -> list[str]:
        given, notes = [self._shape_only(name) for name in state], replace(self._notes, site="flow")
        body, changed = self._body(state, given, turn)
        # State often starts as a scalar or as one row, and keeps the shape that the first turn gives it.
        if (
            changed
            and may_peel
            and (any(map(_is_other_kind, changed.values())) or not self._body(state, body.values[1:], turn)[1])
        ):
            go_on, *after = turn(*state)
            return self._loop(go_on, after, turn, may_peel=False)
        varying: set[Dim] = set()
        while growing := {
            (place, axis): pair
            for place, (old, new) in changed.items()
            for axis, pair in enumerate(zip(old.shape, new.shape, strict=False))
            if pair[0] != pair[1] and pair[0] not in varying
        }:
            for (place, axis), pair in growing.items():
                varying.add(size := self._by_data(f"{state[place]}[{axis}]", pair, 0, LARGEST))
                old = given[place] or changed[place][0]
                given[place] = replace(old, shape=(*old.shape[:axis], size, *old.shape[axis + 1 :]))
            body, changed = self._body(state, given, turn)
        if any(map(_is_other_kind, changed.values())):
            raise Unsupported("the rank or the type of a loop's state changes from turn to turn")
        results = [self.fresh(f"{_stem(name)}~last") for name in state]
        for name, first, last in zip(results, given, body.values[1:], strict=True):
            self.scope.declare(name, last or self._guarded_like(name, first))
        self.scope.ops.append(Op(LOOP, {"X": state}, {"Out": results}, {"rows": ()}, {"body": body.region}, notes))
        # Paddle 2 keeps a written tensor under two names. Only the one that turns read needs to be carried.
        carried = {body.region.results[place + 1]: results[place] for place in _read_state(body.region)}
        return [carried.get(last, name) for last, name in zip(body.region.results[1:], results, strict=True)]

    def _body(
        self, state: Sequence[str], given: Sequence[Value | None], turn: Turn
    ) -> tuple[_Traced, dict[int, tuple[Value, Value]]]:
        """Also, by its place, the state that the body reads and gives another shape: before a turn, and after."""
        scope = Scope(self._context, self.scope, hoists=True)
        parameters = [self.fresh(f"{_stem(name)}~now") for name in state]
        for name, value in zip(parameters, given, strict=True):
            scope.declare(name, value)
        body = self._trace(scope, parameters, turn)
        if len(body.values) != len(given) + 1:
            raise TrtxError(f"a turn must give a condition and {len(given)} tensors, not {len(body.values)} results")
        with self._inside(scope):
            self.decided(body.region.results[0])
        read = _read_state(body.region)
        return body, {
            place: (old, new)
            for place, (old, new) in enumerate(zip(given, body.values[1:], strict=True))
            if place in read and old and new and (old.dtype, old.shape) != (new.dtype, new.shape)
        }

    def _shape_only(self, name: str) -> Value | None:
        value = self.scope.value(name)
        return value and Value(value.dtype, value.shape, layout=value.layout)

    def _trace(self, scope: Scope, parameters: Sequence[str], function: Turn) -> _Traced:
        with self._inside(scope):
            results = [self._own_constant(name) for name in function(*parameters)]
        return _Traced(scope.region(parameters, results), [scope.outside(name) for name in results])

    def _own_constant(self, name: str) -> str:
        """As a weight, a result needs no engine."""
        value = self.scope.value(name)
        return (
            name if not value or value.constant is None or name in self.scope.weights else self.constant(value.constant)
        )

    @contextmanager
    def _inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def _with_key(self, key: str, function: Side) -> list[str]:
        """The function's results, and then the key as it leaves that."""
        before, self.key = self.key, key
        try:
            return [*function(), self.key]
        finally:
            self.key = before

    def _operands(self, given: Any) -> list[str]:
        listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
        return [one if isinstance(one, str) else self.constant(one) for one in listed]

    def _scopes(self) -> list[Scope]:
        """From the graph's own inwards."""
        scopes = [self.scope]
        while parent := scopes[0].parent:
            scopes.insert(0, parent)
        return scopes

    @property
    def _hint(self) -> str:
        return next(iter(self.origin.writes), "flow") if self.origin else "flow"

    @property
    def _notes(self) -> Notes:
        return Notes((self.origin,) if self.origin else ())


def _read_state(body: Region) -> list[int]:
    read = {*body.results, *(name for op in body.graph.ops for name in op.reads)}
    return [place for place, name in enumerate(body.parameters) if name in read]


def _stem(name: str) -> str:
    return name.partition("~")[0]


def _is_other_kind(pair: tuple[Value, Value]) -> bool:
    return (pair[0].dtype, pair[0].ndim) != (pair[1].dtype, pair[1].ndim)
