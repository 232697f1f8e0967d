"""Whether the inputs of several calls may be joined into one batch, and its outputs be dealt out again."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np

from trtx._errors import Unsupported
from trtx._ir.graph import Graph
from trtx._ir.random import KEY
from trtx._ir.reference import OpError
from trtx._ir.types import Array
from trtx._model.model import Model
from trtx._model.planning import graph_after
from trtx._passes.batching import Place, Samples
from trtx._plugins.registry import Registry, installed
from trtx._program.settings import Range, Settings

Arrays = Mapping[str, Array]


def why_not_joined(graph: Graph, settings: Settings, registry: Registry | None = None) -> str:
    """Nothing, if row `i` of every output is proven to follow from row `i` of the inputs alone. Else the reason.

    The proof is for batches that are not empty, and in which all inputs have the same first size.
    """
    if not graph.inputs:
        return "it has no inputs"
    for name in graph.inputs:
        firsts = {shape[:1] for profile in settings.profiles for shape in profile[name]} - {(0,)}
        if len(firsts) < 2:
            return f"its input {name!r} has a fixed first size" if any(firsts) else f"its input {name!r} has no batch"
    filled = [{name: _not_empty(range_) for name, range_ in profile.items()} for profile in settings.profiles]
    registry = registry or installed()
    inferred = graph_after("infer", graph, replace(settings, profiles=tuple(filled)), registry)
    if KEY in inferred.inputs:
        return "it draws random numbers"
    try:
        places = Samples(inferred, registry, list(graph.inputs)).places
    except Unsupported as refusal:
        return str(refusal)
    if lacking := [name for name in graph.outputs if places.get(name) != Place(0, 1)]:
        return f"the first axis of its output {lacking[0]!r} is not the batch"
    try:
        graph_after("infer", graph, replace(settings, profiles=tuple(map(_two_batches, filled))), registry)
    except OpError as error:
        return f"it does not take every size of batch, as {error}"
    return ""


def submit_joined(model: Model, calls: Sequence[Arrays]) -> "Future[list[Arrays]]":
    """Start one call for all of these, whose arrays have the inputs' own types. Several need the proof above.

    It fails where `Model.run` would turn to fp32 or to the host, since one call must not decide that for the others.
    """

    def answer(seat: int, calls: Sequence[Arrays]) -> Any:
        joined = (
            calls[0] if len(calls) == 1 else {name: np.concatenate([one[name] for one in calls]) for name in calls[0]}
        )
        arrays, profile = model._checked(joined, None)
        outputs = model.executable.run(model.program.seeded(arrays, None), profile, stream=None, out={})
        if len(calls) == 1:
            return [outputs]
        ends = list(accumulate((len(next(iter(one.values()))) for one in calls), initial=0))
        return [{name: array[start:end] for name, array in outputs.items()} for start, end in pairwise(ends)]

    return cast("Future[list[Arrays]]", model._workers.submit(partial(model._seats.use, answer, calls)))


def _not_empty(range_: Range) -> Range:
    return Range(*((max(first, 1), *others) for first, *others in range_))


def _two_batches(profile: Mapping[str, Range]) -> dict[str, Range]:
    """An op that broadcasts the batch along another axis, as `[n, t] * [n]` does, can take only one of these.

    Its result has the shape of one that keeps the samples apart, so nothing else tells the two from each other.
    """
    most = max(3, min(one.max[0] for one in profile.values()))
    return {
        name: Range(*((first, *one.opt[1:]) for first in (most - 1, most - 1, most))) for name, one in profile.items()
    }
