"""Takes the shapes that the user does not give from the model's own files, as far as the model runs at them."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from trtx._errors import TrtxError
from trtx._ir.graph import Graph, all_ops, needed_ops
from trtx._ir.reference import blaming
from trtx._limits import limit
from trtx._memory import raise_if_out_of_memory
from trtx._model.planning import graph_after
from trtx._net import tf32
from trtx._plugins.registry import Registry, installed
from trtx._program.declared import DeclaredShapes
from trtx._program.device import Device
from trtx._program.settings import (
    PRECISIONS,
    Profile,
    Range,
    Settings,
    given_profiles,
    no_range,
    one_of,
    unsized_inputs,
)
from trtx._store.cache import Cache, Cached, KernelShelf
from trtx._store.key import cache_key, environment

Span = tuple[int, ...]
"""The smallest, optimal and largest size of an axis."""
_NARROWING_LIMITS = ("ops", "tensor_bytes", "turns")


class ShapeWarning(UserWarning):
    """A file beside the model declares shapes that could not be used as they stand."""


class LackingShapes(TrtxError):
    """Neither the user nor the model's file gives an input a range. `notes` say what was wrong with the file."""

    def __init__(self, message: str, notes: tuple[str, ...] = ()) -> None:
        super().__init__(" ".join([*notes, message]))
        self.notes = notes


def declared_shapes(
    graph: Graph,
    *,
    precision: str = "fp32",
    device: Device | None = None,
    cache: Cached = False,
    registry: Registry | None = None,
) -> DeclaredShapes | None:
    """What the files beside a loaded graph declare, narrowed to shapes at which it runs. None if there is no such file.

    A damaged file raises no error. It gives no ranges, and a note that says why.
    The shapes are tried in TensorRT, so give the `precision` and the `device` that the graph will be compiled for.
    With a device, the outcome is kept in the `cache`, which is as for `trtx.compile`.
    """
    registry = registry or installed()
    declared = _as_written(graph, registry)
    if not declared or not declared.ranges or unsized_inputs(graph, declared.ranges) or not _converts(graph, registry):
        return declared
    tf32.expect(one_of("precision", precision, PRECISIONS))
    if not device:
        return _runnable(declared, graph, registry)
    shelf = KernelShelf(Cache.of(cache), environment(graph, registry, device))
    tried = {"declared": repr(declared), **{name: str(limit(name)) for name in _NARROWING_LIMITS}}
    name = f"ranges {cache_key(graph, Settings.of(graph, shapes=stand_ins(graph)), tried)}"
    if kept := shelf.get(name):
        ranges, notes = json.loads(kept)
        return replace(declared, ranges={key: Range(*map(tuple, one)) for key, one in ranges.items()}, notes=(*notes,))
    with device.activate():
        found = _runnable(declared, graph, registry)
    shelf.put(name, json.dumps([found.ranges, found.notes]).encode())
    return found


def stand_ins(graph: Graph) -> dict[str, tuple[int, ...]]:
    """Shapes for settings in which they do not matter."""
    return {name: (1,) * type_.ndim for name, type_ in graph.inputs.items()}


def complete_shapes(
    graph: Graph, shapes: Any, precision: str, device: Device | None, registry: Registry, cache: Cached = False
) -> tuple[list[Profile], DeclaredShapes | None]:
    """The profiles of `shapes` with the inputs that they lack, and what was taken from a file for those."""
    profiles = given_profiles(graph, shapes)
    if not (lacking := list(dict.fromkeys(name for profile in profiles for name in unsized_inputs(graph, profile)))):
        return profiles, None
    if any(profiles):
        declared = _as_written(graph, registry)
    else:
        declared = declared_shapes(graph, precision=precision, device=device, cache=cache, registry=registry)
    if declared is None:
        return profiles, None
    if still := [name for name in lacking if name not in declared.ranges]:
        raise LackingShapes(no_range(graph, still), declared.notes)
    if not any(profiles):
        return [declared.ranges], declared
    profiles = [{**_in_step(lacking, declared.ranges, profile), **profile} for profile in profiles]
    return profiles, replace(declared, ranges={name: profiles[0][name] for name in lacking})


def _as_written(graph: Graph, registry: Registry) -> DeclaredShapes | None:
    declared: DeclaredShapes | None = registry.manager.call("trtx_declared_shapes", graph=graph) if graph.file else None
    return declared


def _in_step(names: list[str], declared: Profile, given: Profile) -> Profile:
    """The declared ranges of these inputs. One that shares its batch with a given input takes the given batch."""
    batches = {
        _spans(declared[name])[0]: _spans(given[name])[0] for name in given if name in declared and given[name].opt
    }
    spans = {name: _spans(declared[name]) for name in names}
    return {name: _range([batches.get(batch, batch), *others]) for name, (batch, *others) in spans.items()}


def require_converters(graph: Graph, registry: Registry) -> None:
    """Raise for what no choice of shapes can mend: a missing op, or an attribute that its converter does not know."""
    ops = needed_ops(graph.ops, graph.outputs)
    registry.require(ops)
    for op in all_ops(ops):
        with blaming(op):
            registry.converters[op.type].schema.attributes(op)


def _converts(graph: Graph, registry: Registry) -> bool:
    """If it does not, no shape is to blame, and the build will say what is missing."""
    try:
        require_converters(graph, registry)
    except TrtxError:
        return False
    return True


def _runnable(declared: DeclaredShapes, graph: Graph, registry: Registry) -> DeclaredShapes:
    def refusal(ranges: Profile) -> TrtxError | None:
        try:
            graph_after("infer", graph, Settings.of(graph, shapes=ranges), registry)
        except TrtxError as error:
            raise_if_out_of_memory(error, "trying the declared shapes", graph.weights.values())
            return error
        return None

    if (error := refusal(declared.ranges)) is None:
        return declared
    ranges: Profile = {}
    for wanted in _readings(declared.ranges, graph):
        if ranges := _widest(wanted, lambda trial: refusal(trial) is None):
            break
    changed = [name for name, range_ in declared.ranges.items() if ranges.get(name) != range_]
    before, after = (", ".join(f"{name}={one.get(name)}" for name in changed) for one in (declared.ranges, ranges))
    outcome = f"so {after} is used instead" if ranges else "so that is not used"
    note = f"{declared.file} declares {before}, at which the model cannot run, {outcome}. The cause: {error}"
    return replace(declared, ranges=ranges, notes=(*declared.notes, note.rstrip(".") + "."))


def _readings(ranges: Profile, graph: Graph) -> Iterator[Profile]:
    """The ranges, then those with the sizes that the graph itself fixes, then those with another optimum."""
    yield ranges
    held = {
        name: _range(
            [
                span if size < 0 else (size,) * 3
                for span, size in zip(_spans(one), graph.inputs[name].shape, strict=True)
            ]
        )
        for name, one in ranges.items()
    }
    yield held
    yield {name: one._replace(opt=one.max) for name, one in held.items()}
    yield {name: one._replace(opt=one.min) for name, one in held.items()}


def _widest(wanted: Profile, runs: Callable[[Profile], bool]) -> Profile:
    """Grow ranges from the optimal shapes towards the wanted ones. Axes with equal spans move together."""
    spans = {name: _spans(range_) for name, range_ in wanted.items()}
    reached: dict[Span, Span] = {span: (span[1],) * 3 for own in spans.values() for span in own}

    def ranges(sizes: Mapping[Span, Span]) -> Profile:
        return {name: _range([sizes[span] for span in own]) for name, own in spans.items()}

    def extend(span: Span, end: int) -> None:
        def moved(size: int) -> Span:
            return (*reached[span][:end], size, *reached[span][end + 1 :])

        reached[span] = moved(_nearest(span[end], span[1], lambda size: runs(ranges({**reached, span: moved(size)}))))

    if not runs(ranges(reached)):
        return {}
    for span in reached:
        extend(span, 0)
        extend(span, 2)
    return ranges(reached)


def _nearest(wanted: int, good: int, runs: Callable[[int], bool]) -> int:
    """A size that runs, between a `good` one and the `wanted` one, and near the latter."""
    if wanted == good or runs(wanted):
        return wanted
    bad = wanted
    while abs(good - bad) > 1:
        middle = _roundest(*sorted((good, bad)))
        good, bad = (middle, bad) if runs(middle) else (good, middle)
    return good


def _roundest(low: int, high: int) -> int:
    """The number strictly between these with most factors of 2, since many models take only multiples of a stride."""
    bits = (low ^ (high - 1)).bit_length() - 1
    return (high - 1) >> bits << bits


def _spans(range_: Range) -> list[Span]:
    return list(zip(*range_, strict=True))


def _range(spans: list[Span]) -> Range:
    return Range(*(tuple(span[end] for span in spans) for end in range(3)))
