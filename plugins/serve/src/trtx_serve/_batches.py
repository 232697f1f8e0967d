"""Which requests run as one call, and the calls that warm a model up for them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from trtx import Array, Graph, Model, TrtxError
from trtx.ext import Range
from trtx.tooling import SAMPLES, Racing, Warming, sample, submit_joined

Arrays = Mapping[str, Array]
Shapes = Mapping[str, tuple[int, ...]]
CALLS_AT_ONCE = 2  # one is copied while the other runs. More would only make the batches smaller


def is_out_of_memory(error: TrtxError) -> bool:
    """Such a call may succeed later, so neither the request nor the device is at fault."""
    return "out of memory" in str(error)


@dataclass(frozen=True)
class Batching:
    """`refusal` is why requests are not joined, or nothing if that is proven to change no answer."""

    profiles: Sequence[Mapping[str, Range]]
    max_batch: int
    refusal: str

    @property
    def largest(self) -> int:
        """The largest batch that is built for."""
        return max(min(one.max[0] for one in profile.values()) for profile in self.profiles)

    @property
    def most(self) -> int:
        return 1 if self.refusal else min(self.max_batch, self.largest)

    def __str__(self) -> str:
        return f"not batched: {self.refusal}" if self.refusal else f"batched, up to {self.most} samples"

    def groups(self, requests: Sequence[Arrays]) -> list[list[int]]:
        """The numbers of the requests that make each call, in the order in which they came."""
        groups: list[list[int]] = []
        latest: dict[object, tuple[list[int], int]] = {}
        for number, request in enumerate(requests):
            firsts = {array.shape[:1] for array in request.values()}
            if self.refusal or len(firsts) > 1 or firsts & {(), (0,)}:
                groups.append([number])
                continue
            ((rows,),), others = firsts, {name: array.shape[1:] for name, array in request.items()}
            group, before = latest.get(key := frozenset(others.items()), ([], 0))
            if not group or not self._holds(before + rows, others):
                group, before = [], 0
                groups.append(group)
            group.append(number)
            latest[key] = group, before + rows
        return groups

    def _holds(self, rows: int, others: Shapes) -> bool:
        return rows <= self.max_batch and any(
            all(profile[name].holds((rows, *sizes)) for name, sizes in others.items()) for profile in self.profiles
        )


def made_up(graph: Graph, shapes: Shapes) -> Iterator[dict[str, Array]]:
    """Inputs of these shapes. The values that most models take come first."""
    profile = {name: Range(shape, shape, shape) for name, shape in shapes.items()}
    return (sample(graph.inputs, profile, number) for number in reversed(range(SAMPLES)))


def warm_up(model: Model, batching: Batching) -> Arrays | None:
    """Run each batch size that joining can make, as a new one may stall a call. Returns inputs that ran, if any did."""
    valid = None
    for inputs in _run_each(model, _warm_shapes(batching, simulated=model.device.simulated)):
        valid = valid or inputs
    return valid


def finish_warming(model: Model, batching: Batching, at_once: int) -> None:
    """Do ahead what the device would do during a model's first calls. That takes memory, so open other models first."""
    if not isinstance(model.executable, Warming):
        return
    if batching.refusal or batching.most < batching.largest:
        at_once = 1  # other batch sizes may come, and the device pads those only until calls have overlapped
    distinct = {tuple(one.items()): one for one in _warm_shapes(batching, simulated=model.device.simulated)}
    for _ in _run_each(model, sorted(distinct.values(), key=_elements, reverse=True)):  # so no buffer is outgrown
        with suppress(TrtxError):
            model.executable.warm(min(at_once, model.concurrency))
    model.executable.flush()  # the process may be killed, and never close the model


def _run_each(model: Model, all_shapes: Iterable[Shapes]) -> Iterator[Arrays]:
    """Gives the inputs that have just run, for the shapes at which any do."""
    for shapes in all_shapes:
        for inputs in made_up(model.graph, shapes):
            try:
                submit_joined(model, [inputs]).result()
                if isinstance(model.executable, Racing):  # the call was padded, which calls that overlap are not
                    model.executable.prepare_batch()
            except TrtxError:
                continue
            yield inputs
            break


def _elements(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def _warm_shapes(batching: Batching, *, simulated: bool) -> Iterator[Shapes]:
    for profile in batching.profiles:
        if simulated:  # it compiles nothing as it runs
            yield {name: one.min for name, one in profile.items()}
            continue
        if not batching.refusal:
            least = max(1, *(one.min[0] for one in profile.values()))
            for rows in range(least, min(batching.most, *(one.max[0] for one in profile.values())) + 1):
                yield {name: (rows, *one.opt[1:]) for name, one in profile.items()}
        yield {name: one.opt for name, one in profile.items()}
