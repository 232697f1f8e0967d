"""One op with values for its inputs, as the checks of its traits ask about it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from trtx import Array, Converter, Graph, Op, TensorType, TrtxError
from trtx.ext import Filter, Registry, Trait, Weighted, evaluate, is_float

T = TypeVar("T", bound=Trait)
Arrays = Mapping[str, Array]
Index = tuple[int, ...]
_MOST_PLACES = 9


@dataclass(frozen=True)
class Example:
    """`values` holds the graph's inputs and its weights."""

    graph: Graph
    values: Arrays
    registry: Registry

    @property
    def op(self) -> Op:
        return self.graph.ops[0]

    @property
    def converter(self) -> Converter:
        return self.registry.converters[self.op.type]

    @property
    def floats(self) -> dict[str, Array]:
        return {name: array for name, array in self.values.items() if is_float(array.dtype) and array.size}

    def trait(self, kind: type[T]) -> T | None:
        return self.converter.trait(kind)

    def type(self, name: str) -> TensorType:
        return self.graph.inputs[name] if name in self.graph.inputs else TensorType.of(self.values[name])

    def ask(self, fact: Any) -> Any:
        """What a trait's field says of this op, be it a function or not."""
        return self.registry.ask(self.op, fact, self.type) if callable(fact) else fact

    def filter(self) -> Filter | None:
        weighted = self.trait(Weighted)
        found: Filter | None = self.ask(weighted.read) if weighted else None
        return found

    def results(self, changed: Arrays | None = None) -> dict[str, Array]:
        return evaluate(self.converter, self.op, {**self.values, **(changed or {})}.__getitem__)

    def results_like(self, usual: Arrays, changed: Arrays) -> Arrays | None:
        """None if the reference rejects the changed inputs, or they decide the shapes of its results."""
        try:
            results = self.results(changed)
        except TrtxError:
            return None
        return results if all(results[name].shape == usual[name].shape for name in usual) else None

    def mapped(self, change: Callable[[Array], Array], *, weights: bool = True) -> dict[str, Array]:
        """The float inputs, each changed but of its own type."""
        chosen = {name: array for name, array in self.floats.items() if weights or name in self.graph.inputs}
        return {name: np.asarray(change(array)).astype(array.dtype) for name, array in chosen.items()}

    def with_constants(self, slots: Mapping[str, Array | None]) -> "Example":
        """With other constants in some slots. None empties a slot."""
        inputs = {slot: names for slot, names in self.op.inputs.items() if slot not in slots}
        new = {slot: np.asarray(array, np.float32) for slot, array in slots.items() if array is not None}
        op = replace(self.op, inputs={**inputs, **{slot: (f"{slot}~new",) for slot in new}})
        constants = {f"{slot}~new": array for slot, array in new.items()}
        graph = Graph(self.graph.inputs, [op], self.graph.outputs, {**self.graph.weights, **constants})
        return Example(graph, {**self.values, **constants}, self.registry)

    def with_weights_fed(self) -> "Example":
        """With its float weights as inputs, as if other ops computed them."""
        fed = {
            name: TensorType(one.dtype, one.shape) for name, one in self.floats.items() if name in self.graph.weights
        }
        weights = {name: array for name, array in self.graph.weights.items() if name not in fed}
        return replace(self, graph=Graph({**self.graph.inputs, **fed}, self.graph.ops, self.graph.outputs, weights))


def places(array: Array, least: int = 1) -> Iterator[Index]:
    """A few elements on a diagonal that wraps around. In a small tensor, they meet every index of every axis."""
    longest = max((least, *array.shape))
    for step in np.linspace(0, longest - 1, min(longest, _MOST_PLACES)).round():
        yield tuple(int(step) % size for size in array.shape)


def planted(array: Array, index: Index, value: float) -> Array:
    changed = array.copy()
    with np.errstate(over="ignore"):
        changed[index] = value
    return changed


def differs(a: Array, b: Array) -> Array:
    """By element. NaN equals NaN."""
    return np.asarray((a != b) & ((a == a) | (b == b)))
