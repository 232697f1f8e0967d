"""Reads from a loop's body how many turns it takes, and how often each writes to an array."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from trtx import Op, Region
from trtx.ext import Flow, Subgraph
from trtx.tooling import all_ops
from trtx_flow._integers import INT64, combined, known, number
from trtx_flow._packing import Item

_MEASURING = {"shape", "size", "lod_array_length"}
_ARITHMETIC = {
    *("assign", "assign_value", "cast", "fill_constant", "scale", "slice"),
    *(f"elementwise_{name}" for name in ("add", "sub", "mul", "floordiv", "min", "max")),
}


class Writes(NamedTuple):
    """Of one turn to one array. If it `only_appends`, each turn lengthens the array by just so many."""

    most: int
    only_appends: bool


class Turns(NamedTuple):
    """Tensors that sizes decide: a bound on a loop's turns and, unless it may break off, their number."""

    most: str
    exact: str | None


def count_writes(body: Region, place: int) -> Writes:
    """A write that this does not find makes room for itself, which is right but slow."""
    writers, name = _writers(body), body.results[place + 1]
    if _origins(body, name) != {body.parameters[place]}:  # a turn may put another array there, which has no room
        return Writes(0, only_appends=False)
    most, only_appends = 0, True
    while (op := writers.get(name)) and op.type == "write_to_array":
        name, index = op.inputs["Array"][0], writers.get(op.inputs["I"][0])
        only_appends &= index is not None and index.type == "lod_array_length" and index.reads == (name,)
        most += 1
    if op:
        most = sum(one.type == "write_to_array" for one in all_ops(body.graph.ops))
    return Writes(most, only_appends and name == body.parameters[place])


def count_turns(flow: Flow, body: Subgraph, condition: str, first: Sequence[Item]) -> Turns | None:
    """For a loop that goes on only while a counter stays below a limit, as `for` over a range does."""
    region, writers = body.region, _writers(body.region)
    tests = list(_conjuncts(region.results[0], writers))

    def size(name: str) -> str | None:
        """A tensor of the body that is the same size in each turn. It is computed even if the loop runs no turn."""
        item = body.invariant(name) if flow.decided(condition) or _cannot_fail(flow, body, name) else None
        return item if _is_size(flow, item) else None

    for test in (op for op in tests if op and op.type in ("less_than", "less_equal")):
        counter = _uncast(test.inputs["X"][0], writers)
        place = region.results[1:].index(counter) if counter in region.results[1:] else None
        if place is None or (step := _step(flow, size, writers.get(counter), region.parameters[place])) < 1:
            continue
        start, limit = first[place], size(test.inputs["Y"][0])
        if not (_is_size(flow, start) and limit):
            continue
        span = combined(flow, "sub", number(flow, limit), number(flow, str(start)))
        rounded = combined(flow, "add", span, step - (test.type == "less_than"))
        most = combined(flow, "max", combined(flow, "floordiv", rounded, step), 1)
        is_exact = len(tests) == 1 and flow.value(condition).elements is not None
        return Turns(most, combined(flow, "mul", most, number(flow, condition)) if is_exact else None)
    return None


def _writers(region: Region) -> dict[str, Op]:
    return {name: op for op in region.graph.ops for name in op.writes}


def _origins(region: Region, array: str) -> set[str]:
    """The arrays whose rows this one may have taken over: parameters, captures, or those that the region creates."""
    writers = _writers(region)
    found, left, seen = set[str](), [array], set[str]()
    while left:
        if (name := left.pop()) in seen:
            continue
        seen.add(name)
        if not (op := writers.get(name)) or not op.reads:
            found.add(name)
        elif op.type == "if":
            left += (one for side in op.regions.values() for one in _origins(side, side.results[op.writes.index(name)]))
        elif op.type == "while":
            body, place = op.regions["body"], op.writes.index(name)
            left.append(op.inputs["X"][place])
            found |= _origins(body, body.results[place + 1]) - {body.parameters[place]}
        elif not op.regions and (sources := op.inputs.get("Array") or op.inputs.get("X")):
            left += sources
        else:
            found.add(name)
    return found


def _conjuncts(name: str, writers: dict[str, Op]) -> Iterator[Op | None]:
    if (op := writers.get(name)) and op.type == "logical_and":
        for operand in op.reads:
            yield from _conjuncts(operand, writers)
    else:
        yield op


def _uncast(name: str, writers: dict[str, Op]) -> str:
    op = writers.get(name)
    return op.reads[0] if op and op.type == "cast" and op.attrs.get("out_dtype") == INT64 else name


def _step(flow: Flow, size: Callable[[str], str | None], op: Op | None, parameter: str) -> int:
    """What the op adds to the parameter, or 0."""
    if op and op.type == "scale" and op.reads == (parameter,):
        attrs: dict[str, Any] = dict(op.attrs)
        return int(attrs.get("bias", 0)) if attrs.get("scale", 1) == 1 else 0
    if op and op.type == "elementwise_add" and op.inputs["X"] == (parameter,):
        return (known(flow, step) or 0) if (step := size(op.inputs["Y"][0])) else 0
    return 0


def _cannot_fail(flow: Flow, body: Subgraph, name: str) -> bool:
    """Whether the body only measures tensors from outside for it, and does arithmetic on their sizes."""
    ops = body.region.graph.with_outputs([name]).ops
    written = {one for op in ops for one in op.writes}

    def elements(tensor: str) -> Any:
        item = body.invariant(tensor)
        return flow.value(item).elements if isinstance(item, str) and flow.knows(item) else None

    def is_safe(op: Op) -> bool:
        if op.type in _MEASURING:
            return written.isdisjoint(op.reads)
        if op.type not in _ARITHMETIC or any(elements(one) is None for one in op.reads):
            return False
        divisors = elements(op.inputs["Y"][0]).flat if op.type == "elementwise_floordiv" else ()
        return all(isinstance(one, Integral) and one for one in divisors)

    return all(map(is_safe, ops))


def _is_size(flow: Flow, item: Item | None) -> bool:
    value = flow.value(item) if isinstance(item, str) and flow.knows(item) else None
    return value is not None and value.elements is not None and value.elements.size == 1 and value.dtype.kind == "i"
