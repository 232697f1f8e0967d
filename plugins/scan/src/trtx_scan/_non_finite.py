"""Plants infinities and NaN in an op's fp16 layers, to see that they go where its traits promise."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress

import numpy as np

from trtx import Array, TrtxError
from trtx.ext import Carries, Competes, Device, Fills, Moves, Range, Rectifies, Settings, Trait, compare, is_float, plan
from trtx.tooling import build
from trtx_scan._example import Arrays, Example, Index, differs, places, planted

_BEYOND = 1e5  # a number that an infinity in fp16 may stand for
_POISONS = (math.inf, -math.inf, math.nan)

Judge = Callable[[Example, str, Index, float, Arrays], str]
"""Takes the input and the element that was planted, its value, and the layers' float results. Says what is wrong."""


class _NoStore:
    def get(self, name: str) -> bytes | None:
        return None

    def put(self, name: str, data: bytes) -> None:
        pass


def layer_faults(example: Example, ranges: Mapping[str, Range], device: Device) -> Iterator[tuple[str, str]]:
    """The names of the traits that are false, each with the reason."""
    yield from _faults(example, ranges, device)
    fed = example.with_weights_fed()
    if new := {name: type_.shape for name, type_ in fed.graph.inputs.items() if name not in ranges}:
        with suppress(TrtxError):  # the converter may need them constant
            for trait, fault in _faults(fed, {**ranges, **{name: Range(*[new[name]] * 3) for name in new}}, device):
                yield trait, f"where {' and '.join(new)} is no constant, {fault}"


def _applies(example: Example, trait: Trait | None) -> bool:
    if isinstance(trait, Fills):
        return example.ask(trait.numbers) is not None
    return bool(example.ask(trait.when) if isinstance(trait, Carries) else trait)


def _faults(example: Example, ranges: Mapping[str, Range], device: Device) -> Iterator[tuple[str, str]]:
    kinds = [kind for kind in _JUDGES if _applies(example, example.trait(kind))]
    feed = {name: example.values[name] for name in example.graph.inputs}
    targets = [name for name in example.floats if name in feed]
    if not kinds or not targets or not any(is_float(one.dtype) for one in example.results().values()):
        return
    # With its checks, a model would notice the infinity and answer from other layers than these.
    settings = Settings.of(example.graph, precision="fp16", shapes=ranges, kernels="never")
    with device.activate():
        program = plan(example.graph, settings, example.registry, checked=False)
        if program.fallbacks or program.kernels:
            return
        program = program if device.simulated else build(program, settings, portable=False)
    with closing(device.load(program, example.registry, _NoStore())) as layers:
        for name in targets:
            for index, poison in zip(places(feed[name], len(_POISONS)), itertools.cycle(_POISONS)):
                poisoned = program.seeded({**feed, name: planted(feed[name], index, poison)}, 0)
                results = layers.run(poisoned, 0, stream=None, out={})
                floats = {key: one for key, one in results.items() if is_float(one.dtype)}
                for kind in kinds:
                    if fault := _JUDGES[kind](example, name, index, poison, floats):
                        yield kind.__name__, f"with {poison} at {name}{list(index)} in fp16, {fault}"


def _with(example: Example, name: str, index: Index, value: float) -> Arrays | None:
    return example.results_like(example.results(), {name: planted(example.values[name], index, value)})


def _finite(array: Array) -> Array:
    return np.asarray(np.isfinite(array.astype(np.float32)))


def _shown(example: Example, name: str, index: Index, found: Arrays, keeps_all: str) -> str:
    """`keeps_all` is the claim by which some result must show it, if there is one."""
    high, low = (_with(example, name, index, value) for value in (_BEYOND, -_BEYOND))
    for key, array in found.items():
        if high and low and len(hidden := np.argwhere(differs(high[key], low[key]) & _finite(array))):
            return f"{key}{hidden[0].tolist()} depends on it but is finite"
    is_lost = all(_finite(array).all() for array in found.values())
    return f"every result is finite, though {keeps_all}" if keeps_all and is_lost else ""


def _carries(example: Example, name: str, index: Index, poison: float, found: Arrays) -> str:
    carries = example.trait(Carries)
    assert carries
    if filter := example.filter():
        return _shown(example, name, index, found, "" if filter.skips else "Filter.skips is false")
    old, new = example.values[name].shape, next(iter(found.values())).shape
    enlarges = len(old) == len(new) and all(b == a or b >= 2 * a for a, b in zip(old, new, strict=True))
    if enlarges and example.ask(carries.resamples):
        return _shown(example, name, index, found, "it resamples, and enlarges its input")
    return _shown(example, name, index, found, "it says keeps_all" if example.ask(carries.keeps_all) else "")


def _copies(example: Example, name: str, index: Index, poison: float, found: Arrays) -> str:
    return _shown(example, name, index, found, "")


def _rectifies(example: Example, name: str, index: Index, poison: float, found: Arrays) -> str:
    ((key, array),) = found.items()
    if poison != -math.inf:
        return "" if not array[index] < math.inf else f"{key} is {array[index]} there"
    rights = [right[key][index] for value in (-1e-3, -_BEYOND) if (right := _with(example, name, index, value))]
    same = all(compare(array[index], right, "fp16").ok for right in rights)
    return "" if same else f"{key} is not what every negative number gives"


def _competes(example: Example, name: str, index: Index, poison: float, found: Arrays) -> str:
    competes, ((key, array),) = example.trait(Competes), found.items()
    assert competes
    row: list[int | slice] = [*index]
    if row:
        row[example.ask(competes.axis)] = slice(None)
    if not _finite(array[tuple(row)]).any():
        return ""
    if poison != -math.inf:
        return f"part of its row in {key} is finite"
    right = _with(example, name, index, -_BEYOND)
    return "" if not right or compare(array, right[key], "fp16").ok else f"{key} is not what a very low number gives"


_JUDGES: dict[type[Trait], Judge] = {
    Carries: _carries,
    Moves: _copies,
    Fills: _copies,
    Rectifies: _rectifies,
    Competes: _competes,
}
