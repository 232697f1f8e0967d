"""How a layer's rule is declared, and what the rules share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trtx import Array


@dataclass(frozen=True)
class Rule:
    """`evaluate` returns an array or a tuple of them, and raises `ValueError` for what TensorRT would refuse."""

    kind: str
    class_name: str
    evaluate: Callable[..., Any]
    inputs: Callable[[Any], list[Any]]
    narrow: bool
    """Whether it takes large weights as float16. Otherwise every float comes as float32."""


def inputs_of(layer: Any) -> list[Any]:
    """One that is not set is None."""
    return [layer.get_input(index) for index in range(layer.num_inputs)]


def rule(
    kind: str, class_name: str, inputs: Callable[[Any], list[Any]] = inputs_of, *, narrow: bool = False
) -> Callable[[Callable[..., Any]], Rule]:
    """`kind` names a `LayerType`, and `class_name` the class that has such a layer's properties."""
    return lambda evaluate: Rule(kind, class_name, evaluate, inputs, narrow)


def axes_of(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return vector.reshape([vector.size if index == axis % rank else 1 for index in range(rank)])


def is_set(dims: Any) -> bool:
    """TensorRT-RTX 1.4 gives a property that is not set a length of -1, which `len` refuses. Later ones give None."""
    return dims is not None and dims.__len__() >= 0


def integers(layer: Any, name: str, tensor: Array | None) -> list[int]:
    """Sizes that an input gives or, where that is not set, a property."""
    return [int(size) for size in (getattr(layer, name) if tensor is None else tensor.ravel())]
